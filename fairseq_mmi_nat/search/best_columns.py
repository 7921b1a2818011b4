"""Picking the few best of a network's scores at each position."""

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled

_BLOCK = 64


def best_columns(
    scores: np.ndarray, bias: np.ndarray, count: int, margins: np.ndarray | None = None
) -> np.ndarray:
    """[R, count] each row's best columns of `scores` [R, W] + `bias` [W], best first.

    Where too few are above -inf, and within the row's margin of its best, the rest are -1.
    """
    columns = np.empty((len(scores), count), np.int64)
    margins = np.full(len(scores), np.inf) if margins is None else margins
    fill_best(scores, bias, margins, np.empty(count, np.float32), columns)
    return columns


@compiled(allocates=False, nogil=True)
def fill_best(
    scores: np.ndarray, bias: np.ndarray, margins: np.ndarray, best: np.ndarray, columns: np.ndarray
) -> None:
    """`best_columns`, with room for a row's `best` [count] scores."""
    last = len(best) - 1
    for row in range(len(scores)):
        bar, margin = np.float32(-np.inf), np.float32(margins[row])
        for place in range(len(best)):
            best[place] = bar
        for start in range(0, len(bias) if margin >= 0 else 0, _BLOCK):
            added = bias[start : start + _BLOCK]
            block = scores[row, start : start + len(added)]
            # Most blocks hold nothing good enough, which vector instructions find out at once.
            above = False
            for offset in range(len(block)):
                above |= block[offset] + added[offset] > bar
            for offset in range(len(block) if above else 0):
                value, place = block[offset] + added[offset], last
                if value > bar:
                    while place and value > best[place - 1]:
                        best[place], columns[row, place] = best[place - 1], columns[row, place - 1]
                        place -= 1
                    best[place], columns[row, place] = value, start + offset
                    bar = max(best[last], best[0] - margin)
        for place in range(len(best)):
            if best[place] == -np.inf or best[place] < best[0] - margin:
                columns[row, place] = -1
