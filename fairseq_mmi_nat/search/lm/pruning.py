"""Making a back-off language model smaller, by relative entropy (Stolcke 1998)."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.common.symbols import BOS, EOS
from fairseq_mmi_nat.search.lm.arpa import Section
from fairseq_mmi_nat.search.lm.automaton import LN10, Automaton, build_automaton
from fairseq_mmi_nat.search.lm.backoff import (
    last_log_probs,
    left_over,
    make_trie,
    normalise,
    prefix_rows,
    select,
)


class Pruner:
    """Ranks the n-grams once, so that many sizes can be tried. Unigrams always stay."""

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
        pruned = [select(s, w > bar) for s, w in zip(self.sections, self.worth, strict=True)]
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
