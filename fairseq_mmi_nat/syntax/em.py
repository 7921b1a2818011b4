"""Learning how to binarize: EM by inside-outside over derivation forests."""

import logging
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.syntax.binarize import Binarizer, Siblings, parallel_binarize
from fairseq_mmi_nat.syntax.corpus import Pair
from fairseq_mmi_nat.syntax.ghkm import Alignment, DerivationForest, Rule, extract_rules
from fairseq_mmi_nat.syntax.trees import Node

logger = logging.getLogger(__name__)


class Hypergraph(NamedTuple):
    """All derivation forests as arrays. An edge is a rule's application, after its tails' edges."""

    heads: np.ndarray
    rules: np.ndarray
    tail_offsets: np.ndarray
    """The tails of edge e are tails[tail_offsets[e] : tail_offsets[e + 1]]."""
    tails: np.ndarray
    roots: np.ndarray


@dataclass(frozen=True)
class PackedCorpus:
    graph: Hypergraph
    rules: list[Rule]
    runs: dict[int, Siblings]
    """The graph's nodes that binarization added."""


def learn_binarizer(pairs: Sequence[Pair], iterations: int) -> Binarizer:
    """Find each parsed pair's likeliest binarization, and count its steps to binarize new text."""
    corpus = pack(
        extract_rules(parallel_binarize(pair.source.tree, Alignment(pair).admissible), pair)
        for pair in progress(pairs, "extracting rules", "pairs")
    )
    log_probs = initial_log_probs(corpus)
    for iteration in range(1, iterations + 1):
        counts, log_likelihood = expected_counts(corpus.graph, log_probs)
        logger.info("EM iteration %d: log-likelihood %.1f", iteration, log_likelihood)
        log_probs = maximize(corpus, counts)

    runs_of = defaultdict(list)
    for run in best_runs(corpus, log_probs):
        runs_of[run.origin].append(run)
    binarizer = Binarizer("em")
    for node, runs in runs_of.items():
        _count_steps(binarizer, node, runs)
    return binarizer


def pack(forests: Iterable[DerivationForest]) -> PackedCorpus:
    heads, rules, tails, roots = (array("q") for _ in range(4))
    tail_offsets = array("q", [0])
    rule_ids: dict[Rule, int] = {}
    runs = {}
    for forest in forests:
        ids = {node: i for i, node in enumerate(forest, roots[-1] + 1 if roots else 0)}
        for node, applications in forest.items():
            if node.run:
                runs[ids[node]] = node.run
            for application in applications:
                heads.append(ids[node])
                rules.append(rule_ids.setdefault(application.rule, len(rule_ids)))
                tails.extend(ids[tail] for tail in application.tails)
                tail_offsets.append(len(tails))
        roots.append(heads[-1])
    columns = (np.array(column) for column in (heads, rules, tail_offsets, tails, roots))
    return PackedCorpus(Hypergraph(*columns), list(rule_ids), runs)


def initial_log_probs(corpus: PackedCorpus) -> np.ndarray:
    """Start from all derivations of a pair being equally likely."""
    counts, _ = expected_counts(corpus.graph, np.zeros(len(corpus.rules)))
    return maximize(corpus, counts)


def maximize(corpus: PackedCorpus, counts: np.ndarray) -> np.ndarray:
    """The M step: log p(rule | its root's label)."""
    _, groups = np.unique([rule.root for rule in corpus.rules], return_inverse=True)
    counts = np.maximum(counts, np.finfo(float).tiny)  # keeps every logarithm finite
    return np.log(counts) - np.log(np.bincount(groups, counts))[groups]


@compiled()
def expected_counts(graph: Hypergraph, log_probs: np.ndarray) -> tuple[np.ndarray, float]:
    """The E step: each rule's expected count, and the log-likelihood of the corpus."""
    inside, edge_scores = _inside(graph, log_probs, False)
    # The outside pass keeps outside * inside / Z, a node's posterior, which cannot overflow.
    posterior = np.zeros(len(inside))
    log_likelihood = 0.0
    for root in graph.roots:
        posterior[root] = 1.0
        log_likelihood += inside[root]
    counts = np.zeros(len(log_probs))
    for edge in range(len(graph.heads) - 1, -1, -1):
        head = graph.heads[edge]
        share = posterior[head] * np.exp(edge_scores[edge] - inside[head])
        counts[graph.rules[edge]] += share
        for slot in range(graph.tail_offsets[edge], graph.tail_offsets[edge + 1]):
            posterior[graph.tails[slot]] += share
    return counts, log_likelihood


def best_runs(corpus: PackedCorpus, log_probs: np.ndarray) -> list[Siblings]:
    """Return the added nodes of each forest's Viterbi derivation."""
    graph = corpus.graph
    inside, edge_scores = _inside(graph, log_probs, True)
    winners = np.flatnonzero(edge_scores == inside[graph.heads])
    best_edge = winners[np.unique(graph.heads[winners], return_index=True)[1]]
    runs, stack = [], graph.roots.tolist()
    while stack:
        node = stack.pop()
        if node in corpus.runs:
            runs.append(corpus.runs[node])
        edge = best_edge[node]
        stack += graph.tails[graph.tail_offsets[edge] : graph.tail_offsets[edge + 1]].tolist()
    return runs


@compiled()
def _inside(
    graph: Hypergraph, log_probs: np.ndarray, viterbi: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log inside score of each node and of each edge."""
    inside = np.full(graph.roots[-1] + 1, -np.inf)
    edge_scores = np.zeros(len(graph.heads))
    for edge in range(len(graph.heads)):
        score = log_probs[graph.rules[edge]]
        for slot in range(graph.tail_offsets[edge], graph.tail_offsets[edge + 1]):
            score += inside[graph.tails[slot]]
        edge_scores[edge] = score
        head = graph.heads[edge]
        inside[head] = max(inside[head], score) if viterbi else np.logaddexp(inside[head], score)
    return inside, edge_scores


def _count_steps(binarizer: Binarizer, node: Node, runs: list[Siblings]) -> None:
    """Count the steps that lead from all of a node's children down through its nested runs."""
    first, last = 0, len(node.children)
    for run in sorted(runs, key=lambda run: run.first - run.last):
        # If children leave at both ends, the derivation does not say which leave first.
        if run.first == first:
            for end in range(last, run.last, -1):
                binarizer.observe(node.label, node.children[first:end], went_left=True)
        elif run.last == last:
            for start in range(first, run.first):
                binarizer.observe(node.label, node.children[start:last], went_left=False)
        first, last = run.first, run.last
