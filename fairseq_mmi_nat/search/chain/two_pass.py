"""Two-pass search (Venugopal, Zollmann and Vogel 2007)."""

import heapq

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.search.chain.cube_pruning import fill_cell
from fairseq_mmi_nat.search.chain.lattice import Columns, Settings, extend, root_item, trace
from fairseq_mmi_nat.search.chain.substitution import local_score
from fairseq_mmi_nat.search.lm.automaton import Automaton


@compiled(nogil=True)
def two_pass(lattice: Columns, settings: Settings, lm: Automaton) -> np.ndarray:
    """The best paths [R, T]."""
    length, columns = lattice.tokens.shape
    # First pass: one item per cell, and the alternatives to it in the order of their scores.
    items = [root_item(lm)]
    alternatives = np.empty((length, columns), np.int64)
    for position in range(length):
        cell = items[:0]
        for choice in range(columns):
            item = extend(lattice, settings, lm, items, position, position, choice, choice)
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
            replaced[row] = local_score(lattice, settings, lm, items, parent, position, order[0])
        start = fill_cell(lattice, settings, lm, items, start, position, order, replaced)
    return trace(items, np.arange(start, min(len(items), start + settings.nbest)), length)
