"""Binarizing a tree (Wang, Knight and Marcu 2007).

A `Binarizer` gives one binarization: left, right, by the head, or learned. To learn from,
`parallel_binarize` packs all left and right binarizations in one forest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairseq_mmi_nat.syntax.trees import Node, bottom_up, head_child, virtual_label

BINARIZATIONS = ("left", "right", "head", "em")

_BACKOFF_WEIGHT = 2.0


@dataclass(frozen=True)
class Binarizer:
    """Splits a wide node by setting one end child apart, again and again.

    Going left groups all children but the last; going right, all but the first.
    """

    method: str
    counts: dict[str, list[int]] = field(default_factory=dict)
    """For "em": how often the training trees went left and right in each context."""

    def binarize(self, tree: Node) -> Node:
        done: dict[Node, Node] = {}
        for node in bottom_up(tree):
            children = [done.pop(child) for child in node.children]
            grouped = self._group(node.label, children)
            done[node] = Node(node.label, node.start, node.end, node.head, grouped)
        return done[tree]

    def goes_left(self, label: str, children: Sequence[Node]) -> bool:
        if self.method in ("left", "right"):
            return self.method == "left"
        # Each context's counts are smoothed towards a vaguer context's, the vaguest towards "head".
        share = float(head_child(label, children) == 0)
        for context in _contexts(label, children) if self.counts else ():
            left, right = self.counts.get(context, (0, 0))
            share = (left + _BACKOFF_WEIGHT * share) / (left + right + _BACKOFF_WEIGHT)
        return share > 0.5

    def observe(self, label: str, children: Sequence[Node], went_left: bool) -> None:
        for context in _contexts(label, children):
            self.counts.setdefault(context, [0, 0])[not went_left] += 1

    def _group(self, label: str, children: list[Node]) -> tuple[Node, ...]:
        steps = []
        while len(children) > 2:
            left = self.goes_left(label, children)
            apart = children.pop(-1 if left else 0)
            steps.append((left, apart, children[head_child(label, children)].head))
        for left, apart, head in reversed(steps):
            start, end = children[0].start, children[-1].end
            inner = Node(virtual_label(label), start, end, head, tuple(children))
            children = [inner, apart] if left else [apart, inner]
        return tuple(children)


def _contexts(label: str, children: Sequence[Node]) -> list[str]:
    """Describe a run of children, from the vaguest description to the fullest."""
    labels = [child.label for child in children]
    return [label, f"{label} : {labels[0]} .. {labels[-1]}", f"{label} = {' '.join(labels)}"]


class Siblings(NamedTuple):
    """The children first to last - 1 of a node, grouped by binarization."""

    origin: Node
    first: int
    last: int


@dataclass(eq=False, slots=True)
class Additive:
    """An OR node: a phrase or a run of its children, with every way to divide them."""

    label: str
    start: int
    end: int
    options: tuple[tuple["Additive", ...], ...]
    """Each way to divide them (the paper's multiplicative nodes). A word's tag has none."""
    run: Siblings | None = None
    """Only a node that binarization adds has one."""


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
                run = Siblings(node, first, last)
                runs[first, last] = Additive(label, start, end, divide(first, last), run)
    options = divide(0, width) if children else ()
    return [*runs.values(), Additive(node.label, node.start, node.end, options)]
