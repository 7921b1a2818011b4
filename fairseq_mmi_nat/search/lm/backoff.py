"""Making new back-off models from old ones: smaller ones, and mixtures of two.

Both choose n-grams and their probabilities, and then find the back-off weights anew.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.search.lm.arpa import LOG10_ZERO, Section
from fairseq_mmi_nat.search.lm.automaton import (
    LN10,
    Automaton,
    advance,
    build_automaton,
    score_sentence,
)
from fairseq_mmi_nat.search.lm.rows import blocks, find_rows
from fairseq_mmi_nat.search.mixing_weight import Mixing, best_weight, perplexity
from fairseq_mmi_nat.search.vocabulary import check_ids

LEAST_MASS = 1e-7  # left to back-off; rounding in a file can make it seem to be none


def make_trie(sections: list[Section]) -> None:
    """Sort each order, and drop the n-grams whose prefix is not listed. In place, for memory."""
    for order in range(len(sections)):
        sections[order] = sections[order].sorted()
        if order:
            sections[order] = sections[order].select(prefix_rows(sections, order) >= 0)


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


@compiled()
def last_log_probs(lm: Automaton, ngrams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """log p(history) and log p(last word | history) for each n-gram, with p(<s>) = 1."""
    before, last = np.zeros(len(ngrams)), np.zeros(len(ngrams))
    for row in range(len(ngrams)):
        state = 0
        for word in ngrams[row]:
            before[row] += last[row]
            logprob, state = advance(lm, state, word)
            last[row] = 0.0 if word == BOS else logprob
    return before, last


class Pruner:
    """Prunes by relative entropy (Stolcke 1998). Unigrams always stay.

    The n-grams are ranked once, so that many sizes can be tried.
    """

    def __init__(self, sections: Sequence[Section], size: int) -> None:
        """`size` is that of the vocabulary."""
        self.size, self.sections = size, list(sections)
        make_trie(self.sections)
        prefixes = {order: prefix_rows(self.sections, order) for order in range(1, len(sections))}
        lm = build_automaton(self.sections, size)
        self.worth = [np.full(len(self.sections[0].words), np.inf)]
        for order, rows in prefixes.items():
            self.worth.append(_entropy_costs(lm, self.sections[order], rows))
        # An n-gram's prefix holds its back-off weight, and so must last as long as it does.
        for order in reversed(prefixes):
            np.maximum.at(self.worth[order - 1], prefixes[order], self.worth[order])

    def best(self, count: int) -> list[Section]:
        """A normalised model with at most `count` n-grams beside its unigrams."""
        ranked = np.sort(np.concatenate([np.empty(0), *self.worth[1:]]))[::-1]
        bar = ranked[count] if count < len(ranked) else -np.inf
        pruned = [s.select(w > bar) for s, w in zip(self.sections, self.worth, strict=True)]
        pruned[-1].backoffs[:] = 0
        normalise(pruned, self.size)
        return pruned


def _entropy_costs(lm: Automaton, section: Section, prefixes: np.ndarray) -> np.ndarray:
    """How far the model would move, in relative entropy, if one n-gram alone were left out."""
    # A sentence starts as often as one ends, while <s> itself is listed as impossible.
    history, _ = last_log_probs(lm, section.words)
    history[section.words[:, 0] == BOS] += lm.arcs["logprob"][EOS]
    full = section.logprobs.astype(float) * LN10
    lower = last_log_probs(lm, section.words[:, 1:])[1]
    left, left_below = (
        left_over(np.bincount(prefixes, np.exp(x)))[prefixes] for x in (full, lower)
    )
    backoff = np.log((left + np.exp(full)) / (left_below + np.exp(lower)))
    change = np.exp(full) * (full - lower - backoff) + left * (np.log(left / left_below) - backoff)
    return np.exp(history) * change


class _Part(NamedTuple):
    """One of the models, over the words of both: those that it lacks share its <unk>."""

    lm: Automaton
    shares: np.ndarray  # [V]

    @classmethod
    def of(cls, sections: list[Section], words: np.ndarray, size: int) -> "_Part":
        lm = build_automaton(sections, size)
        unknown = lm.words == UNK
        return cls(lm, np.where(unknown, 1 / unknown[words].sum(), 1.0))

    def of_ngrams(self, ngrams: np.ndarray) -> np.ndarray:
        return np.exp(last_log_probs(self.lm, ngrams)[1]) * self.shares[ngrams[:, -1]]

    def of_text(self, tokens: np.ndarray) -> np.ndarray:
        logprobs, start = np.empty(len(tokens)), 0
        for end in np.flatnonzero(tokens == EOS).tolist():
            score_sentence(self.lm, tokens[start:end], logprobs[start : end + 1])
            start = end + 1
        return np.exp(logprobs) * self.shares[tokens]


def mix_models(
    old: list[Section], new: list[Section], valid: np.ndarray, size: int
) -> tuple[list[Section], Mixing]:
    """Mix with the weight that best predicts `valid`, whose sentences end in </s>.

    Every n-gram that either model lists gets the weighted mean of their probabilities. Any other
    backs off, which is close to that mean but not equal.

    Both lists are emptied on the way, so that memory holds each n-gram about once.
    """
    check_ids(valid, size)
    valid = np.where(valid == BOS, UNK, valid).astype(np.int64)
    make_trie(old)
    words = np.union1d(old[0].words, new[0].words)
    parts = [_Part.of(sections, words, size) for sections in (old, new)]
    alone = [part.of_text(valid) for part in parts]
    weight = best_weight(*alone)
    mixed = []
    while old or new:
        mixed.append(_interpolate(_take_union(old, new), parts, weight))
    del parts
    for order in range(len(mixed)):
        mixed[order] = mixed[order].sorted()
    mixed[0].logprobs[mixed[0].words[:, 0] == BOS] = LOG10_ZERO
    normalise(mixed, size)
    probs = (*alone, _Part.of(mixed, words, size).of_text(valid))
    return mixed, Mixing(weight, *map(perplexity, probs))


def _take_union(old: list[Section], new: list[Section]) -> np.ndarray:
    """Remove the lowest order from each list that still has one."""
    if not (old and new):
        return (old or new).pop(0).words
    known, words = old.pop(0).words, new.pop(0).words
    return np.concatenate([known, words[find_rows(known, words) < 0]])


def _interpolate(ngrams: np.ndarray, parts: list[_Part], weight: float) -> Section:
    logprobs = np.empty(len(ngrams), np.float32)
    for rows in blocks(len(ngrams)):
        old, new = (part.of_ngrams(ngrams[rows]) for part in parts)
        logprobs[rows] = np.log10(((1 - weight) * old + weight * new).clip(10**LOG10_ZERO))
    return Section(ngrams, logprobs, np.zeros_like(logprobs))
