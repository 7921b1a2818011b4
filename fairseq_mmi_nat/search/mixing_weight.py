"""Choosing the weight with which a new model is interpolated with an old one."""

from typing import NamedTuple

import numpy as np

WEIGHTS = np.arange(1, 100) / 100  # neither model is ever left out


class Mixing(NamedTuple):
    weight: float  # of the new model
    old: float  # held-out perplexities
    new: float
    mixed: float

    def __str__(self) -> str:
        return (
            f"the new text gets a weight of {self.weight:.2f}; on the valid set the perplexity is "
            f"{self.old:.1f} old, {self.new:.1f} new and {self.mixed:.1f} mixed"
        )


def perplexity(probs: np.ndarray) -> float:
    return float(np.exp(-np.log(probs).mean())) if len(probs) else 1.0


def best_weight(old: np.ndarray, new: np.ndarray) -> float:
    """The new model's weight of least perplexity, given both models' held-out probabilities."""
    return float(min(WEIGHTS, key=lambda weight: perplexity((1 - weight) * old + weight * new)))
