"""A chain under rules, penalties or sampling. It is searched as a graph with one route."""

from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.graph_paths import graph_search
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.paths import ChainLattice, best_paths
from fairseq_mmi_nat.search import GraphLattice, NgramModel, Paths, graph


def steered_paths(
    lattice: ChainLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    count: int,
    threads: int = 1,
    courses: Sequence[Course] = (),
) -> Paths:
    """`best_paths`, with a course for each sentence. Scores are free of the penalties."""
    if all(course.is_plain for course in courses):
        return best_paths(lattice, options, lm, count, threads)
    rows, longest, _ = lattice.tokens.shape
    paths = Paths(
        np.zeros((rows, count, longest), np.int64),
        np.full((rows, count), -np.inf),
        np.zeros((rows, count, longest + 1)),
    )
    search = graph_search(options, lm, count)
    for row, length in enumerate(lattice.lengths.tolist()):
        course = courses[lattice.sentence[row]]
        route, columns, gains, neutral = _as_graph(lattice, row)
        tree = course.run(search, route, lm, (length, length), count, gains)
        nodes = np.argsort(-tree["total"], kind="stable")[:count]
        nodes = nodes[np.isfinite(tree["total"][nodes]) & (tree["length"][nodes] == length)]
        if not len(nodes):
            continue
        texts, _, _, fluency = graph.read_texts(tree, route.tokens, nodes)
        totals = tree["total"][nodes] + search.forward_weight * course.penalty(texts)
        order, found = np.argsort(-totals, kind="stable"), slice(len(nodes))
        choices = columns[np.arange(length), route.tokens.searchsorted(texts)]
        paths.choices[row, found, :length] = choices[order]
        paths.scores[row, found] = totals[order] + options.eq7_lambda * neutral
        paths.lm[row, found, : length + 1] = fluency[order]
    return paths


def _as_graph(
    lattice: ChainLattice, row: int
) -> tuple[GraphLattice, np.ndarray, np.ndarray, float]:
    """The graph, each candidate's column and gain [T, C], and Eq. 7's term without any gain."""
    length = int(lattice.lengths[row])
    positions, entries = np.isfinite(lattice.forward[row, :length]).nonzero()
    used = (row, positions, entries)
    tokens, choices = np.unique(lattice.tokens[used].astype(np.int64), return_inverse=True)
    emissions, gains = np.zeros((length + 2, len(tokens))), np.zeros((length, len(tokens)))
    columns, neutral = np.zeros(gains.shape, np.int64), 0.0
    emissions[positions + 1, choices] = np.exp(lattice.forward[used], dtype=float)
    columns[positions, choices] = entries
    if lattice.gain is not None and lattice.backward is not None:
        gains[positions, choices] = lattice.gain[used] / length
        neutral = float((lattice.backward[row] - lattice.gain[row])[:length, 0].mean())
    links, ends = np.eye(length + 2, k=1), np.eye(length + 2)[-1]
    return GraphLattice(links, emissions, ends, tokens, gains[0]), columns, gains, neutral
