"""Long arrays of n-grams, one a row: going through them in blocks, and finding rows."""

from collections.abc import Iterator

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled

BLOCK_ROWS = 2**16


def blocks(length: int, most: int | None = None) -> Iterator[slice]:
    """Cut `length` rows into slices, which keeps NumPy's temporary arrays small."""
    step = most or BLOCK_ROWS
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def find_rows(table: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each wanted row stands in a table of sorted rows, or -1. Fastest if they ascend."""
    found = np.empty(len(wanted), np.int64)
    table = np.ascontiguousarray(table, np.int32)  # one layout, so that numba compiles once
    for rows in blocks(len(wanted)):
        _gallop(table, np.ascontiguousarray(wanted[rows], np.int32), found[rows])
    return found


@compiled(inline="always")
def _compare(table: np.ndarray, row: int, wanted: np.ndarray, index: int) -> int:
    for column in range(table.shape[1]):
        if table[row, column] != wanted[index, column]:
            return -1 if table[row, column] < wanted[index, column] else 1
    return 0


@compiled()
def _gallop(table: np.ndarray, wanted: np.ndarray, found: np.ndarray) -> None:
    low = 0
    for index in range(len(wanted)):
        if low and _compare(table, low - 1, wanted, index) >= 0:
            low = 0
        high, step = low, 1
        while high < len(table) and _compare(table, high, wanted, index) < 0:
            low, high, step = high + 1, min(high + step, len(table)), 2 * step
        while low < high:
            middle = (low + high) // 2
            if _compare(table, middle, wanted, index) < 0:
                low = middle + 1
            else:
                high = middle
        listed = low < len(table) and _compare(table, low, wanted, index) == 0
        found[index] = low if listed else -1
