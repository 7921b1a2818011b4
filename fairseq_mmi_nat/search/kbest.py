"""Lazy k-best enumeration of independent choices."""

import heapq
from collections.abc import Iterator, Sequence


def best_combinations(scores: Sequence[Sequence[float]]) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Yield (sum, one index per list) from the highest sum down. Each list must descend.

    Equal sums come in the order of their indexes. An empty list leaves no combination.
    """
    if any(len(row) == 0 for row in scores):
        return

    def entry(indexes: tuple[int, ...], last_raised: int) -> tuple[float, tuple[int, ...], int]:
        total = sum(float(row[index]) for row, index in zip(scores, indexes, strict=True))
        return -total, indexes, last_raised

    heap = [entry((0,) * len(scores), 0)]
    while heap:
        cost, indexes, last_raised = heapq.heappop(heap)
        yield -cost, indexes
        # Indexes are raised from left to right only, so each combination is reached once.
        for position in range(last_raised, len(scores)):
            if indexes[position] + 1 < len(scores[position]):
                raised = (*indexes[:position], indexes[position] + 1, *indexes[position + 1 :])
                heapq.heappush(heap, entry(raised, position))
