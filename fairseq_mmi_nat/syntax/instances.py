"""Training instances: is a binary node in order or inverted in the target? (Li et al. 2007)"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fairseq_mmi_nat.syntax.corpus import Pair
from fairseq_mmi_nat.syntax.trees import Node, bottom_up


class Point(NamedTuple):
    """An alignment point as one source phrase sees it."""

    target: int
    probability: float


class LinkModel:
    """How probable a link is: p(target word | source word) * p(source word | target word)."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        self._both = Counter(
            (pair.source.words[source], pair.target[target])
            for pair in pairs
            for source, target in pair.links
        )
        self._source: Counter[str] = Counter()
        self._target: Counter[str] = Counter()
        for (source, target), count in self._both.items():
            self._source[source] += count
            self._target[target] += count

    def probability(self, source: str, target: str) -> float:
        return self._both[source, target] ** 2 / (self._source[source] * self._target[target])


def orientations(tree: Node, pair: Pair, links: LinkModel) -> Iterator[tuple[Node, bool]]:
    """Yield each binary node that the alignment decides, and whether it is inverted."""
    points: list[list[Point]] = [[] for _ in pair.source.words]
    for source, target in pair.links:
        probability = links.probability(pair.source.words[source], pair.target[target])
        points[source].append(Point(target, probability))
    for node in bottom_up(tree):
        if len(node.children) == 2:
            left, right = (
                [point for word in points[child.start : child.end] for point in word]
                for child in node.children
            )
            inverted = is_inverted(left, right)
            if inverted is not None:
                yield node, inverted


def is_inverted(left: Sequence[Point], right: Sequence[Point]) -> bool | None:
    """Compare two target spans, dropping the least probable points that make them overlap.

    Gives up, with None, rather than drop more than half of either phrase's points.
    """
    if not left or not right:
        return None
    sides = sorted(left), sorted(right)
    fewest = (len(left) + 1) // 2, (len(right) + 1) // 2
    while True:
        if sides[0][-1].target < sides[1][0].target:
            return False
        if sides[1][-1].target < sides[0][0].target:
            return True
        droppable = [
            (sides[side][end].probability, side, end)
            for side in (0, 1)
            if len(sides[side]) > fewest[side]
            for end in _overlapping_ends(sides[side], sides[1 - side])
        ]
        if not droppable:
            return None
        _, side, end = min(droppable)
        del sides[side][end]


def _overlapping_ends(own: list[Point], other: list[Point]) -> Iterator[int]:
    """Yield the ends of a span (0, -1) whose retreat could take it clear of the other span."""
    if own[-1].target > other[-1].target or own[0].target >= other[0].target:
        yield 0
    if own[0].target < other[0].target or own[-1].target <= other[-1].target:
        yield -1
