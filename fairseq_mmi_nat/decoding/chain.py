"""Decoding a fixed-length NAT model: choose lengths, build lattices, refine them and search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice

import numpy as np

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.decoding.backend import Backend, Batch
from fairseq_mmi_nat.decoding.candidate import Candidate, NatScores, NBest, Tokens, best_first
from fairseq_mmi_nat.decoding.chain_lattice import UNREACHED, ChainBuilder, ChainLattice
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup, graph_search, lm_weight
from fairseq_mmi_nat.search import NgramModel, Paths, SearchOptions, search
from fairseq_mmi_nat.search.graph.lattice import LEAST_LOG_PROB, GraphLattice, read_texts


def propose(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    """Each source's candidates, best first: a few of each length, for a later step to choose."""

    def search() -> NBest:
        lm = batch.backend.language_model(options)
        builder, lattice = _first_pass(batch, options, setups)
        lattice = _refine(builder, lattice, options, lm, setups)
        count = _paths_per_length(batch.backend, builder, options)
        paths = search_lattice(lattice, options, lm, count, builder.threads, setups)
        return read_paths(lattice, paths, lm is not None)

    groups = batch.cached_search(setups, options, search)
    kept = max(options.global_candidates, options.nbest) if options.global_candidates else None
    return [compare_lengths(group, options)[:kept] for group in groups]


def score(batch: Batch, replies: Sequence[Sequence[Tokens]], options: DecodingOptions) -> NBest:
    """Score each source's given replies as if the search had found them, in their order."""
    lm = batch.backend.language_model(options)
    scored: list[Candidate] = []
    for lattice in batch.chain_lattices_for(replies, options):
        lattice = replace(lattice, length_log_probs=lattice.length_log_probs.clip(UNREACHED))
        paths = best_paths(lattice, replace(options, repeats="allow"), lm, 1)
        groups = read_paths(lattice, paths, lm is not None)
        scored += [compare_lengths(group, options)[0] for group in groups]
    in_order = iter(scored)
    return [list(islice(in_order, len(group))) for group in replies]


def _first_pass(
    batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]
) -> tuple[ChainBuilder, ChainLattice]:
    constraints = setups[0].constraints
    longest = batch.backend.capabilities.longest
    limits = (options.length_limit(length, longest) for length in batch.source_lengths)
    bounds = tuple(constraints.lengths(options.shortest_within(most), most) for most in limits)
    key = (options.length_beam, options.length_shift, options.backward_key, bounds, constraints)
    builder = batch.cached(key, lambda: batch.chain_builder(options, bounds, constraints.needed))

    weight = options.eq7_lambda
    is_exact = weight > 0 and builder.has_bound
    width = _paths_per_length(batch.backend, builder, options)
    # The k best paths use only each position's k best tokens, unless something ties positions.
    is_tied = batch.backend.language_model(options) or options.repeats != "allow" or options.varied
    if is_tied or (weight and not is_exact) or not all(setup.is_plain for setup in setups):
        width = max(constraints.top_tokens(options) or builder.vocabulary_size, width)
    width = min(width, builder.vocabulary_size)
    # Without a bound the lattice holds the forward model's top tokens, whatever λ is.
    lattice_key = (key, width, weight if is_exact else None, weight > 0)
    return builder, batch.cached(lattice_key, lambda: builder.build(weight, width, None))


def _paths_per_length(backend: Backend, builder: ChainBuilder, options: DecodingOptions) -> int:
    if not backend.capabilities.ar_forward:
        return options.nbest
    if options.global_candidates:
        return max(options.global_candidates, options.nbest)
    fewest_lengths = np.bincount(builder.chosen.sentence).min()
    return max(options.candidates_per_length, math.ceil(options.nbest / fewest_lengths))


