"""Making a back-off language model smaller, by relative entropy (Stolcke 1998)."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.compiler import compiled
from fairseq_mmi_nat.search.arpa import BOS, EOS, FOREIGN, Section
from fairseq_mmi_nat.search.automaton import LN10, Automaton, advance, build_automaton

LEAST_MASS = 1e-7  # left to back-off; rounding in a file can make it seem to be none


class Pruner:
    """Ranks the n-grams once, so that many sizes can be tried. Unigrams always stay."""

    def __init__(self, sections: Sequence[Section], size: int) -> None:
        """`size` is that of the vocabulary."""
        self.size = size
        self.sections, self.prefixes = _as_trie(in_order(sections), size)
        lm = build_automaton(self.sections, size)
        self.worth = [np.full(len(self.sections[0].words), np.inf)]
        for section, prefixes in zip(self.sections[1:], self.prefixes[1:], strict=True):
            self.worth.append(_entropy_costs(lm, section, prefixes))
        # An n-gram's prefix holds its back-off weight, and so must last as long as it does.
        for order in range(len(self.sections) - 1, 0, -1):
            np.maximum.at(self.worth[order - 1], self.prefixes[order], self.worth[order])

    def best(self, count: int) -> list[Section]:
        """A normalised model with at most `count` n-grams beside its unigrams."""
        ranked = np.sort(np.concatenate([np.empty(0), *self.worth[1:]]))[::-1]
        bar = ranked[count] if count < len(ranked) else -np.inf
        kept = [worth > bar for worth in self.worth]
        pruned: list[Section] = []
        for order, (section, rows) in enumerate(zip(self.sections, kept, strict=True)):
            own = Section(section.words[rows], section.logprobs[rows], np.zeros(rows.sum(), "f4"))
            if order:
                lower = _last_log_probs(build_automaton(pruned, self.size), own.words[:, 1:])[1]
                prefixes, histories = self.prefixes[order][rows], len(kept[order - 1])
                left = _left_over(10.0 ** own.logprobs.astype(float), prefixes, histories)
                left_below = _left_over(np.exp(lower), prefixes, histories)
                pruned[-1].backoffs[:] = np.log10(left / left_below)[kept[order - 1]]
            pruned.append(own)
        return pruned


def in_order(sections: Sequence[Section]) -> list[Section]:
    """Sorted by their words, and without the n-grams that the vocabulary cannot spell."""
    ordered = []
    for section in sections:
        rows = np.lexsort(section.words.T[::-1])
        ordered.append(_select(section, rows[(section.words[rows] != FOREIGN).all(1)]))
    return ordered


def _select(section: Section, rows: np.ndarray) -> Section:
    return Section(section.words[rows], section.logprobs[rows], section.backoffs[rows])


def _as_trie(sections: list[Section], size: int) -> tuple[list[Section], list[np.ndarray]]:
    """Each n-gram with the row of its prefix in the order below. Those that have none go."""
    kept, prefixes = [], []
    keys: list[np.ndarray] = []
    for section in sections:
        rows = np.zeros(len(section.words), np.int64)
        listed = np.ones(len(rows), bool)
        for known, words in zip(keys, section.words.T, strict=False):
            wanted = rows * size + words
            rows = np.searchsorted(known, wanted)
            listed &= np.append(known, -1)[rows] == wanted
        kept.append(_select(section, listed))
        prefixes.append(rows[listed])
        keys.append(prefixes[-1] * size + kept[-1].words[:, -1])
    return kept, prefixes


def _left_over(probs: np.ndarray, prefixes: np.ndarray, histories: int = 0) -> np.ndarray:
    return (1 - np.bincount(prefixes, probs, histories)).clip(LEAST_MASS)


def _entropy_costs(lm: Automaton, section: Section, prefixes: np.ndarray) -> np.ndarray:
    """How far the model would move, in relative entropy, if one n-gram alone were left out."""
    # A sentence starts as often as one ends, while <s> itself is listed as impossible.
    history, _ = _last_log_probs(lm, section.words)
    history[section.words[:, 0] == BOS] += lm.arcs["logprob"][EOS]
    own = section.logprobs.astype(float) * LN10
    lower = _last_log_probs(lm, section.words[:, 1:])[1]
    left, left_below = (_left_over(np.exp(logs), prefixes)[prefixes] for logs in (own, lower))
    backoff = np.log((left + np.exp(own)) / (left_below + np.exp(lower)))
    change = np.exp(own) * (own - lower - backoff) + left * (np.log(left / left_below) - backoff)
    return np.exp(history) * change


@compiled()
def _last_log_probs(lm: Automaton, ngrams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each row's words but the last, with <s> as certain, and of the last after those."""
    before, last = np.zeros(len(ngrams)), np.zeros(len(ngrams))
    for row in range(len(ngrams)):
        state = 0
        for word in ngrams[row]:
            before[row] += last[row]
            logprob, state = advance(lm, state, word)
            last[row] = 0.0 if word == BOS else logprob
    return before, last
