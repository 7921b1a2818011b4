"""Cube pruning (Chiang 2007; Huang and Chiang 2007), with one cell per position."""

import heapq

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.search.chain.lattice import (
    Columns,
    Item,
    Settings,
    extend,
    is_blocked,
    root_item,
    trace,
)
from fairseq_mmi_nat.search.chain.substitution import substitute
from fairseq_mmi_nat.search.lm.automaton import Automaton


@compiled(nogil=True)
def cube_pruning(
    lattice: Columns, settings: Settings, lm: Automaton, order: np.ndarray
) -> np.ndarray:
    """The best paths [R, T]. `order` [T, K] has each position's choices, likeliest first."""
    items = [root_item(lm)]
    start = len(items) - 1
    for position in range(len(order)):
        start = fill_cell(lattice, settings, lm, items, start, position, order[position], None)
    ends = np.arange(start, min(len(items), start + settings.nbest))
    return trace(items, ends, len(order))[:, ::-1].copy()


@compiled(nogil=True)
def fill_cell(
    lattice: Columns,
    settings: Settings,
    lm: Automaton,
    items: list[Item],
    start: int,
    position: int,
    order: np.ndarray,
    replaced_scores: np.ndarray | None,
) -> int:
    """Append the cell that follows `items[start:]`, best item first, and return where it starts.

    The cube's rows are those items, and its columns the choices in `order`. Items grow rightwards,
    or leftwards if the second pass gives its `replaced_scores`, one per row.
    """
    rows, columns = len(items) - start, len(order)
    while lattice.scores[position, order[columns - 1]] == -np.inf:
        columns -= 1
    # The language model bends the cube, so a good item may lie behind a bad one. So the frontier
    # starts not as one corner, but as every place that could be among the best `reach` items if
    # the cube were monotone.
    reach = settings.beam * (2 if settings.history and replaced_scores is None else 1)
    corners = [
        row * columns + rank
        for row in range(min(rows, reach))
        for rank in range(min(columns, reach // (row + 1)))
    ]
    scored = np.zeros(rows * columns, np.bool_)
    frontier, popped = items[:0], items[:0]
    copies = {0: 0}
    copies.clear()
    while len(copies) < settings.beam or len(popped) < settings.nbest:
        while corners:
            corner = corners.pop()
            if scored[corner]:
                continue
            scored[corner] = True
            row, rank = divmod(corner, columns)
            parent, choice = start + row, order[rank]
            if replaced_scores is None:
                item = extend(lattice, settings, lm, items, parent, position, rank, choice)
            else:
                replaced = replaced_scores[row]
                item = substitute(
                    lattice, settings, lm, items, parent, position, rank, choice, replaced
                )
            heapq.heappush(frontier, item)
            if is_blocked(item, items[parent]):
                _add_neighbours(corners, row, rank, rows, columns)
        if not frontier:
            break
        item = heapq.heappop(frontier)
        heapq.heappush(popped, item)
        copies[item.key] = 0
        _add_neighbours(corners, item.parent - start, item.rank, rows, columns)

    # Of the items that recombine, only the best `nbest` can be part of the result.
    while popped:
        item = heapq.heappop(popped)
        if copies[item.key] < settings.nbest:
            copies[item.key] += 1
            items.append(item)
    return start + rows


@compiled(inline="always")
def _add_neighbours(corners: list[int], row: int, column: int, rows: int, columns: int) -> None:
    if row + 1 < rows:
        corners.append((row + 1) * columns + column)
    if column + 1 < columns:
        corners.append(row * columns + column + 1)
