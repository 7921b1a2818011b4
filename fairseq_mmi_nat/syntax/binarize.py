"""Left, right, head and learned binarization of one tree (Wang, Knight and Marcu 2007)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
