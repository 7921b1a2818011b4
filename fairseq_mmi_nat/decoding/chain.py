"""Decoding a fixed-length NAT model: choose lengths, build lattices, refine them and search."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.decoding.backend import Backend, Batch
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens
from fairseq_mmi_nat.decoding.chain_lattice import UNREACHED, ChainBuilder, ChainLattice
from fairseq_mmi_nat.decoding.chain_paths import (
    along,
    best_paths,
    compare_lengths,
    read_paths,
    search_lattice,
)
from fairseq_mmi_nat.decoding.lengths import length_limit, shortest_within
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup, memo_key
from fairseq_mmi_nat.search import NgramModel


def propose(batch: Batch, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
    """Each source's candidates, best first: a few of each length, for a later step to choose."""

    def search() -> NBest:
        lm = batch.backend.language_model(options)
        builder, lattice = _first_pass(batch, options, setups)
        lattice = _refine(builder, lattice, options, lm, setups)
        count = _paths_per_length(batch.backend, builder, options)
        paths = search_lattice(lattice, options, lm, count, builder.threads, setups)
        return read_paths(lattice, paths, lm is not None)

    groups = batch.cached(memo_key(setups, options), search)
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
    limits = (length_limit(options, length, longest) for length in batch.source_lengths)
    bounds = tuple(constraints.lengths(shortest_within(options, most), most) for most in limits)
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
