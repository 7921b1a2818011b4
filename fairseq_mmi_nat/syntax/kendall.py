"""Kendall's tau between an order of the source words and the order of their translations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import fmean

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.corpus import Link, Pair
from fairseq_mmi_nat.syntax.nbest import best_permutations
from fairseq_mmi_nat.syntax.reorderer import Reorderer
from fairseq_mmi_nat.syntax.trees import Node

Ranks = dict[int, float]
"""The mean target position of each aligned source word."""


def target_ranks(links: Iterable[Link]) -> Ranks:
    targets = defaultdict(list)
    for source, target in links:
        targets[source].append(target)
    return {source: fmean(positions) for source, positions in targets.items()}


def kendall_tau(positions: Iterable[int], ranks: Ranks) -> float:
    """(concordant - discordant) / (concordant + discordant), ties and unaligned words aside."""
    pairs = combinations([ranks[position] for position in positions if position in ranks], 2)
    return fmean(1 if first < second else -1 for first, second in pairs if first != second)


def oracle_positions(tree: Node, words: Sequence[str], ranks: Ranks) -> Sequence[int]:
    """Return the order with the highest tau that inverting nodes of the tree can reach.

    Each pair of words is ordered by one node alone, so the best choices are independent.
    """

    def net_discordant(node: Node) -> float:
        left, right = (
            [ranks[position] for position in range(child.start, child.end) if position in ranks]
            for child in node.children
        )
        return sum((first > second) - (first < second) for first in left for second in right)

    return best_permutations(tree, words, net_discordant, 1)[0].positions


def score(pairs: Iterable[Pair], reorderer: Reorderer) -> dict[str, float | None]:
    """Return the mean tau of the source as written, as reordered, and of the tree oracle.

    The two gaps are the share of the way that reordering goes to that oracle and to the target's
    own order, which scores 1. Sentences without a tau are left out.
    """
    rows = []
    for pair in pairs:
        words, ranks = pair.source.words, target_ranks(pair.links)
        if len(set(ranks.values())) < 2:
            continue
        orders: list[Sequence[int]] = [range(len(words))] * 3
        if pair.source.tree is not None:
            tree = reorderer.binarizer.binarize(pair.source.tree)
            [best] = best_permutations(tree, words, reorderer.log_odds(pair.source), 1)
            orders[1:] = best.positions, oracle_positions(tree, words, ranks)
        rows.append([kendall_tau(order, ranks) for order in orders])
    if not rows:
        raise UserError("no line links two words to different places: check the alignments")
    unordered, reordered, oracle = map(fmean, zip(*rows, strict=True))
    improvement = reordered - unordered
    return {
        "sentences": len(rows),
        "unordered": unordered,
        "reordered": reordered,
        "tree_oracle": oracle,
        "tree_gap_closed": improvement / (oracle - unordered) if oracle > unordered else None,
        "target_gap_closed": improvement / (1 - unordered) if unordered < 1 else None,
    }
