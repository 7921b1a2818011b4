"""The n best word orders of a binary tree, and of a long sentence clause by clause."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple

from fairseq_mmi_nat.search.kbest import best_combinations
from fairseq_mmi_nat.syntax.orders import Order, Plan
from fairseq_mmi_nat.syntax.trees import Node, bottom_up, post_order

CLAUSE_LABELS = frozenset({"S", "SBAR", "SBARQ", "SINV", "SQ", "IP", "CP"})
MIN_CLAUSE_WORDS = 4
"""A shorter piece, such as ", and", is translated with its neighbour."""

LogOdds = Callable[[Node], float]
"""The log odds that a binary node is inverted."""


class Permutation(NamedTuple):
    log_prob: float
    positions: tuple[int, ...]


def best_permutations(
    tree: Node, words: Sequence[str], log_odds: LogOdds, n: int, atoms: Collection[Node] = ()
) -> list[Permutation]:
    """Return the n likeliest orders that differ as text. Nodes in `atoms` keep their inner order.

    Keeping n at each node is exact, since the nodes' choices are independent.
    """
    best: dict[Node, list[Permutation]] = {}
    for node in post_order(tree, lambda node: () if node in atoms else node.children):
        if node in atoms or not node.children:
            best[node] = [Permutation(0.0, tuple(range(node.start, node.end)))]
        elif len(node.children) == 1:
            best[node] = best.pop(node.children[0])
        else:
            left, right = (best.pop(child) for child in node.children)
            best[node] = list(islice(_distinct(_join(left, right, log_odds(node)), words), n))
    return best[tree]


def best_plans(
    tree: Node, words: Sequence[str], log_odds: LogOdds, n: int, split_above: int
) -> list[Plan]:
    """Return the n best orders of the sentence's clauses, each with its n best inner orders."""
    holds_clause = _split(tree, split_above)
    inner = {part: best_permutations(part, words, log_odds, n) for part in holds_clause}
    part_at = {part.start: part for part in holds_clause}
    plans = []
    for outer in best_permutations(tree, words, log_odds, n, atoms=holds_clause):
        parts = [part_at[position] for position in outer.positions if position in part_at]
        clauses = []
        for clause in _gather(parts, holds_clause):
            orders = islice(_distinct(_concatenate([inner[part] for part in clause]), words), n)
            clauses.append(tuple(Order(_text(order, words), order.log_prob) for order in orders))
        plans.append(Plan(tuple(clauses), outer.log_prob))
    return plans


def _join(left: list[Permutation], right: list[Permutation], odds: float) -> Iterator[Permutation]:
    """Yield a binary node's orders, best first, from its children's and its odds of inversion."""
    likelier = -math.log1p(math.exp(-abs(odds)))
    scores = [[likelier, likelier - abs(odds)], _log_probs(left), _log_probs(right)]
    for log_prob, (unlikely, i, j) in best_combinations(scores):
        first, second = left[i].positions, right[j].positions
        inverted = (odds > 0) != bool(unlikely)
        yield Permutation(log_prob, second + first if inverted else first + second)


def _concatenate(parts: list[list[Permutation]]) -> Iterator[Permutation]:
    for log_prob, ranks in best_combinations([_log_probs(part) for part in parts]):
        chosen = (part[rank].positions for part, rank in zip(parts, ranks, strict=True))
        yield Permutation(log_prob, tuple(chain.from_iterable(chosen)))


def _log_probs(permutations: list[Permutation]) -> list[float]:
    return [permutation.log_prob for permutation in permutations]


def _text(permutation: Permutation, words: Sequence[str]) -> str:
    return " ".join([words[position] for position in permutation.positions])


def _distinct(permutations: Iterator[Permutation], words: Sequence[str]) -> Iterator[Permutation]:
    seen = set()
    for permutation in permutations:
        text = _text(permutation, words)
        if text not in seen:
            seen.add(text)
            yield permutation


def _split(tree: Node, split_above: int) -> dict[Node, bool]:
    """Open each long phrase with a clause inside. Returns the parts, and which hold a clause."""
    if tree.end - tree.start <= split_above:
        return {tree: True}
    with_clause, opened = set(), set()
    for node in bottom_up(tree):
        clause_below = any(child in with_clause for child in node.children)
        if clause_below or node.label in CLAUSE_LABELS:
            with_clause.add(node)
        if clause_below and node.end - node.start > split_above:
            opened.add(node)
    reached = post_order(tree, lambda node: node.children if node in opened else ())
    return {node: node in with_clause for node in reached if node not in opened}


def _gather(parts: list[Node], holds_clause: dict[Node, bool]) -> list[list[Node]]:
    """Join the parts between clauses to each other, and short pieces to a neighbour."""

    def is_short(piece: list[Node]) -> bool:
        return sum(part.end - part.start for part in piece) < MIN_CLAUSE_WORDS

    clauses: list[list[Node]] = []
    for _, group in groupby(parts, key=lambda part: part if holds_clause[part] else None):
        piece = list(group)
        if clauses and (is_short(piece) or is_short(clauses[-1])):
            clauses[-1] += piece
        else:
            clauses.append(piece)
    return clauses
