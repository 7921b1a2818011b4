"""`--backward-model counts`: IBM model 1 as a backward model, with a flat alignment.

p(x_j | y_t) = a T(x_j | y_t) + (1 - a) U(x_j),   a = 1 / L_y
"""

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.search.model1.table import Model1Gains, Model1Table
from fairseq_mmi_nat.tensors import Sentences, Slots


class Model1Backward(BackwardScorer):
    """`Model1Gains` for batches of tensors."""

    def __init__(self, table: Model1Table, echo_discount: float = 0.0) -> None:
        self.table, self.echo_discount = table, echo_discount
        self.vocabulary = np.arange(len(table.floor))

    def neutral_score(self, source: Sentences) -> Tensor:
        return _like(source, np.array([line.neutral() for line in self._lines(source)]))

    def score(self, source: Sentences, slots: Slots, tokens: Tensor, budget: int) -> Tensor:
        sentences, words = slots.sentence.cpu().numpy(), tokens.cpu().numpy()
        places = torch.stack([slots.position, slots.length]).cpu().numpy()
        scores, width = np.empty(words.shape), words.shape[1]
        for row, line in enumerate(self._lines(source)):
            in_line = sentences == row
            gains = line.placed(words[in_line].ravel(), *places[:, in_line].repeat(width, 1))
            scores[in_line] = gains.reshape(-1, width) + line.neutral()
        return _like(source, scores)

    def score_all(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """Model 1 ignores positions, so each length of a sentence is scored once."""
        lattices, which = torch.stack([slots.sentence, slots.length]).unique(True, True, dim=1)
        lines = self._lines(source)
        gains = np.stack([lines[row].bound(self.vocabulary, n) for row, n in lattices.T.tolist()])
        return (_like(source, gains) + self.neutral_score(source)[lattices[0], None])[which]

    def upper_bound(self, source: Sentences, slots: Slots, budget: int) -> Tensor:
        """Each token's best score over the sentence's lengths, on which alone a score depends."""
        bounds = np.full((len(source), len(self.vocabulary)), -np.inf)
        lines = self._lines(source)
        for row, length in torch.stack([slots.sentence, slots.length]).unique(dim=1).T.tolist():
            np.maximum(bounds[row], lines[row].bound(self.vocabulary, length), out=bounds[row])
        return _like(source, bounds) + self.neutral_score(source)[:, None]

    def word_gains(self, source: Sentences, budget: int) -> Tensor:
        lines = self._lines(source)
        return _like(source, np.stack([line.unplaced(self.vocabulary) for line in lines]))

    def _lines(self, source: Sentences) -> list[Model1Gains]:
        rows = np.ascontiguousarray(source.tokens.cpu().numpy())
        return [
            Model1Gains(self.table, row[:length], self.echo_discount)
            for row, length in zip(rows, source.lengths.tolist(), strict=True)
        ]


def _like(source: Sentences, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32)).to(source.tokens.device)
