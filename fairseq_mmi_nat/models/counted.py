"""`--backward-model counts`: the counted table as a backward model, with a flat alignment.

p(x_j | y_t) = a T(x_j | y_t) + (1 - a) U(x_j),   a = 1 / L_y
"""

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.search.count_table import CountTable, token_gains, vocabulary_gains
from fairseq_mmi_nat.tensors import Sentences, Slots


class CountedModel(BackwardScorer):
    """A token that stands in the source loses the share `echo_discount` of its gain."""

    def __init__(self, table: CountTable, echo_discount: float = 0.0) -> None:
        self.table, self.echo_discount = table, echo_discount

    def neutral_score(self, source: Sentences) -> Tensor:
        return _like(source, np.array([self.table.log_unigram[x].sum() for x in _lines(source)]))

    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        sentences, words = slots.sentence.cpu().numpy(), tokens.cpu().numpy()
        shares, scores = 1 / slots.length.cpu().numpy(), np.empty(words.shape)
        for row, x in enumerate(_lines(source)):
            own = sentences == row
            y = words[own].ravel()
            gains = token_gains(self.table, x, y, shares[own].repeat(words.shape[1]))
            self._discount(gains, (y[:, None] == x).any(1))
            scores[own] = gains.reshape(-1, words.shape[1]) + self.table.log_unigram[x].sum()
        return _like(source, scores)

    def score_all(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """A lattice's slots all score alike."""
        lattices, which = torch.stack([slots.sentence, slots.length]).unique(True, True, dim=1)
        lines = _lines(source)
        gains = np.stack([self._gains(lines[row], length) for row, length in lattices.T.tolist()])
        return (_like(source, gains) + self.neutral_score(source)[lattices[0], None])[which]

    def upper_bound(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """Exact for some length, since a score depends on nothing else."""
        bounds = np.full((len(source), len(self.table.floor)), -np.inf)
        lines = _lines(source)
        for row, length in torch.stack([slots.sentence, slots.length]).unique(dim=1).T.tolist():
            np.maximum(bounds[row], self._gains(lines[row], length), out=bounds[row])
        return _like(source, bounds) + self.neutral_score(source)[:, None]

    def word_gains(self, source: Sentences, budget: int) -> Tensor:
        return _like(source, np.stack([self._gains(x, max(len(x), 2)) for x in _lines(source)]))

    def _gains(self, x: np.ndarray, length: int) -> np.ndarray:
        gains = vocabulary_gains(self.table, x, 1 / length)
        self._discount(gains, x)
        return gains

    def _discount(self, gains: np.ndarray, echoed: np.ndarray) -> None:
        gains[echoed] -= self.echo_discount * np.maximum(gains[echoed], 0)


def _lines(source: Sentences) -> list[np.ndarray]:
    rows = np.ascontiguousarray(source.tokens.cpu().numpy())
    return [row[:length] for row, length in zip(rows, source.lengths.tolist(), strict=True)]


def _like(source: Sentences, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(source.tokens.device)
