"""Whether a binary node is in order or inverted in the target (Li et al. 2007).

The training instances come from word alignments. Two models learn from them: rule frequencies
and maximum entropy.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_mmi_nat.syntax.corpus import Pair, Sentence
from fairseq_mmi_nat.syntax.trees import Node, bottom_up

_EDGE = "<edge>"
_BIAS = "bias"
_REGULARIZATION = 0.05
"""scikit-learn's C."""


class Point(NamedTuple):
    """An alignment point as one source phrase sees it."""

    target: int
    probability: float


LinkProbabilities = dict[tuple[str, str], float]
"""For each two linked words, p(target word | source word) * p(source word | target word)."""


def link_probabilities(pairs: Iterable[Pair]) -> LinkProbabilities:
    links = Counter((pair.source.words[s], pair.target[t]) for pair in pairs for s, t in pair.links)
    sources = Counter(source for source, _ in links.elements())
    targets = Counter(target for _, target in links.elements())
    return {(s, t): count**2 / (sources[s] * targets[t]) for (s, t), count in links.items()}


def orientations(tree: Node, pair: Pair, links: LinkProbabilities) -> Iterator[tuple[Node, bool]]:
    """Yield each binary node that the alignment decides, and whether it is inverted."""
    points: list[list[Point]] = [[] for _ in pair.source.words]
    for source, target in pair.links:
        probability = links[pair.source.words[source], pair.target[target]]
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


def _overlapping_ends(span: list[Point], other: list[Point]) -> Iterator[int]:
    """Yield the ends of a span (0, -1) whose retreat could take it clear of the other span."""
    if span[-1].target > other[-1].target or span[0].target >= other[0].target:
        yield 0
    if span[0].target < other[0].target or span[-1].target <= other[-1].target:
        yield -1


class Tokens(NamedTuple):
    """Lower-cased words and their tags. Each list ends in an edge mark, which serves as -1 too."""

    words: list[str]
    tags: list[str]

    @classmethod
    def of(cls, sentence: Sentence) -> "Tokens":
        nodes = bottom_up(sentence.tree) if sentence.tree else []
        tags = [node.label for node in nodes if not node.children]
        return cls([*(word.lower() for word in sentence.words), _EDGE], [*tags, _EDGE])


class Instance(NamedTuple):
    node: Node
    tokens: Tokens
    inverted: bool


@dataclass(frozen=True)
class RuleModel:
    """P(inverted | Z -> X Y) by maximum likelihood."""

    parameters: dict[str, float]
    """The log odds of inversion for each rule, and for each pair of children and each parent."""

    @classmethod
    def fit(cls, instances: Iterable[Instance]) -> "RuleModel":
        counts = Counter(
            (key, instance.inverted) for instance in instances for key in _rule_keys(instance.node)
        )
        # Half a count stands in for none, so that every order keeps a finite log-probability.
        return cls(
            {
                key: math.log((counts[key, True] or 0.5) / (counts[key, False] or 0.5))
                for key, _ in counts
            }
        )

    def log_odds(self, node: Node, tokens: Tokens) -> float:
        known = (self.parameters[key] for key in _rule_keys(node) if key in self.parameters)
        return next(known, 0.0)


@dataclass(frozen=True)
class MaxEntModel:
    """Logistic regression over the words, tags and shapes of the two children."""

    parameters: dict[str, float]
    """The weight of each feature."""

    @classmethod
    def fit(cls, instances: Iterable[Instance]) -> "MaxEntModel":
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression

        # One featureless example of each class keeps a corpus without inversions learnable.
        labels = [False, True]

        def rows() -> Iterator[list[str]]:
            yield from ([_BIAS], [_BIAS])
            for instance in instances:
                labels.append(instance.inverted)
                yield features(instance.node, instance.tokens)

        vectorizer = CountVectorizer(analyzer=iter, min_df=2, dtype=float)
        matrix = vectorizer.fit_transform(rows())
        classifier = LogisticRegression(
            C=_REGULARIZATION, solver="liblinear", dual=True, fit_intercept=False, random_state=0
        )
        weights = classifier.fit(matrix, labels).coef_[0].round(4).tolist()
        return cls(dict(zip(vectorizer.get_feature_names_out(), weights, strict=True)))

    def log_odds(self, node: Node, tokens: Tokens) -> float:
        return sum(self.parameters.get(name, 0.0) for name in features(node, tokens))


OrientationModel = RuleModel | MaxEntModel
ORIENTATION_MODELS: dict[str, type[OrientationModel]] = {"rules": RuleModel, "maxent": MaxEntModel}


def features(node: Node, tokens: Tokens) -> list[str]:
    """Name a node's features. Stored weights use these names, so a change needs a new format."""
    left, right = node.children
    words, tags = tokens
    rule = f"{node.label} {left.label} {right.label}"
    places = {
        "before": node.start - 1,
        "left-first": left.start,
        "left-head": left.head,
        "left-last": left.end - 1,
        "right-first": right.start,
        "right-head": right.head,
        "right-last": right.end - 1,
        "after": node.end,
    }
    names = [
        _BIAS,
        f"rule {rule}",
        f"left {node.label} {left.label}",
        f"right {node.label} {right.label}",
        f"heads {words[left.head]} {words[right.head]}",
        f"head-tags {node.label} {tags[left.head]} {tags[right.head]}",
        f"head-word-tag {words[left.head]} {tags[right.head]}",
        f"head-tag-word {tags[left.head]} {words[right.head]}",
        f"firsts {words[left.start]} {words[right.start]}",
        f"opening {words[node.start - 1]} {words[node.start]}",
        f"seam {words[left.end - 1]} {words[right.start]}",
        f"lengths {rule} {min(left.end - left.start, 4)} {min(right.end - right.start, 4)}",
    ]
    for side, child in (("left", left), ("right", right)):
        names.append(f"{side}-rule {rule} {' '.join(below.label for below in child.children)}")
        inside = dict.fromkeys(words[child.start : child.end])
        names += (f"{side}-holds {child.label} {word}" for word in inside)
    for place, position in places.items():
        names += (
            f"{place}-word {words[position]}",
            f"{place}-word {words[position]} {rule}",
            f"{place}-tag {tags[position]} {rule}",
        )
    return names


def _rule_keys(node: Node) -> tuple[str, ...]:
    """Return the node's rule, then the vaguer keys that an unseen rule backs off to."""
    left, right = node.children
    children = f"{left.label} {right.label}"
    return f"{node.label} {children}", children, node.label
