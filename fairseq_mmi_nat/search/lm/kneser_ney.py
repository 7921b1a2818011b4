"""Interpolated modified Kneser-Ney estimation (Chen and Goodman 1998), with pruning by counts.

Only the n-grams that are kept come into memory. The others still count towards the discounts and
their history's total, and all their probability goes to the back-off, as in KenLM.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import BOS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.arpa import LOG10_ZERO, Section, write_arpa
from fairseq_mmi_nat.search.lm.counts import SORTED_AT_ONCE, NgramCounts, Ngrams, count_ngrams
from fairseq_mmi_nat.search.lm.rows import blocks, find_rows

logger = logging.getLogger(__name__)

FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
"""For counts of 1, 2, and 3 or more, where a corpus is too small to estimate them."""


def estimate_arpa(tokens: np.ndarray, vocabulary: Sequence[str], order: int, path: Path) -> None:
    """Write the model of a flat corpus of ids, in which every sentence ends in </s>."""
    if not 2 <= order <= 5:
        raise UserError(f"a language model of order {order} cannot be estimated: choose 2 to 5")
    text = (tokens[rows] for rows in blocks(len(tokens), SORTED_AT_ONCE))
    with count_ngrams(text, len(vocabulary), order, path.parent) as counts:
        write_arpa(estimate(counts, [0] * order), vocabulary, path)


def estimate(counts: NgramCounts, thresholds: Sequence[int]) -> list[Section]:
    """Keep the n-grams seen more often than their order's threshold.

    Thresholds start at 0 and never fall, so the prefix and suffix of a kept n-gram are kept too.
    """
    words, probs = _unigrams(counts)
    sections = []
    most = counts.above(thresholds)
    with progress(None, "estimating", "n-grams", sum(counts.above([0] * counts.order)[1:])) as bar:
        for order in range(2, counts.order + 1):
            discounts = _discounts(counts, order)
            level = _Level(words, most[order - 1])
            for block in counts.read(order):
                level.add(block, block.counts > thresholds[order - 1], discounts)
                bar.update(len(block.words))
            longer, longer_probs, backoffs = level.interpolate(probs)
            del level
            sections.append(_section(words, probs, backoffs))
            words, probs = longer, longer_probs
    sections.append(_section(words, probs, np.ones(1)))
    sections[0].logprobs[BOS] = LOG10_ZERO
    for order in range(counts.order):
        sections[order] = sections[order].sorted()
    return sections


def _section(words: np.ndarray, probs: np.ndarray, backoffs: np.ndarray) -> Section:
    """An ARPA section from plain probabilities, and n-grams with their last word first."""
    logs = np.empty((2, len(words)), np.float32)
    np.log10(probs, out=logs[0], dtype=float)
    np.log10(backoffs, out=logs[1], dtype=float)
    return Section(words[:, ::-1], *logs)


def _discounts(counts: NgramCounts, order: int) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    seen = counts.rare[order - 1]
    if seen[:3].all():
        times = np.arange(1, 4)
        estimates = times - (times + 1) * seen[0] / (seen[0] + 2 * seen[1]) * seen[1:] / seen[:3]
        if (estimates > 0).all():
            return np.append(0.0, estimates)
    logger.info("too few distinct %d-grams to estimate discounts: using fixed ones", order)
    return np.append(0.0, FALLBACK_DISCOUNTS)


def _unigrams(counts: NgramCounts) -> tuple[np.ndarray, np.ndarray]:
    adjusted = np.zeros(counts.size, np.int64)
    for block in counts.read(1):
        adjusted[block.words[:, 0]] = block.adjusted
    # Unlisted symbols are scored as <unk>. Where that is a word of the corpus it is far too
    # likely for them, so every symbol is listed.
    listed = (adjusted > 0) | (adjusted[UNK] > 0)
    listed[[BOS, UNK]] = True
    words, adjusted = np.flatnonzero(listed)[:, None], adjusted[listed]
    level = _Level(np.empty((1, 0), np.int32), len(words))
    level.add(Ngrams(words, adjusted, adjusted), np.ones(len(words), bool), _discounts(counts, 1))
    return level.interpolate(np.array([1 / (len(words) - 1)]))[:2]  # uniform over all but <s>


class _Level:
    """The kept n-grams of one order, on those of the order below. Words stand last first."""

    def __init__(self, shorter: np.ndarray, most: int) -> None:
        self.shorter, self.used = shorter, 0
        self.totals, self.freed = np.zeros(len(shorter)), np.zeros(len(shorter))
        self.words = np.empty((most, shorter.shape[1] + 1), np.int32)
        self.histories, self.discounted = np.empty(most, np.int64), np.empty(most)

    def add(self, block: Ngrams, kept: np.ndarray, discounts: np.ndarray) -> None:
        histories = find_rows(self.shorter, block.words[:, 1:])
        taken = np.where(kept, discounts[block.adjusted.clip(max=3)], block.adjusted)
        # One at a time, so that the sums do not depend on where the blocks end.
        listed = histories >= 0
        np.add.at(self.totals, histories[listed], block.adjusted[listed].astype(float))
        np.add.at(self.freed, histories[listed], taken[listed])
        rows = slice(self.used, self.used + int(kept.sum()))
        self.words[rows], self.histories[rows] = block.words[kept], histories[kept]
        self.discounted[rows] = (block.adjusted - taken)[kept]
        self.used = rows.stop

    def interpolate(self, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The n-grams, their probabilities, and the back-off weights of the order below."""
        backoffs, probs = self.freed, self.discounted  # in place
        np.divide(self.freed, self.totals, out=backoffs, where=self.totals > 0)
        backoffs[self.totals == 0] = 1
        for rows in blocks(self.used):
            histories = self.histories[rows]
            below = lower[find_rows(self.shorter, self.words[rows, :-1])]
            probs[rows] = probs[rows] / self.totals[histories] + backoffs[histories] * below
        return self.words[: self.used], probs[: self.used], backoffs
