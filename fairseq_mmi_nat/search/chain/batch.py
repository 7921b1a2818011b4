"""Searching a batch of chain lattices, each of a fixed length with K tokens at every position.

Axes: N lattices, T positions (padded), R results.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from fairseq_mmi_nat.common.search_modes import BLOCKING, METHODS, PAYING_ONCE, REPEATS
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.chain.cubes import cube_growing, cube_pruning, two_pass
from fairseq_mmi_nat.search.chain.lattice import Chain, Settings, rank_paths
from fairseq_mmi_nat.search.lm.model import NgramModel, automaton_for

_UNBOUNDED = 1 << 60


@dataclass(frozen=True)
class SearchOptions:
    """How `search` searches. `method` is one of `METHODS`, and `nbest` the number of paths."""

    method: str = "cube-pruning"
    beam: int = 16
    """Distinct states per cell; for "rescore", the length of the k-best list."""
    nbest: int = 1
    lm_weight: float = 0.0
    repeats: str = "allow"
    """Pay a token's gain "once", "block" a token equal to its predecessor, or do "both"."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise UserError(f"{self.method} is not a search: choose from {', '.join(METHODS)}")
        if self.repeats not in REPEATS:
            raise UserError(f"{self.repeats} is no rule for repeats: use {', '.join(REPEATS)}")
        if self.beam < 1 or self.nbest < 1:
            raise UserError(f"beam is {self.beam} and nbest {self.nbest}: make both 1 or more")
        if not 0 <= self.lm_weight < math.inf:
            raise UserError(f"the language model's weight is {self.lm_weight}: make it 0 or more")


@dataclass(frozen=True)
class Paths:
    """The best paths of each lattice, as `search` returns them."""

    choices: np.ndarray
    """int [N, R, T]: indexes into K; 0 in padding and in unused rows."""
    scores: np.ndarray
    """[N, R]: totals in descending order; -inf in unused rows."""
    lm: np.ndarray
    """[N, R, T + 1]: unweighted natural-log LM scores, with </s> at the length and 0 beyond."""


def search(
    tokens: np.ndarray,
    scores: np.ndarray,
    gains: np.ndarray,
    lengths: np.ndarray,
    options: SearchOptions,
    lm: NgramModel | None = None,
    threads: int = 1,
) -> Paths:
    """Find the paths with the highest sum of scores + lm_weight * LM - penalties for repeats.

    `tokens`, `scores` and `gains` are [N, T, K], `lengths` is [N]. A position's tokens are
    distinct, and its scores descend, to -inf for tokens that may not be chosen. A gain is
    the part of a score, 0 or more, that is the token's PMI with the source: with `repeats="once"`
    a repeated token loses it.
    """
    settings = _settings(options, lm)
    if settings.history == 0:
        # Positions are independent, so the n best paths use only the n best tokens.
        tokens, scores, gains = (array[:, :, : options.nbest] for array in (tokens, scores, gains))
    tokens, scores, gains = _clean(tokens, scores, gains, lengths)
    batch = Chain(tokens, scores, gains, automaton_for(lm, tokens), settings)
    find_paths = _method_for_batch(options.method, batch, lengths, lm)

    count, width, _ = tokens.shape
    paths = Paths(
        np.zeros((count, options.nbest, width), np.int64),
        np.full((count, options.nbest), -np.inf),
        np.zeros((count, options.nbest, width + 1)),
    )

    def search_share(first: int) -> None:
        for index in range(first, count, threads):
            rows = (index, slice(lengths.item(index)))
            chain = Chain(tokens[rows], scores[rows], gains[rows], batch.lm, settings)
            results = (paths.choices[index], paths.scores[index], paths.lm[index])
            rank_paths(chain, find_paths(chain, rows), *results)

    threads = max(1, min(threads, count))
    if threads == 1:
        search_share(0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(search_share, range(threads)))
    return paths


def _settings(options: SearchOptions, lm: NgramModel | None) -> Settings:
    weight = float(options.lm_weight) if lm is not None else 0.0
    history = lm.order - 1 if lm is not None and weight else 0
    if weight or options.repeats != "allow":
        history = max(history, 1)
    return Settings(
        beam=int(min(options.beam, _UNBOUNDED)),
        nbest=int(options.nbest),
        lm_weight=weight,
        history=history,
        once=options.repeats in PAYING_ONCE,
        block=options.repeats in BLOCKING,
    )


def _clean(
    tokens: np.ndarray, scores: np.ndarray, gains: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy the batch into the types that are compiled, with zeros wherever nothing is chosen."""
    if not (tokens.shape == scores.shape == gains.shape and tokens.shape[:1] == lengths.shape):
        raise ValueError("tokens, scores and gains must be [N, T, K], and lengths [N]")
    if ((lengths < 1) | (lengths > tokens.shape[1])).any():
        raise ValueError(f"lengths must lie between 1 and {tokens.shape[1]}")
    inside = (np.arange(tokens.shape[1]) < lengths[:, None])[:, :, None]
    scores = np.ascontiguousarray(np.where(inside, scores, 0), np.float64)
    allowed = inside & (scores != -np.inf)
    gains = np.ascontiguousarray(np.where(allowed, gains, 0), np.float64)
    if not (np.isfinite(scores[:, :, 0]).all() and (scores + gains < np.inf).all()):
        raise ValueError("the lattice holds NaN, +inf, or a position with no token to choose")
    return np.ascontiguousarray(np.where(allowed, tokens, 0), np.int64), scores, gains


def _method_for_batch(
    method: str, batch: Chain, lengths: np.ndarray, lm: NgramModel | None
) -> Callable[[Chain, tuple[int, slice]], np.ndarray]:
    """Return the method as a function of one lattice and of its rows in the batch."""
    settings = batch.settings
    if settings.history == 0 or method == "rescore":
        # With nothing but the scores the cube is monotone, and pruning it is the exact k best.
        size = max(settings.beam, settings.nbest) if settings.history else settings.nbest
        plain = Settings(beam=1, nbest=size, lm_weight=0.0, history=0, once=False, block=False)
        given = np.tile(np.arange(min(size, batch.tokens.shape[2])), (batch.tokens.shape[1], 1))
        return lambda chain, rows: cube_pruning(Chain(*chain[:-1], plain), given[rows[1]])
    if method == "two-pass":
        return lambda chain, rows: two_pass(chain)

    estimates = batch.scores
    if lm is not None:
        estimates = estimates + settings.lm_weight * lm.unigram_logprobs(batch.tokens)
    order = np.argsort(-estimates, kind="stable")
    if method == "cube-pruning":
        return lambda chain, rows: cube_pruning(chain, order[rows])

    highest = batch.scores
    if lm is not None:
        highest = highest + settings.lm_weight * lm.ceilings[batch.tokens]
        highest[np.arange(len(lengths)), lengths - 1] += settings.lm_weight * lm.ceilings[EOS]
    from_last = np.take_along_axis(highest, order, axis=2)[:, :, ::-1]
    bounds = np.maximum.accumulate(from_last, axis=2)[:, :, ::-1].copy()
    return lambda chain, rows: cube_growing(chain, order[rows], bounds[rows])
