"""Mixing two back-off models, by linear interpolation.

Every n-gram that either lists gets the weighted mean of their probabilities, and the back-off
weights are found anew. Any other n-gram backs off, which is close to that mean but not equal.
"""

from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.search.lm.arpa import LOG10_ZERO, Section
from fairseq_mmi_nat.search.lm.automaton import Automaton, build_automaton, score_sentence
from fairseq_mmi_nat.search.lm.backoff import last_log_probs, make_trie, normalise, sort
from fairseq_mmi_nat.search.lm.rows import blocks, find_rows
from fairseq_mmi_nat.search.mixing_weight import Mixing, best_weight, perplexity
from fairseq_mmi_nat.search.vocabulary import check_ids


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
        mixed[order] = sort(mixed[order])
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
