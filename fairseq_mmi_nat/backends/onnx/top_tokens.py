"""Choosing the best few of a network's scores."""

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled

_BLOCK = 64


@compiled(nogil=True)
def best_columns(scores: np.ndarray, bias: np.ndarray, count: int) -> np.ndarray:
    """[R, count] each row's best columns of `scores` [R, W] + `bias` [W], best first.

    Where too few are above -inf, the rest are -1.
    """
    rows, width = scores.shape
    columns, best = np.full((rows, count), -1), np.empty(count, np.float32)
    for row in range(rows):
        best[:] = -np.inf
        for start in range(0, width, _BLOCK):
            own, added = scores[row, start : start + _BLOCK], bias[start : start + _BLOCK]
            # Most blocks hold nothing good enough, which vector instructions find out at once.
            bar, above = best[count - 1], False
            for offset in range(len(own)):
                above |= own[offset] + added[offset] > bar
            for offset in range(len(own) if above else 0):
                value, place = own[offset] + added[offset], count - 1
                if value > best[place]:
                    while place and value > best[place - 1]:
                        best[place], columns[row, place] = best[place - 1], columns[row, place - 1]
                        place -= 1
                    best[place], columns[row, place] = value, start + offset
    return columns
