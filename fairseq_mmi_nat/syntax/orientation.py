"""Two models of whether a binary node is inverted: rule frequencies and maximum entropy."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fairseq_mmi_nat.syntax.corpus import Sentence, tags_of
from fairseq_mmi_nat.syntax.trees import Node

_EDGE = "<edge>"
_BIAS = "bias"
_REGULARIZATION = 0.05
"""scikit-learn's C."""


class Tokens(NamedTuple):
    """Lower-cased words and their tags. One more of each ends them, so -1 is an edge too."""

    words: list[str]
    tags: list[str]

    @classmethod
    def of(cls, sentence: Sentence) -> "Tokens":
        tags = tags_of(sentence.tree) if sentence.tree else []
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
        import numpy as np
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.linear_model import LogisticRegression

        # One featureless example of each class keeps a corpus without inversions learnable.
        labels = [False, True]

        def rows() -> Iterator[list[str]]:
            yield from ([_BIAS], [_BIAS])
            for instance in instances:
                labels.append(instance.inverted)
                yield features(instance.node, instance.tokens)

        vectorizer = CountVectorizer(analyzer=iter, min_df=2, dtype=np.float64)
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
    """Stored weights are keyed by these names: changing them needs a new model format version."""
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
    """The rule, then what stands in for it if it was never seen."""
    left, right = node.children
    children = f"{left.label} {right.label}"
    return f"{node.label} {children}", children, node.label