def _refine(
    builder: ChainBuilder,
    lattice: ChainLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    setups: Sequence[SearchSetup],
) -> ChainLattice:
    """Mask-predict (Ghazvininejad et al. 2019), with Eq. 7 and the LM in every pass.

    Each pass predicts again a shrinking, least sure part. This returns the last one's lattice.
    """
    passes = options.refine_passes
    lengths = lattice.lengths[:, None]
    width = lattice.tokens.shape[2] - len(builder.needed)
    for done in range(1, passes):
        choices = search_lattice(lattice, options, lm, 1, builder.threads, setups).choices
        order = _confidence(lattice, choices, options.eq7_lambda).argsort(1, kind="stable")
        masked = np.ceil(lengths * (passes - done) / passes)
        kept = (order.argsort(1) >= masked) & (np.arange(order.shape[1]) < lengths)
        revealed = np.where(kept, along(lattice.tokens, choices)[:, 0], PAD)
        fresh = builder.build(options.eq7_lambda, width, revealed)
        # A kept token is its position's only entry, with the scores that it was chosen by.
        for name in ("tokens", "forward", "backward", "gain"):
            if (values := getattr(fresh, name)) is not None:
                values[kept, 0] = along(getattr(lattice, name), choices)[:, 0][kept]
        lattice = fresh
    return lattice


def _confidence(lattice: ChainLattice, choices: np.ndarray, mmi_lambda: float) -> np.ndarray:
    """[N, T] Eq. 7's summand along a path, so that telling words are kept and built around.

    Of a repeated token's copies only the first is credited with its gain.
    """
    real = np.arange(choices.shape[2]) < lattice.lengths[:, None]
    scores = (1 - mmi_lambda) * np.where(real, along(lattice.forward, choices)[:, 0], 0)
    if lattice.gain is not None:
        tokens, gain = along(lattice.tokens, choices)[:, 0], along(lattice.gain, choices)[:, 0]
        repeated = np.tril(tokens[:, :, None] == tokens[:, None], -1).any(-1)
        scores += (
            mmi_lambda / lattice.lengths[:, None] * np.where(repeated, gain.clip(None, 0), gain)
        )
    return np.where(real, scores, np.inf)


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
        texts, _, _, fluency = read_texts(tree, route.tokens, nodes)
        totals = tree["total"][nodes] + search.forward_weight * setup.penalty(texts)
        order = np.argsort(-totals, kind="stable")
        filled = slice(len(nodes))
        choices = columns[np.arange(length), route.tokens.searchsorted(texts)]
        paths.choices[row, filled, :length] = choices[order]
        paths.scores[row, filled] = totals[order] + options.eq7_lambda * neutral
        paths.lm[row, filled, : length + 1] = fluency[order]
    return paths


def _as_graph(
    lattice: ChainLattice, row: int
) -> tuple[GraphLattice, np.ndarray, np.ndarray, float]:
    """Return the graph, each candidate's column and gain [T, C], and Eq. 7's term at no gain."""
    length = int(lattice.lengths[row])
    positions, entries = np.isfinite(lattice.forward[row, :length]).nonzero()
    used = (row, positions, entries)
    tokens, choices = np.unique(lattice.tokens[used].astype(np.int64), return_inverse=True)
    emissions = np.zeros((length + 2, len(tokens)), np.float32)
    gains = np.zeros((length, len(tokens)))
    columns = np.zeros(gains.shape, np.int64)
    neutral = 0.0
    emissions[positions + 1, choices] = np.exp(lattice.forward[used].clip(LEAST_LOG_PROB))
    columns[positions, choices] = entries
    if lattice.gain is not None and lattice.backward is not None:
        gains[positions, choices] = lattice.gain[used] / length
        neutral = float((lattice.backward[row] - lattice.gain[row])[:length, 0].mean())
    links = np.eye(length + 2, k=1, dtype=np.float32)
    ends = np.eye(length + 2, dtype=np.float32)[-1]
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
    paths = search(tokens, scores, gains, lattice.lengths, settings, lm, threads)
    choices = along(order, paths.choices)
    return replace(paths, choices=choices)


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
