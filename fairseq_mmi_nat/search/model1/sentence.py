"""IBM model 1's gain of a whole reply, in which each source token is explained once.

    gain = Σ_j log(ε + (1 - ε) S_j / L),    S_j = Σ_t R(x_j, y_t)

An unfinished reply is given L slots, and each empty one counts as a token that says nothing, with
R = 1. So the empty reply gains 0, and a token's gain is the rise that it brings.

Axes: C candidate tokens, J source tokens.
"""

import math
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled, inlined
from fairseq_mmi_nat.search.model1.table import FACTORS, Model1Gains, Model1Table, ratio_rows

SMOOTHING = 0.1  # ε, the share of the unigram, which caps the cost of an unexplained token
_inlined = inlined(fastmath={"reassoc", "contract"})


class SentenceGain(NamedTuple):
    """The gain of texts over some candidate tokens, for one source."""

    ratios: np.ndarray  # [C, J]
    slots: int  # the L of an unfinished text, until it is longer than that
    smoothing: float

    @classmethod
    def of(cls, backward: Model1Gains, tokens: np.ndarray, slots: int) -> "SentenceGain":
        """Over these distinct tokens."""
        return cls(_discounted_rows(*backward, tokens), slots, SMOOTHING)


NO_SENTENCE = SentenceGain(np.zeros((0, 0)), 0, SMOOTHING)


def sentence_gains(
    backward: Model1Gains, tokens: np.ndarray, lengths: np.ndarray, once: bool
) -> np.ndarray:
    """[P] the gain of each of the `tokens`, which are those of several replies, end to end."""
    distinct, rows = np.unique(tokens, return_inverse=True)  # rival texts share most of theirs
    return _rises(_discounted_rows(*backward, distinct), SMOOTHING, rows, lengths, once)


def _discounted_rows(
    table: Model1Table, source: np.ndarray, echo_discount: float, tokens: np.ndarray
) -> np.ndarray:
    """`ratio_rows`, where a token of the source loses the share `echo_discount` of log R > 0."""
    ratios = ratio_rows(table, source, tokens)
    if echo_discount:
        echoed = (tokens[:, None] == source).any(1)
        ratios[echoed] = np.minimum(ratios[echoed], ratios[echoed] ** (1 - echo_discount))
    return ratios


@compiled(nogil=True)
def _rises(
    ratios: np.ndarray, smoothing: float, rows: np.ndarray, lengths: np.ndarray, once: bool
) -> np.ndarray:
    gains, sums = np.empty(len(rows)), np.empty(ratios.shape[1])
    start = 0
    for length in lengths:
        sentence = SentenceGain(ratios, length, smoothing)
        sums[:] = 0
        for place in range(length):
            row, paid = rows[start + place], False
            for earlier in range(start, start + place):
                paid |= once and rows[earlier] == row
            gains[start + place] = token_gain(sentence, sums, sums, place, row, paid)
            add_token(sentence, sums, row, paid, sums)
        start += length
    return gains


@_inlined
def add_token(
    sentence: SentenceGain, sums: np.ndarray, choice: int, paid: bool, out: np.ndarray
) -> None:
    """Add a token's ratios to `sums` [J]. One that has been `paid` explains nothing again."""
    cap = 1.0 if paid else np.inf
    for j in range(len(sums)):
        out[j] = sums[j] + min(sentence.ratios[choice, j], cap)


@_inlined
def _line(smoothing: float, length: int, slots: int) -> tuple[float, float]:
    """The a and b with which a text of `length` tokens gains Σ_j log(a S_j + b)."""
    slots = max(slots, length, 1)
    slope = (1 - smoothing) / slots
    return slope, smoothing + slope * (slots - length)


@_inlined
def token_gain(
    sentence: SentenceGain,
    least: np.ndarray,
    most: np.ndarray,
    length: int,
    choice: int,
    paid: bool,
) -> float:
    """The most that a token gains after `length` others, whose sums lie from `least` to `most`.

    Give one text's sums as both, for the token's exact gain there.
    """
    a, b = _line(sentence.smoothing, length, sentence.slots)
    next_a, next_b = _line(sentence.smoothing, length + 1, sentence.slots)
    turning = b / a - next_b / next_a  # a higher ratio is worth more where less is explained
    cap, gain = 1.0 if paid else np.inf, 0.0
    for start in range(0, len(least), FACTORS):
        before = after = 1.0
        # Unsigned, or the check for a negative index would keep the loop from being vectorised.
        for j in range(np.uint64(start), np.uint64(min(start + FACTORS, len(least)))):
            ratio = min(sentence.ratios[choice, j], cap)
            low, high = least[j], most[j]
            total = low if ratio > turning else high
            before *= a * total + b
            after *= next_a * (total + ratio) + next_b
        gain += math.log(after / before)
    return gain


@_inlined
def closing_gain(sentence: SentenceGain, sums: np.ndarray, length: int) -> float:
    """What a text gains as it ends, when its empty slots are taken away."""
    a, b = _line(sentence.smoothing, length, sentence.slots)
    last_a, last_b = _line(sentence.smoothing, length, length)
    gain = 0.0
    for start in range(0, len(sums), FACTORS):
        product = 1.0
        for j in range(start, min(start + FACTORS, len(sums))):
            product *= (last_a * sums[j] + last_b) / (a * sums[j] + b)
        gain += math.log(product)
    return gain


@compiled(nogil=True)
def next_gains(
    sentence: SentenceGain, sums: np.ndarray, length: int, paid: np.ndarray
) -> np.ndarray:
    """[C + 1] the gain of each candidate after a text, and then that of ending it."""
    gains = np.full(len(paid) + 1, closing_gain(sentence, sums, length))
    for choice in range(len(paid)):
        gains[choice] = token_gain(sentence, sums, sums, length, choice, paid[choice])
    return gains
