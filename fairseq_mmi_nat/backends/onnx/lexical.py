"""The lexical backward model's gains (PMI) for one source, from its table of ratios."""

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.search.model1.table import Model1Gains

_FACTORS = 8  # multiplied before a log is taken; more could overflow


class LexicalGains:
    """The gains of reply tokens for one source, by the lexical backward model.

    It has the methods of `Model1Gains`. `models/lexical.py` defines R and the prior a.
    """

    def __init__(self, ratios: np.ndarray, neutral: float, tension: float) -> None:
        """`ratios` [V, S] is R of each source token, given each token of a reply."""
        self.ratios, self._neutral, self.tension = ratios, neutral, tension

    def neutral(self) -> float:
        return self._neutral

    def placed(self, tokens: np.ndarray, positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        gains = np.empty(len(tokens))
        for length in np.unique(lengths).tolist():
            rows = lengths == length
            gains[rows] = _gains(
                self.ratios, tokens[rows], self._prior(length), positions[rows], 0.0
            )
        return gains

    def bound(self, tokens: np.ndarray, length: int) -> np.ndarray:
        """log(1 + a (R - 1)) is at most its value at the largest a, with R raised to 1."""
        largest = self._prior(length).max(0, keepdims=True)
        return _gains(self.ratios, tokens, largest, np.zeros_like(tokens), 1.0)

    def unplaced(self, tokens: np.ndarray) -> np.ndarray:
        size = self.ratios.shape[1]
        flat = np.full((1, size), 1 / max(size, 2))
        return _gains(self.ratios, tokens, flat, np.zeros_like(tokens), 0.0)

    def _prior(self, length: int) -> np.ndarray:
        """[T, S] a(j, t)."""
        t, j = (np.arange(1, n + 1) / n for n in (length, self.ratios.shape[1]))
        distances = np.abs(t[:, None] - j)
        weights = np.exp(-self.tension * (distances - distances.min(0)))
        return weights / weights.sum(0)


Gains = Model1Gains | LexicalGains


@compiled(nogil=True)
def _gains(
    ratios: np.ndarray, tokens: np.ndarray, priors: np.ndarray, rows: np.ndarray, least: float
) -> np.ndarray:
    """For each token with its row of `priors`, the sum over j of log(a max(R, least) + 1 - a)."""
    gains, size = np.zeros(len(tokens)), ratios.shape[1]
    for index in range(len(tokens)):
        for start in range(0, size, _FACTORS):
            product = 1.0
            for j in range(start, min(start + _FACTORS, size)):
                share = priors[rows[index], j]
                product *= share * max(ratios[tokens[index], j], least) + (1 - share)
            gains[index] += np.log(product)
    return gains
