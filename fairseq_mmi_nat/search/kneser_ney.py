"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998), on arrays."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.arpa import BOS, EOS, LOG10_ZERO, UNK, Section, write_arpa

logger = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
"""For counts of 1, 2, and 3 or more, where a corpus is too small to estimate them."""


@dataclass(frozen=True)
class _Ngrams:
    """The distinct n-grams of one order. Prefixes and suffixes are rows of the order below."""

    words: np.ndarray
    counts: np.ndarray
    prefixes: np.ndarray
    suffixes: np.ndarray


def estimate_arpa(tokens: np.ndarray, vocabulary: Sequence[str], order: int, path: Path) -> None:
    """Write the model of a flat corpus of ids, in which every sentence ends in </s>."""
    write_arpa(estimate(tokens, vocabulary, order), vocabulary, path)


def estimate(tokens: np.ndarray, vocabulary: Sequence[str], order: int) -> list[Section]:
    if not 2 <= order <= 5:
        raise UserError(f"a language model of order {order} cannot be estimated: choose 2 to 5")
    if len(tokens) == 0:
        raise UserError("there is no text to estimate a language model on: give some sentences")
    if tokens[-1] != EOS or tokens.min() < 0 or tokens.max() >= len(vocabulary):
        raise UserError("the corpus does not match its dictionary: prepare the run again")
    levels = _count(tokens, len(vocabulary), order)
    return _interpolate(levels)


def _count(tokens: np.ndarray, size: int, order: int) -> list[_Ngrams]:
    text = np.where(tokens == BOS, UNK, tokens).astype(np.int32)
    text = np.insert(text, np.append(0, np.flatnonzero(text == EOS)[:-1] + 1), BOS)
    counts = np.bincount(text, minlength=size)
    # Unlisted symbols are scored as <unk>. Where that is a word of the corpus it is far too
    # likely for them, so every symbol is listed.
    listed = (counts > 0) | (counts[UNK] > 0)
    listed[UNK] = True
    counts[BOS] = 0
    words = np.flatnonzero(listed).astype(np.int32)
    root = np.zeros(len(words), np.int32)
    levels = [_Ngrams(words[:, None], counts[words], root, root)]

    rows = (np.cumsum(listed) - 1)[text]  # of the n-gram that ends at each place, or -1
    for _ in range(1, order):
        ends = np.flatnonzero((rows[:-1] >= 0) & (text[1:] != BOS)) + 1
        keys, inverse, counts = np.unique(
            rows[ends - 1] * size + text[ends], return_inverse=True, return_counts=True
        )
        prefixes = (keys // size).astype(np.int32)
        suffixes = np.empty_like(prefixes)
        suffixes[inverse] = rows[ends]
        words = np.column_stack([levels[-1].words[prefixes], (keys % size).astype(np.int32)])
        levels.append(_Ngrams(words, counts, prefixes, suffixes))
        rows.fill(-1)
        rows[ends] = inverse
    return levels


def _discounts(counts: np.ndarray, order: int) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    seen = np.bincount(np.minimum(counts, 5), minlength=6)[1:5]
    if seen[:3].all():
        times = np.arange(1, 4)
        estimates = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
        if (estimates > 0).all():
            return np.append(0.0, estimates)
    logger.info("too few distinct %d-grams to estimate discounts: using fixed ones", order)
    return np.append(0.0, FALLBACK_DISCOUNTS)


def _interpolate(levels: list[_Ngrams]) -> list[Section]:
    sections: list[Section] = []
    lower = np.array([1 / (len(levels[0].words) - 1)])  # uniform over all words but <s>
    for order, level in enumerate(levels, 1):
        counts = level.counts
        if order < len(levels):
            # Count the distinct words that precede an n-gram. None precedes <s>.
            preceding = np.bincount(levels[order].suffixes, minlength=len(counts))
            counts = np.where(level.words[:, 0] == BOS, counts, preceding)
        discounts = _discounts(counts, order)[np.minimum(counts, 3)]
        totals = np.bincount(level.prefixes, counts, len(lower))
        freed = np.bincount(level.prefixes, discounts, len(lower))
        backoffs = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
        if sections:
            sections[-1].backoffs[:] = np.log10(backoffs)
        own = (counts - discounts) / totals[level.prefixes]
        lower = own + backoffs[level.prefixes] * lower[level.suffixes]
        logprobs = np.log10(lower).astype(np.float32)
        sections.append(Section(level.words, logprobs, np.zeros_like(logprobs)))
    sections[0].logprobs[BOS] = LOG10_ZERO
    return sections
