"""Sorting, selecting and renormalising the n-grams of a back-off model."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import BOS
from fairseq_mmi_nat.search.lm.arpa import FOREIGN, Section
from fairseq_mmi_nat.search.lm.automaton import Automaton, advance, build_automaton
from fairseq_mmi_nat.search.lm.rows import blocks, find_rows

LEAST_MASS = 1e-7  # left to back-off; rounding in a file can make it seem to be none


def select(section: Section, rows: np.ndarray) -> Section:
    return Section(section.words[rows], section.logprobs[rows], section.backoffs[rows])


def sort(section: Section) -> Section:
    """Sort n-grams by their words, and drop those that the vocabulary cannot spell."""
    narrow = np.min_scalar_type(section.words.max(initial=0))  # up to 16 bits sort by radix
    rows = np.lexsort(section.words.T[::-1].astype(narrow, order="C"))
    rows = rows[(section.words.min(1) != FOREIGN)[rows]]
    return select(section, rows)


def make_trie(sections: list[Section]) -> None:
    """Sort each order, and drop the n-grams whose prefix is not listed. In place, for memory."""
    for order in range(len(sections)):
        sections[order] = sort(sections[order])
        if order:
            listed = prefix_rows(sections, order) >= 0
            sections[order] = select(sections[order], listed)


def prefix_rows(sections: Sequence[Section], order: int) -> np.ndarray:
    """For each n-gram of `sections[order]`, the row of its prefix in the order below."""
    return find_rows(sections[order - 1].words, sections[order].words[:, :-1])


def normalise(sections: Sequence[Section], size: int) -> None:
    """Set the back-off weights of a trie so that every history sums to 1."""
    for order in range(1, len(sections)):
        _set_backoffs(build_automaton(sections[:order], size), sections[order - 1], sections[order])


def _set_backoffs(lower: Automaton, histories: Section, section: Section) -> None:
    listed = np.zeros((2, len(histories.words)))
    for rows in blocks(len(section.words)):
        words = section.words[rows]
        prefixes = find_rows(histories.words, words[:, :-1])
        np.add.at(listed[0], prefixes, 10.0 ** section.logprobs[rows].astype(float))
        np.add.at(listed[1], prefixes, np.exp(last_log_probs(lower, words[:, 1:])[1]))
    for rows in blocks(len(histories.words)):
        left, left_below = left_over(listed[:, rows])
        histories.backoffs[rows] = np.log10(left / left_below)


def left_over(listed: np.ndarray) -> np.ndarray:
    return (1 - listed).clip(LEAST_MASS)


def last_log_probs(lm: Automaton, ngrams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p(history) and log p(last word | history) for each n-gram, with p(<s>) = 1."""
    return _last_log_probs(lm, np.ascontiguousarray(ngrams))


@compiled()
def _last_log_probs(lm: Automaton, ngrams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    before, last = np.zeros(len(ngrams)), np.zeros(len(ngrams))
    for row in range(len(ngrams)):
        state = 0
        for word in ngrams[row]:
            before[row] += last[row]
            logprob, state = advance(lm, state, word)
            last[row] = 0.0 if word == BOS else logprob
    return before, last
