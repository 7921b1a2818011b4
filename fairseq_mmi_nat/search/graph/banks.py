"""The best extensions that a step of the beam search has found so far.

Under constraints, hypotheses compete only within a bank (Post and Vilar 2018; Hu et al. 2019). A
bank holds those with the same need, which is the number of tokens still required. The papers share
one beam among the banks. Here each has a whole beam, as in grid beam search (Hokamp and Liu 2017).

A bank is a binary heap of PREFIX records from index 1 on, with the worst on top. Index 0 holds
the record that is being put in.
"""

from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import inlined
from fairseq_mmi_nat.search.graph.lattice import PREFIX


class Banks(NamedTuple):
    heaps: np.ndarray  # PREFIX [N, 1 + size]
    counts: np.ndarray  # [N]
    floors: np.ndarray  # [N] the least total that can still enter each
    margin: float  # by which an extension may trail the best of its bank

    @classmethod
    def empty(cls, count: int, size: int, margin: float) -> "Banks":
        heaps = np.zeros((count, 1 + size), PREFIX)
        return cls(heaps, np.zeros(count, np.int64), np.empty(count), margin)


@inlined()
def _is_worse(one: np.record, other: np.record) -> bool:
    """A tie goes to the earlier parent, and then to the earlier choice."""
    if one.total != other.total:
        return one.total < other.total
    return one.parent > other.parent if one.parent != other.parent else one.choice > other.choice


@inlined()
def settle(heap: np.ndarray, count: int, place: int) -> None:
    """Put `heap[0]` into the free `place` of a heap of `count`, or as far up or down as it must."""
    while place > 1 and _is_worse(heap[0], heap[place // 2]):
        heap[place], place = heap[place // 2], place // 2
    while 2 * place <= count:
        child = 2 * place
        if child < count and _is_worse(heap[child + 1], heap[child]):
            child += 1
        if _is_worse(heap[0], heap[child]):
            break
        heap[place], place = heap[child], child
    heap[place] = heap[0]


@inlined()
def deposit(banks: Banks, need: int) -> None:
    """Add the record at a bank's index 0. A full bank drops its worst."""
    heap = banks.heaps[need]
    size, place = len(heap) - 1, 1
    if banks.counts[need] < size:
        place = banks.counts[need] = banks.counts[need] + 1
    elif _is_worse(heap[0], heap[1]):
        return
    settle(heap, banks.counts[need], place)
    worst = heap[1].total if banks.counts[need] == size else -np.inf
    banks.floors[need] = max(banks.floors[need], worst, heap[0].total - banks.margin)
