"""Tuning a graph with a contrastive backward model, for choosing from a reply set."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.contrastive import Terms
from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import DecodingOptions, Flags
from fairseq_mmi_nat.placeholders.templates import finder_in, says

GRIDS = {
    "mmi_lambda": (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95),
    # Never 0, as free generation needs the LM. At a high λ it is the prior, and so weighs much.
    "ngram_weight": (0.3, 0.5, 0.8, 1.2, 2.0, 3.0, 5.0, 8.0, 12.0),
    "length_reward": (-1.0, -0.5, 0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0),
}
LEAST_COVERAGE = 0.1  # of the valid set's replies; a set with fewer of them cannot guide tuning
RIVALS = 128


def covers(replies: Sequence[str], references: Sequence[str]) -> bool:
    found = filter(None, map(finder_in(replies), references))
    return len(list(found)) >= LEAST_COVERAGE * len(references)


def reciprocal_rank(
    decoder: Decoder, options: DecodingOptions, sources: Sequence[Tokens], references: Sequence[str]
) -> Callable[[Flags], float]:
    """Return the mean of 1 / the reference's rank, in percent, as a function of the weights.

    It rises with the hits, but is smoother. The models run once, for each source's best replies.
    """
    wide = replace(options, nbest=RIVALS, reply_beam=RIVALS, varied=False, sampling=False)
    lines = []
    for group, reference in zip(decoder.decode(sources, wide), references, strict=True):
        is_right = np.array([says(candidate.text or "", reference) for candidate in group])
        if is_right.any() and not group[0].withheld:
            lines.append((Terms.of(group, np.array([x.pmi for x in group])), is_right))
    # All lines end to end, so that a trial is a few operations on arrays.
    counts = [len(is_right) for _, is_right in lines]
    if not counts:
        return lambda _: 0.0
    terms = Terms(*map(np.concatenate, zip(*(terms for terms, _ in lines), strict=True)))
    is_right, starts = np.concatenate([x for _, x in lines]), np.cumsum([0, *counts[:-1]])

    def measure(weights: Flags) -> float:
        scores = terms.scores(replace(options, **weights))
        right = np.maximum.reduceat(np.where(is_right, scores, -np.inf), starts)
        ranks = 1 + np.add.reduceat(scores > right.repeat(counts), starts, dtype=int)
        return float(100 * (1 / ranks).sum() / len(sources))

    return measure


def best_weights(names: Sequence[str], measure: Callable[[Flags], float]) -> Flags:
    """Try every point of the grids, since the weights gain only together."""
    points = product(*(GRIDS[name] for name in names))
    return max((dict(zip(names, point, strict=True)) for point in points), key=measure)
