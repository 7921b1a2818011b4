"""Constituency trees over word positions, and their heads.

Nothing in this package recurses over a tree: binarizing a flat node makes it as deep as it is wide.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")

VIRTUAL = "@"
"""Starts the label of a node that binarization has added."""

PUNCTUATION = frozenset({".", ",", ":", "``", "''", "-LRB-", "-RRB-", "PU"})

_VERB = "VB VBD VBG VBN VBP VBZ AUX AUXG"
_NOUN = "NN NNS NNP NNPS NX NML POS"
# After Collins's rules: label -> (ties go to the right, classes of head child from the best down).
_HEAD_RULES = {
    "ADJP": (False, ["JJ JJR JJS", "VBN VBG", "ADJP", _NOUN]),
    "ADVP": (True, ["RB RBR RBS", "ADVP"]),
    "NML": (True, [_NOUN]),
    "NP": (True, [_NOUN, "PRP", "NP", "CD", "JJ JJR JJS ADJP QP"]),
    "NX": (True, [_NOUN]),
    "PP": (False, ["IN TO", "VBG VBN", "PP"]),
    "QP": (True, ["CD", _NOUN]),
    "S": (False, ["VP", "S", "SBAR", "ADJP", "NP"]),
    "SBAR": (False, ["WHNP WHPP WHADVP WHADJP", "IN", "S SQ SINV SBAR"]),
    "SBARQ": (False, ["SQ", "S SINV SBARQ"]),
    "SINV": (False, [f"MD {_VERB}", "VP", "S SINV"]),
    "SQ": (False, [f"MD {_VERB}", "VP", "SQ"]),
    "VP": (False, [f"TO MD {_VERB}", "VP", "ADJP"]),
    "WHADVP": (False, ["WRB"]),
    "WHNP": (False, ["WDT WP WP$", "WHADJP WHPP WHNP"]),
}
_HEAD_RANKS = {
    label: {child: rank for rank, group in enumerate(groups) for child in group.split()}
    for label, (_, groups) in _HEAD_RULES.items()
}


@dataclass(eq=False, slots=True)
class Node:
    """A phrase over the words start to end - 1, or, without children, the tag of one word."""

    label: str
    start: int
    end: int
    head: int
    """The position of the head word."""
    children: tuple["Node", ...] = ()


def tag_node(tag: str, position: int) -> Node:
    return Node(tag, position, position + 1, position)


def phrase_node(label: str, children: Sequence[Node]) -> Node:
    head = children[head_child(label, children)].head
    return Node(label, children[0].start, children[-1].end, head, tuple(children))


def virtual_label(label: str) -> str:
    return VIRTUAL + label.removeprefix(VIRTUAL)


def head_child(label: str, children: Sequence[Node]) -> int:
    """Return the index of the head. A label without a rule takes its first non-punctuation."""
    if len(children) == 1:
        return 0
    label = label.removeprefix(VIRTUAL)
    ranks = _HEAD_RANKS.get(label, {})
    rightwards = label in _HEAD_RULES and _HEAD_RULES[label][0]

    def preference(index: int) -> tuple[int, bool, int]:
        child = children[index].label
        # "NP , NP" and "NP and NP" are headed by their first phrase, unlike a run of nouns.
        tie = -index if rightwards and child != label else index
        return ranks.get(child, len(ranks)), child in PUNCTUATION, tie

    return min(range(len(children)), key=preference)


def post_order(root: T, children: Callable[[T], Iterable[T]]) -> list[T]:
    """List any tree's nodes from left to right, each after its children."""
    visited, stack = [], [root]
    while stack:
        visited.append(stack.pop())
        stack.extend(children(visited[-1]))
    return visited[::-1]


def bottom_up(tree: Node) -> list[Node]:
    return post_order(tree, lambda node: node.children)
