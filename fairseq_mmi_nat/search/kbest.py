"""Lazy k-best enumeration of independent choices."""

import heapq
import math
from collections.abc import Iterator, Sequence


def best_combinations(scores: Sequence[Sequence[float]]) -> Iterator[tuple[float, tuple[int, ...]]]:
    """Yield (sum, one index per list) from the highest sum down. Each list must descend.

    Equal sums come in the order of their indexes. An empty list leaves no combination.
    """
    if any(len(row) == 0 for row in scores):
        return

    # An entry is what a combination loses against the best, and (-position, index) for each index
    # that is not 0. So its size does not grow with the lists, and it sorts as all indexes would.
    heap: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]
    while heap:
        loss, raised = heapq.heappop(heap)
        indexes = [0] * len(scores)
        for place, index in raised:
            indexes[-place] = index
        total = sum(float(row[index]) for row, index in zip(scores, indexes, strict=True))
        yield total, tuple(indexes)
        # Indexes are raised from left to right only, so each combination is reached once.
        for position in range(-raised[-1][0] if raised else 0, len(scores)):
            row, index = scores[position], indexes[position]
            if index + 1 < len(row):
                step = float(row[index]) - float(row[index + 1]) if row[index] > -math.inf else 0.0
                earlier = raised[:-1] if index else raised
                heapq.heappush(heap, (loss + step, (*earlier, (-position, index + 1))))
