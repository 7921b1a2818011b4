"""`Reply.confidence`: the chance that a reply is the one that a person would send.

It is a logistic function of what the models gave the reply. `tune` fits it on the valid set.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.search_modes import TINY
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.errors import UserError

FLOOR = -60.0  # nats; a reply is hopeless by then, and a lower figure would sway the fit


def evidence(candidate: Candidate, source_length: int) -> list[float]:
    """The features of a reply. None depends on the weights, or on its rivals."""
    parts, size = candidate.parts(), len(candidate.tokens) + 1
    lm = max(parts.get("lm", 0.0), FLOOR)
    pmi = (candidate.specificity or 0.0) * source_length
    forward = parts.get("ar_forward", parts.get("forward", 0.0))
    if candidate.pmi is not None and parts["length"] <= np.log(TINY):
        forward = lm + pmi  # as its score has it, since the reply is too long for the graph
    forward = max(forward, FLOOR)
    return [1.0, forward, forward / size, lm, pmi, math.log(size)]


FEATURES = len(evidence(Candidate(()), 1))


class Calibration(NamedTuple):
    """The weights of `evidence`, which hold only for the backward model that they were fit to."""

    backward_model: str
    weights: tuple[float, ...]

    def __str__(self) -> str:
        return f"{self.backward_model}:{','.join(f'{weight:.4g}' for weight in self.weights)}"

    @classmethod
    def parse(cls, text: str) -> "Calibration":
        name, _, numbers = text.partition(":")
        try:
            weights = tuple(map(float, numbers.split(",")))
        except ValueError:
            weights = ()
        if len(weights) != FEATURES or not np.isfinite(weights).all():
            raise UserError(f"--calibration {text!r:.60}: give what `mmi-nat tune` printed")
        return cls(name, weights)

    def applied(self, nbest: NBest, source_lengths: list[int]) -> NBest:
        def confidence(candidate: Candidate, length: int) -> float:
            logit = np.dot(self.weights, evidence(candidate, length))
            return float(np.exp(-np.logaddexp(0, -logit)))

        return [
            [replace(x, confidence=confidence(x, length)) for x in group]
            for group, length in zip(nbest, source_lengths, strict=True)
        ]
