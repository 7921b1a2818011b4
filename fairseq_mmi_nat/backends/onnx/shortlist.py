"""A vocabulary for each source, so that the output layer scores few tokens."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.symbols import EOS, UNK
from fairseq_mmi_nat.search.model1.table import Model1Table

COMMON_PER_RELATED = 10


class Shortlist(NamedTuple):
    """The part of the vocabulary that is worth scoring for a source, which saves time."""

    common: np.ndarray  # int32 [N] the tokens that every source gets
    related: np.ndarray  # int32 [V, K] those that a token of the source adds, padded with </s>

    @classmethod
    def of(
        cls, table: Model1Table, outputs: np.ndarray, log_priors: np.ndarray, size: int
    ) -> "Shortlist":
        """The `size` likeliest of `outputs`, and for each x a tenth as many by p(y | x).

        A token is related to itself, since names are copied.
        """
        size = min(size, len(outputs))
        common = np.union1d(outputs[np.argsort(-log_priors, kind="stable")[:size]], [EOS, UNK])
        priors = np.zeros(len(table.floor))
        priors[outputs] = np.exp(log_priors.astype(float))
        priors[common] = 0
        related = np.full((len(priors), 1 + size // COMMON_PER_RELATED), EOS, np.int32)
        related[outputs, 0] = outputs
        for x, row in enumerate(related[:, 1:]):
            entries = slice(table.starts[x], table.starts[x + 1])
            words = table.words[entries]
            posteriors = table.excess[entries] * priors[words]
            best = np.argsort(-posteriors, kind="stable")[: len(row)]
            chosen = np.sort(words[best[posteriors[best] > 0]])
            row[: len(chosen)] = chosen
        return cls(common.astype(np.int32), related)

    @property
    def size(self) -> int:
        return int((self.common > UNK).sum())

    def tokens(self, source: np.ndarray) -> np.ndarray:
        """int64 [W], ascending."""
        listed = np.zeros(len(self.related), bool)
        listed[self.common] = listed[self.related[source]] = True
        return listed.nonzero()[0]


def as_columns(lists: Sequence[np.ndarray], outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The lines' lists as tokens [B, W], and the log [B, 1, W] of how many a column stands for.

    The column after a line's list, of the token -1, stands for the rest of the `outputs`. They keep
    their share of the probability, as if all had the mean logit. Any further column is padding.
    """
    width = max(map(len, lists)) + 1
    tokens, log_counts = np.full((len(lists), width), -1), np.zeros((len(lists), 1, width), "f4")
    for row, listed in enumerate(lists):
        tokens[row, : len(listed)] = listed
        log_counts[row, 0, len(listed)] = math.log(max(outputs - len(listed), 1e-30))
        log_counts[row, 0, len(listed) + 1 :] = -math.inf
    return tokens, log_counts
