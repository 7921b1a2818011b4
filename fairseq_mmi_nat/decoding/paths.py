"""Chain lattices without torch: their best paths by Eq. 7 and the LM, and comparing lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Candidate, NatScores, NBest, best_first
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search import NgramModel, Paths, SearchOptions, search

# A length that Eq. 8 cannot reach is as unlikely as a float can say, not impossible.
UNREACHED = math.log(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class ChainLattice:
    """Fixed-length lattices, one for each sentence and length.

    Scores are unweighted, so that they serve many weights. An unused entry's `forward` is -inf.
    """

    sentence: np.ndarray  # [N] row of the source batch, ascending
    lengths: np.ndarray  # [N]
    length_log_probs: np.ndarray  # [N]
    tokens: np.ndarray  # [N, T, K]
    forward: np.ndarray  # [N, T, K] log p(y_t | x)
    backward: np.ndarray | None  # [N, T, K] log p(x | y_t)
    gain: np.ndarray | None  # [N, T, K] `backward` above that of a token which says nothing


def shifted_lengths(log_probs: np.ndarray, shift: int) -> np.ndarray:
    """[B, L] log p of the lengths from 1, once each has moved by `shift`, as far as it can."""
    longest = log_probs.shape[1]
    moved = np.full_like(log_probs, -np.inf)
    np.maximum.at(moved.T, (np.arange(longest) + shift).clip(0, longest - 1), log_probs.T)
    return moved


def bounded_lengths(log_probs: np.ndarray, bounds: Sequence[tuple[int, int]]) -> np.ndarray:
    """Without the lengths outside each sentence's bounds. If none is left, the nearest serves."""
    kept = np.full_like(log_probs, -np.inf)
    for row, own, (shortest, longest) in zip(kept, log_probs, bounds, strict=True):
        row[shortest - 1 : longest] = own[shortest - 1 : longest]
        if not np.isfinite(row).any():
            row[np.clip(own.argmax(), shortest - 1, longest - 1)] = UNREACHED
    return kept


def likeliest_lengths(log_probs: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sentence [N] and the length [N] of each lattice: at most `count` a sentence."""
    classes = np.argsort(-log_probs, kind="stable")[:, :count]
    sentence, rank = np.isfinite(np.take_along_axis(log_probs, classes, 1)).nonzero()
    return sentence, classes[sentence, rank] + 1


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


def lm_weight(options: DecodingOptions, lm: NgramModel | None) -> float:
    """The LM is part of the forward term, so moving λ leaves their balance alone."""
    return (1 - options.eq7_lambda) * options.ngram_weight if lm else 0.0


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
    """Per sentence: length by length, each length's candidates best first."""
    tokens, forward = along(lattice.tokens, paths.choices), along(lattice.forward, paths.choices)
    backward, gain = (
        None if values is None else along(values, paths.choices)
        for values in (lattice.backward, lattice.gain)
    )
    found: NBest = [[] for _ in range(lattice.sentence[-1] + 1)]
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
        found[lattice.sentence[n]].append(Candidate(tuple(tokens[n, r, :end].tolist()), nat=scores))
    return found


def given_paths(
    lattice: ChainLattice, options: DecodingOptions, lm: NgramModel | None, threads: int = 1
) -> list[Candidate]:
    """Texts from elsewhere, each the one path of its sentence's one lattice."""
    lattice = replace(lattice, length_log_probs=lattice.length_log_probs.clip(UNREACHED))
    found = best_paths(lattice, replace(options, repeats="allow"), lm, 1, threads)
    groups = read_paths(lattice, found, lm is not None)
    return [compare_lengths(group, options)[0] for group in groups]


def compare_lengths(candidates: list[Candidate], options: DecodingOptions) -> list[Candidate]:
    """Score one sentence's paths so that lengths compete, and sort them.

    The best path of a length scores

        (1 - λ) [(forward + length + w lm) / L^lenpen + reward L] + λ backward

    The backward term is a mean already; dividing it too would always pick the longest length.
    The other paths trail the best by their Eq. 7 deficit / L^lenpen, which keeps Eq. 7's order.
    """
    share, scored = 1 - options.eq7_lambda, []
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
