"""Cube growing (Huang and Chiang 2007): a cell yields its next item only when asked for it."""

import heapq

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.search.chain.lattice import (
    Columns,
    Settings,
    empty_counter,
    extend,
    is_blocked,
    mix,
    root_item,
    trace,
)
from fairseq_mmi_nat.search.lm.automaton import Automaton


@compiled(nogil=True)
def cube_growing(
    lattice: Columns, settings: Settings, lm: Automaton, order: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """The best paths [R, T]. `order` [T, K] has each position's choices, likeliest first.

    No choice of rank k or later at position t adds more than `bounds[t, k]` to a score.
    The paper's recursion, LazyJthBest, is a loop here: `position` is the cell being asked.
    """
    length = len(order)
    items = [root_item(lm)]
    # The rows of a position's cube are the items that the cell before it has yielded so far.
    rows = [[0 for _ in range(position == 0)] for position in range(length + 1)]
    has_all_rows = np.arange(length + 1) == 0
    rows_fired = np.zeros(length, np.int64)
    wants_row = np.ones(length, np.bool_)
    candidates = [[(0.0, 0, 0) for _ in range(0)] for _ in range(length)]  # bound, parent, rank
    buffers = [items[:0] for _ in range(length)]
    pops, distinct = np.zeros(length, np.int64), np.zeros(length, np.int64)
    copies = empty_counter()  # of the items yielded with each key and position

    position = length - 1
    while position < length or (len(rows[length]) < settings.nbest and not has_all_rows[length]):
        position = min(position, length - 1)
        waiting, buffer = candidates[position], buffers[position]
        if wants_row[position]:
            if rows_fired[position] < len(rows[position]):
                parent = rows[position][rows_fired[position]]
                _enqueue(waiting, bounds, position, items[parent].cost, parent, 0)
                rows_fired[position] += 1
            elif not has_all_rows[position]:
                position -= 1
                continue
            wants_row[position] = False

        if buffer and (not waiting or buffer[0].cost <= waiting[0][0]):
            # No candidate can beat this item any more, so it is the cell's next.
            item = heapq.heappop(buffer)
            key = mix(item.key, position << 40)
            yielded = copies.get(key, 0)
            if yielded < settings.nbest:
                copies[key] = yielded + 1
                position += 1
                rows[position].append(len(items))
                items.append(item)
        elif waiting:
            _, parent, rank = heapq.heappop(waiting)
            choice = order[position, rank]
            item = extend(lattice, settings, lm, items, parent, position, rank, choice)
            heapq.heappush(buffer, item)
            wants_row[position] = rank == 0
            _enqueue(waiting, bounds, position, items[parent].cost, parent, rank + 1)
            if not is_blocked(item, items[parent]):
                pops[position] += 1
                distinct[position] += _add_if_new(copies, mix(item.key, position << 40))
            if distinct[position] >= settings.beam and pops[position] >= settings.nbest:
                waiting.clear()
                wants_row[position] = False
        else:
            position += 1
            has_all_rows[position] = True
    return trace(items, np.array(rows[length]), length)[:, ::-1].copy()


@compiled(forceinline=True)
def _add_if_new(copies: dict[int, int], key: int) -> bool:
    if key in copies:
        return False
    copies[key] = 0
    return True


@compiled(forceinline=True)
def _enqueue(
    waiting: list, bounds: np.ndarray, position: int, cost: float, parent: int, rank: int
) -> None:
    """Make a parent's choice of this rank a candidate, if there is one, at its least cost."""
    if rank < bounds.shape[1] and bounds[position, rank] > -np.inf:
        heapq.heappush(waiting, (cost - bounds[position, rank], parent, rank))
