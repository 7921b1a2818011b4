"""Cube pruning (Chiang 2007), cube growing (Huang and Chiang 2007), and two-pass search.

There is one cell for each position. Two-pass search (Venugopal, Zollmann and Vogel 2007) finds one
sentence greedily, and then prunes cubes from right to left. An item of that second pass is a
suffix, completed by the first pass's prefix and scored as that whole sentence.
"""

import heapq

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.chain import lattice
from fairseq_mmi_nat.search.chain.lattice import BLOCK_PENALTY, Chain, Item, extend, mix
from fairseq_mmi_nat.search.lm.automaton import advance


@compiled(nogil=True)
def cube_pruning(chain: Chain, order: np.ndarray) -> np.ndarray:
    """The best paths [R, T]. `order` [T, K] has each position's choices, likeliest first."""
    items = [lattice.root_item(chain.lm)]
    start = len(items) - 1
    for position in range(len(order)):
        start = _fill_cell(chain, items, start, position, order[position], None)
    ends = np.arange(start, min(len(items), start + chain.settings.nbest))
    return lattice.trace(items, ends, len(order))[:, ::-1].copy()


@compiled(nogil=True)
def _fill_cell(
    chain: Chain,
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
    settings = chain.settings
    rows, columns = len(items) - start, len(order)
    while chain.scores[position, order[columns - 1]] == -np.inf:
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
    copies = lattice.empty_counter()  # of the items with each key
    while len(copies) < settings.beam or len(popped) < settings.nbest:
        while corners:
            corner = corners.pop()
            if scored[corner]:
                continue
            scored[corner] = True
            row, rank = divmod(corner, columns)
            parent, choice = start + row, order[rank]
            if replaced_scores is None:
                item = extend(chain, items, parent, position, rank, choice)
            else:
                replaced = replaced_scores[row]
                item = _substitute(chain, items, parent, position, rank, choice, replaced)
            heapq.heappush(frontier, item)
            if lattice.is_blocked(item, items[parent]):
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


@compiled(nogil=True)
def two_pass(chain: Chain) -> np.ndarray:
    """The best paths [R, T], by two-pass search."""
    length, columns = chain.tokens.shape
    # First pass: one item per cell, and the alternatives to it in the order of their scores.
    items = [lattice.root_item(chain.lm)]
    alternatives = np.empty((length, columns), np.int64)
    for position in range(length):
        cell = items[:0]
        for choice in range(columns):
            item = extend(chain, items, position, position, choice, choice)
            heapq.heappush(cell, item)
        items.append(cell[0])
        for rank in range(columns):
            alternatives[position, rank] = heapq.heappop(cell).choice

    # Second pass: back from the finished sentence, which is the item of the empty suffix.
    start = length
    for position in range(length - 1, -1, -1):
        order = alternatives[position]
        replaced = np.empty(len(items) - start)
        for row in range(len(replaced)):
            parent = start + row
            replaced[row] = _local_score(chain, items, parent, position, order[0])
        start = _fill_cell(chain, items, start, position, order, replaced)
    ends = np.arange(start, min(len(items), start + chain.settings.nbest))
    return lattice.trace(items, ends, length)


@compiled(nogil=True, forceinline=True)
def _substitute(
    chain: Chain,
    items: list[Item],
    parent: int,
    position: int,
    rank: int,
    choice: int,
    replaced_score: float,
) -> Item:
    """The item that puts `choice` before the suffix `items[parent]`.

    `replaced_score` is the local score there of the first pass's choice.
    """
    settings = chain.settings
    suffix = items[parent]
    change = _local_score(chain, items, parent, position, choice) - replaced_score
    token = chain.tokens[position, choice]
    paid = suffix.paid
    if settings.once and settings.lm_weight == 0:
        paid += mix(0, token)
    # Seen from the left, a suffix's state is its first tokens.
    key, item = mix(paid, token), suffix
    for later in range(position + 1, min(position + settings.history, len(chain.tokens))):
        key, item = mix(key, chain.tokens[later, item.choice]), items[item.parent]
    return Item(suffix.cost - change, parent, rank, choice, 0, paid, key)


@compiled(nogil=True, forceinline=True)
def _local_score(chain: Chain, items: list[Item], parent: int, position: int, choice: int) -> float:
    """All the terms of a sentence's score that depend on the choice at one position.

    The first pass's items stand first in `items`: item t is its prefix of t tokens.
    """
    tokens, scores, gains, lm, settings = chain
    length, token = len(tokens), tokens[position, choice]
    score = scores[position, choice]
    if settings.lm_weight > 0:
        logprob, state = advance(lm, items[position].state, token)
        item = items[parent]
        for later in range(position + 1, min(position + settings.history, length) + 1):
            step, state = advance(lm, state, tokens[later, item.choice] if later < length else EOS)
            logprob, item = logprob + step, items[item.parent]
        score += settings.lm_weight * logprob
    if settings.block:
        if position and tokens[position - 1, items[position].choice] == token:
            score -= BLOCK_PENALTY
        if position + 1 < length and tokens[position + 1, items[parent].choice] == token:
            score -= BLOCK_PENALTY
    if settings.once:
        score -= _unpaid_gain(tokens, gains, items, parent, position, choice)
    return score


@compiled(nogil=True, forceinline=True)
def _unpaid_gain(
    tokens: np.ndarray,
    gains: np.ndarray,
    items: list[Item],
    parent: int,
    position: int,
    choice: int,
) -> float:
    """The gain that a sentence loses if the chosen token also stands elsewhere in it."""
    token = tokens[position, choice]
    for earlier in range(position):
        if tokens[earlier, items[earlier + 1].choice] == token:
            return gains[position, choice]
    item = items[parent]
    for later in range(position + 1, len(tokens)):
        if tokens[later, item.choice] == token:
            return gains[later, item.choice]
        item = items[item.parent]
    return 0.0


@compiled(nogil=True)
def cube_growing(chain: Chain, order: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Like `cube_pruning`, but a cell yields its next item only when it is asked for it.

    No choice of rank k or later at position t adds more than `bounds[t, k]` to a score.
    The paper's recursion, LazyJthBest, is a loop here: `position` is the cell being asked.
    """
    settings = chain.settings
    length = len(order)
    items = [lattice.root_item(chain.lm)]
    # The rows of a position's cube are the items that the cell before it has yielded so far.
    rows = [[0 for _ in range(position == 0)] for position in range(length + 1)]
    has_all_rows = np.arange(length + 1) == 0
    rows_fired = np.zeros(length, np.int64)
    wants_row = np.ones(length, np.bool_)
    candidates = [[(0.0, 0, 0) for _ in range(0)] for _ in range(length)]  # bound, parent, rank
    buffers = [items[:0] for _ in range(length)]
    pops, distinct = np.zeros(length, np.int64), np.zeros(length, np.int64)
    copies = lattice.empty_counter()  # of the items yielded with each key and position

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
            item = extend(chain, items, parent, position, rank, choice)
            heapq.heappush(buffer, item)
            wants_row[position] = rank == 0
            _enqueue(waiting, bounds, position, items[parent].cost, parent, rank + 1)
            if not lattice.is_blocked(item, items[parent]):
                pops[position] += 1
                distinct[position] += _add_if_new(copies, mix(item.key, position << 40))
            if distinct[position] >= settings.beam and pops[position] >= settings.nbest:
                waiting.clear()
                wants_row[position] = False
        else:
            position += 1
            has_all_rows[position] = True
    return lattice.trace(items, np.array(rows[length]), length)[:, ::-1].copy()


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
