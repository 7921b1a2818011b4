"""From a chain lattice to scored candidates: its best paths by Eq. 7 and the LM."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NatScores, NBest, best_first
from fairseq_mmi_nat.decoding.chain_lattice import ChainLattice
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup, graph_search, lm_weight
from fairseq_mmi_nat.search import NgramModel, Paths, SearchOptions, graph, search
from fairseq_mmi_nat.search.graph import GraphLattice


def search_lattice(
    lattice: ChainLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    count: int,
    threads: int,
    setups: Sequence[SearchSetup],
) -> Paths:
    """Find the `count` best paths of each length, under the setup of its source.

    With constraints, penalties or sampling, a chain is searched as a graph that has one route.
    The scores are free of the penalties.
    """
    if all(setup.is_plain for setup in setups):
        return best_paths(lattice, options, lm, count, threads)
    rows, longest, _ = lattice.tokens.shape
    paths = Paths(
        np.zeros((rows, count, longest), np.int64),
        np.full((rows, count), -np.inf),
        np.zeros((rows, count, longest + 1)),
    )
    search = graph_search(options, lm, count)
    for row, length in enumerate(lattice.lengths.tolist()):
        setup = setups[lattice.sentence[row]]
        route, columns, gains, neutral = _as_graph(lattice, row)
        tree = setup.run(search, route, lm, (length, length), count, gains)
        nodes = np.argsort(-tree["total"], kind="stable")[:count]
        nodes = nodes[np.isfinite(tree["total"][nodes]) & (tree["length"][nodes] == length)]
        if not len(nodes):
            continue
        texts, _, _, fluency = graph.read_texts(tree, route.tokens, nodes)
        totals = tree["total"][nodes] + search.forward_weight * setup.penalty(texts)
        order = np.argsort(-totals, kind="stable")
        found = slice(len(nodes))
        choices = columns[np.arange(length), route.tokens.searchsorted(texts)]
        paths.choices[row, found, :length] = choices[order]
        paths.scores[row, found] = totals[order] + options.eq7_lambda * neutral
        paths.lm[row, found, : length + 1] = fluency[order]
    return paths


def _as_graph(
    lattice: ChainLattice, row: int
) -> tuple[GraphLattice, np.ndarray, np.ndarray, float]:
    """Return the graph, each candidate's column and gain [T, C], and Eq. 7's term at no gain."""
    length = int(lattice.lengths[row])
    positions, entries = np.isfinite(lattice.forward[row, :length]).nonzero()
    used = (row, positions, entries)
    tokens, choices = np.unique(lattice.tokens[used].astype(np.int64), return_inverse=True)
    emissions = np.zeros((length + 2, len(tokens)))
    gains = np.zeros((length, len(tokens)))
    columns = np.zeros(gains.shape, np.int64)
    neutral = 0.0
    emissions[positions + 1, choices] = np.exp(lattice.forward[used], dtype=float)
    columns[positions, choices] = entries
    if lattice.gain is not None and lattice.backward is not None:
        gains[positions, choices] = lattice.gain[used] / length
        neutral = float((lattice.backward[row] - lattice.gain[row])[:length, 0].mean())
    links = np.eye(length + 2, k=1)
    ends = np.eye(length + 2)[-1]
    return GraphLattice(links, emissions, ends, tokens, gains[0]), columns, gains, neutral


def token_scores(lattice: ChainLattice, mmi_lambda: float) -> tuple[np.ndarray, np.ndarray]:
    """Eq. 7's summand [N, T, K], and the part of it that a repeated token may be denied."""
    usable = np.isfinite(lattice.forward)
    scores = (1 - mmi_lambda) * np.where(usable, lattice.forward, 0).astype(np.float64)
    gains = np.zeros_like(scores)
    if lattice.backward is not None and lattice.gain is not None:
        weight = mmi_lambda / lattice.lengths[:, None, None]
        scores += weight * lattice.backward
        gains = weight * lattice.gain.clip(0)
    return np.where(usable, scores, -np.inf), gains


def best_paths(
    lattice: ChainLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    count: int,
    threads: int = 1,
) -> Paths:
    """The `count` best of each length, their choices indexing the lattice's K axis."""
    scores, gains = token_scores(lattice, options.eq7_lambda)
    order = np.argsort(-scores, -1, kind="stable")
    tokens, scores, gains = (
        np.take_along_axis(values, order, -1) for values in (lattice.tokens, scores, gains)
    )
    settings = SearchOptions(
        options.ngram_search, options.search_beam, count, lm_weight(options, lm), options.repeats
    )
    found = search(tokens, scores, gains, lattice.lengths, settings, lm, threads)
    choices = along(order, found.choices)
    return replace(found, choices=choices)


def along(values: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """[N, R, T] from values [N, T, K] and the choices [N, R, T] of R paths."""
    return np.take_along_axis(values, choices.transpose(0, 2, 1), -1).transpose(0, 2, 1)


def read_paths(lattice: ChainLattice, paths: Paths, with_lm: bool) -> NBest:
    """Turn paths into each source's candidates: length by length, and best first within one."""
    tokens, forward = along(lattice.tokens, paths.choices), along(lattice.forward, paths.choices)
    backward, gain = (
        None if values is None else along(values, paths.choices)
        for values in (lattice.backward, lattice.gain)
    )
    nbest: NBest = [[] for _ in range(lattice.sentence[-1] + 1)]
    for n, r in zip(*np.isfinite(paths.scores).nonzero(), strict=True):
        end = lattice.lengths[n]
        scores = NatScores(
            float(lattice.length_log_probs[n]),
            forward[n, r, :end],
            None if backward is None else backward[n, r, :end],
            None if gain is None else gain[n, r, :end],
            paths.lm[n, r, : end + 1] if with_lm else None,
            float(paths.scores[n, r]),
        )
        nbest[lattice.sentence[n]].append(Candidate(tuple(tokens[n, r, :end].tolist()), nat=scores))
    return nbest


def compare_lengths(candidates: list[Candidate], options: DecodingOptions) -> list[Candidate]:
    """Score one sentence's paths so that lengths compete, and sort them.

    The best path of a length scores

        (1 - λ) [(forward + length + w lm) / L^lenpen + reward L] + λ backward

    The backward term is a mean already; dividing it too would always pick the longest length.
    The other paths trail the best by their Eq. 7 deficit / L^lenpen, which keeps Eq. 7's order.
    """
    share = 1 - options.eq7_lambda
    scored = []
    for length, group in groupby(candidates, lambda candidate: len(candidate.tokens)):
        backward_term = None
        for candidate in group:
            nat = candidate.nat
            assert nat is not None
            if backward_term is None:
                fluency = 0 if nat.lm is None else options.ngram_weight * nat.lm.sum()
                backward_term = nat.total - share * (nat.forward.sum(dtype=float) + fluency)
            forward_term = (nat.total - backward_term + share * nat.length) / length**options.lenpen
            score = forward_term + share * options.length_reward * length + backward_term
            scored.append(Candidate(candidate.tokens, float(score), nat))
    return best_first(scored)
