"""Parallel binarization: all left and right binarizations of a tree in one packed forest."""

from collections.abc import Callable
from dataclasses import dataclass

from fairseq_mmi_nat.syntax.trees import Node, bottom_up, virtual_label


@dataclass(eq=False, slots=True)
class Additive:
    """An OR node: the children first to last - 1 of `origin`, with every way to divide them."""

    label: str
    start: int
    end: int
    origin: Node
    first: int
    last: int
    options: tuple[tuple["Additive", ...], ...]
    """Each way to divide them (the paper's multiplicative nodes). A word's tag has none."""


Forest = list[Additive]
"""Each node comes after those below it, so the root is last."""

Factorizable = Callable[[int, int], bool]
"""Whether the words start to end - 1 may form a phrase."""


def parallel_binarize(tree: Node, factorizable: Factorizable) -> Forest:
    """Pack the binarizations; a node with r children gives at most r(r - 1) / 2 additive nodes.

    Children are grouped only if a run of two or more among them is `factorizable`, and a phrase
    that can go neither left nor right stays flat.
    """
    forest: Forest = []
    packed: dict[Node, Additive] = {}
    for node in bottom_up(tree):
        children = [packed.pop(child) for child in node.children]
        forest += _pack(node, children, factorizable)
        packed[node] = forest[-1]
    return forest


def _pack(node: Node, children: list[Additive], factorizable: Factorizable) -> Forest:
    """Return a node for each run of children that may be grouped, and last the phrase's own."""
    width = len(children)
    runs: dict[tuple[int, int], Additive] = {}

    def divide(first: int, last: int) -> tuple[tuple[Additive, ...], ...]:
        options: list[tuple[Additive, ...]] = []
        if left := runs.get((first, last - 1)):
            options.append((left, children[last - 1]))
        if right := runs.get((first + 1, last)):
            options.append((children[first], right))
        return tuple(options) or (tuple(children[first:last]),)

    label = virtual_label(node.label)
    for size in range(2, width):
        for first in range(width - size + 1):
            last = first + size
            start, end = children[first].start, children[last - 1].end
            holds_run = (first, last - 1) in runs or (first + 1, last) in runs
            if holds_run or factorizable(start, end):
                options = divide(first, last)
                runs[first, last] = Additive(label, start, end, node, first, last, options)
    options = divide(0, width) if children else ()
    return [*runs.values(), Additive(node.label, node.start, node.end, node, 0, width, options)]
