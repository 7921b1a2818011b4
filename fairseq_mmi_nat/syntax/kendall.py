"""Kendall's tau between an order of the source words and the order of their translations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax.corpus import Link, Pair
from fairseq_mmi_nat.syntax.nbest import best_permutations
from fairseq_mmi_nat.syntax.reorderer import Reorderer
from fairseq_mmi_nat.syntax.trees import Node

Ranks = dict[int, float]
"""The mean target position of each aligned source word."""


@dataclass(frozen=True)
class Scores:
    """Means of tau over the sentences that have one. The target's own order scores 1."""

    sentences: int
    unordered: float
    reordered: float
    tree_oracle: float
    """The best order that inverting nodes of the binarized tree can reach."""

    def gap_closed(self, oracle: float) -> float | None:
        gap = oracle - self.unordered
        return (self.reordered - self.unordered) / gap if gap > 0 else None


def target_ranks(links: Iterable[Link]) -> Ranks:
    targets = defaultdict(list)
    for source, target in links:
        targets[source].append(target)
    return {source: fmean(positions) for source, positions in targets.items()}


def kendall_tau(positions: Iterable[int], ranks: Ranks) -> float:
    """(concordant - discordant) / (concordant + discordant): ties and unaligned words are out."""
    pairs = combinations([ranks[position] for position in positions if position in ranks], 2)
    return fmean(1 if first < second else -1 for first, second in pairs if first != second)


def oracle_positions(tree: Node, words: Sequence[str], ranks: Ranks) -> Sequence[int]:
    """Each pair of words is ordered by one node alone, so the best choices are independent."""

    def gain(node: Node) -> float:
        left, right = (
            [ranks[position] for position in range(child.start, child.end) if position in ranks]
            for child in node.children
        )
        return sum((first > second) - (first < second) for first in left for second in right)

    return best_permutations(tree, words, gain, 1)[0].positions


def score(pairs: Iterable[Pair], reorderer: Reorderer) -> Scores:
    rows = []
    for pair in pairs:
        sentence, ranks = pair.source, target_ranks(pair.links)
        if len(set(ranks.values())) < 2:
            continue
        unordered: Sequence[int] = range(len(sentence.words))
        oracle = unordered
        if sentence.tree is not None:
            tree = reorderer.binarizer.binarize(sentence.tree)
            oracle = oracle_positions(tree, sentence.words, ranks)
        orders = unordered, reorderer.best_positions(sentence), oracle
        rows.append([kendall_tau(order, ranks) for order in orders])
    if not rows:
        raise UserError("no line links two words to different places: check the alignments")
    return Scores(len(rows), *map(fmean, zip(*rows, strict=True)))
