"""The lattice of a fixed-length NAT model, or chain: a column of tokens for each position."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from fairseq_mmi_nat.decoding.candidate import NotFiniteError

# A length that Eq. 8 cannot reach is as unlikely as a float can say, not impossible.
UNREACHED = math.log(np.finfo(np.float32).tiny)


class Lengths(NamedTuple):
    """The N lattices of a batch: one for each source and each length that is decoded."""

    sentence: np.ndarray  # [N] row of the source batch, ascending
    lengths: np.ndarray  # [N]
    log_probs: np.ndarray  # [N] log p(L | x)


@dataclass(frozen=True)
class ChainLattice:
    """N lattices of a fixed length each, with K tokens to choose from at each of T positions.

    Scores are unweighted, so that they serve many weights. Unused entries' `forward` is -inf.
    """

    sentence: np.ndarray  # [N] these three are the `Lengths`
    lengths: np.ndarray  # [N]
    length_log_probs: np.ndarray  # [N]
    tokens: np.ndarray  # [N, T, K]
    forward: np.ndarray  # [N, T, K] log p(y_t | x)
    backward: np.ndarray | None  # [N, T, K] log p(x | y_t)
    gain: np.ndarray | None  # [N, T, K] `backward` above that of a token which says nothing


class ChainBuilder(Protocol):
    """A back end's encoded sources, from which it makes lattices for any λ."""

    chosen: Lengths
    needed: np.ndarray  # tokens that every position offers after its best, for constraints

    @property
    def vocabulary_size(self) -> int:
        """How many tokens a position can choose from."""

    @property
    def threads(self) -> int:
        """How many the search may use."""

    @property
    def has_bound(self) -> bool:
        """Whether positions get their best tokens by Eq. 7, and not by the forward model alone."""

    def build(self, mmi_lambda: float, width: int, revealed: np.ndarray | None) -> ChainLattice:
        """Offer `width` tokens at each position that `revealed` [N, T], if any, leaves padded."""


def likeliest_lengths(
    log_probs: np.ndarray, count: int, shift: int, bounds: Sequence[tuple[int, int]]
) -> Lengths:
    """Choose at most `count` lengths a source, from Eq. 8's log p [B, L] of the lengths from 1.

    Each moves by `shift` first, and must then lie in its source's (shortest, longest). If none
    does, the nearest length that does serves.
    """
    shifted = _shifted(log_probs, shift)
    allowed = np.full_like(shifted, -np.inf)
    for row, scores, (shortest, longest) in zip(allowed, shifted, bounds, strict=True):
        row[shortest - 1 : longest] = scores[shortest - 1 : longest]
        if not np.isfinite(row).any():
            row[np.clip(scores.argmax(), shortest - 1, longest - 1)] = UNREACHED
    best = np.argsort(-allowed, kind="stable")[:, :count]
    sentence, rank = np.isfinite(np.take_along_axis(allowed, best, 1)).nonzero()
    return Lengths(sentence, best[sentence, rank] + 1, allowed[sentence, best[sentence, rank]])


def given_lengths(log_probs: np.ndarray, shift: int, lengths: Sequence[int]) -> Lengths:
    """One length for each source, as a reply from elsewhere has. A blank one is the token </s>."""
    return likeliest_lengths(log_probs, 1, shift, [(max(n, 1), max(n, 1)) for n in lengths])


def _shifted(log_probs: np.ndarray, shift: int) -> np.ndarray:
    if np.isnan(log_probs).any():
        raise NotFiniteError
    longest = log_probs.shape[1]
    moved = np.full_like(log_probs, -np.inf)
    np.maximum.at(moved.T, (np.arange(longest) + shift).clip(0, longest - 1), log_probs.T)
    return moved
