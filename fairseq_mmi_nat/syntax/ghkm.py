"""Minimal translation rules (Galley, Hopkins, Knight and Marcu 2004) from a tree or a forest."""

from collections.abc import Iterator
from itertools import accumulate, chain, islice, product
from typing import NamedTuple

from fairseq_mmi_nat.syntax.binarize import Additive, Forest
from fairseq_mmi_nat.syntax.corpus import Pair
from fairseq_mmi_nat.syntax.trees import VIRTUAL

MAX_RULES_PER_NODE = 200
"""The choices inside inadmissible siblings multiply, so only this many are kept."""

_Fragment = tuple[str | Additive, ...]
"""A piece of tree in bracket notation, with admissible nodes as its variables."""


class Rule(NamedTuple):
    """A tree-to-string rule, such as Rule("VP", "(VP x0:VB x1:NP )", ("x1", "'wo'", "x0"))."""

    root: str
    source: str
    target: tuple[str, ...]


class Application(NamedTuple):
    """A rule used at a node, and the nodes that fill its variables."""

    rule: Rule
    tails: tuple[Additive, ...]


DerivationForest = dict[Additive, list[Application]]
"""The rules at each admissible node. Tails come before their heads, so the root is last."""


class Alignment:
    """Tells which source spans are admissible: linked to a target span that no other word is."""

    def __init__(self, pair: Pair) -> None:
        from_source = [0] * len(pair.source.words)
        to_target = [0] * len(pair.target)
        for source, target in pair.links:
            from_source[source] += 1
            to_target[target] += 1
        self._targets = [target for _, target in sorted(pair.links)]
        self._before_source = [0, *accumulate(from_source)]
        self._before_target = [0, *accumulate(to_target)]

    def target_span(self, start: int, end: int) -> range | None:
        """Return the words' target span, unless it is empty or another word links into it."""
        targets = self._targets[self._before_source[start] : self._before_source[end]]
        if not targets:
            return None
        span = range(min(targets), max(targets) + 1)
        inside = self._before_target[span.stop] - self._before_target[span.start]
        return span if inside == len(targets) else None

    def admissible(self, start: int, end: int) -> bool:
        return self.target_span(start, end) is not None


def extract_rules(forest: Forest, pair: Pair) -> DerivationForest:
    """Cut the forest at its admissible nodes. Unaligned target words go to the highest rule.

    An added node that is inadmissible leaves no bracket in a rule. Otherwise the exponentially
    many ways down to one admissible run of children would each be a rule of their own.
    """
    alignment = Alignment(pair)
    spans: dict[Additive, range] = {}
    seen_from_above: dict[Additive, list[_Fragment]] = {}
    derivations: DerivationForest = {}
    for node in forest:
        span = alignment.target_span(node.start, node.end)
        if node is forest[-1]:
            span = range(len(pair.target))
        if node.options:
            distinct = dict.fromkeys(_expand(node, seen_from_above))
            fragments = list(islice(distinct, MAX_RULES_PER_NODE))
        else:
            fragments = [(pair.source.words[node.start],)]
        if span is not None or not node.label.startswith(VIRTUAL):
            fragments = [(f"({node.label}", *fragment, ")") for fragment in fragments]
        if span is None:
            seen_from_above[node] = fragments
            continue
        spans[node] = span
        seen_from_above[node] = [(node,)]
        derivations[node] = [_apply(node, fragment, spans, pair) for fragment in fragments]
    return derivations


def _expand(node: Additive, below: dict[Additive, list[_Fragment]]) -> Iterator[_Fragment]:
    for option in node.options:
        choices = product(*(below[child] for child in option))
        for parts in islice(choices, MAX_RULES_PER_NODE):
            yield tuple(chain.from_iterable(parts))


def _apply(
    node: Additive, fragment: _Fragment, spans: dict[Additive, range], pair: Pair
) -> Application:
    """Turn a tree fragment into a rule, reading its target side off the node's span."""
    source = []
    tails: list[Additive] = []
    variable_at = {}
    for item in fragment:
        if isinstance(item, str):
            source.append(item)
        else:
            name = f"x{len(tails)}"
            source.append(f"{name}:{item.label}")
            variable_at[spans[item].start] = name, spans[item].stop
            tails.append(item)
    target = []
    position = spans[node].start
    while position < spans[node].stop:
        symbol, position = variable_at.get(position) or (f"'{pair.target[position]}'", position + 1)
        target.append(symbol)
    return Application(Rule(node.label, " ".join(source), tuple(target)), tuple(tails))
