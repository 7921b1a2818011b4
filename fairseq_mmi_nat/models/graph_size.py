"""Choosing a graph's size from the lengths of the training pairs."""

import math
from dataclasses import replace

import numpy as np

from fairseq_mmi_nat.models.config import FROM_DATA, DagConfig
from fairseq_mmi_nat.models.datasets import PairLengths

# Every pair pays for a larger graph, so a few long targets do not get one.
TOLERATED = 0.05  # the share of targets that may be too long before a graph grows
COVERED = 0.99  # the share that fits once it has grown
ROOM = 1.5  # vertices for each token of a typical target, which with 1 would have a single path
MOST_PER_TOKEN = 8
MOST_JUDGED = 1_000_000  # pairs


def fitted(cfg: DagConfig, lengths: PairLengths, start: DagConfig | None = None) -> DagConfig:
    """Return `cfg` with the sizes that it leaves to the data.

    They are the usual ones, or those of the graph that training will `start` from, unless too many
    targets would not fit.
    """
    least = cfg.with_sizes_of(start) if start else cfg.with_usual_sizes()
    stride = math.ceil(len(lengths.targets) / MOST_JUDGED)
    lengths = PairLengths(*(side[::stride] for side in lengths))
    if cfg.extra_vertices != FROM_DATA or 1 - least.fits(*lengths).mean() <= TOLERATED:
        return least
    if cfg.vertices_per_token == FROM_DATA and least.vertices_per_token:
        ratio = min(round(ROOM * _slope(lengths)), MOST_PER_TOKEN)
        least = replace(least, vertices_per_token=max(ratio, least.vertices_per_token))
    return _grown(least, lengths)


def _slope(lengths: PairLengths) -> float:
    """Return the tokens that a target gains with each token of its source, by least squares."""
    return np.polyfit(*lengths, 1)[0] if np.ptp(lengths.sources) else 0.0


def _grown(cfg: DagConfig, lengths: PairLengths) -> DagConfig:
    """Return `cfg` with the extra vertices that its targets lack."""
    needed = lengths.targets + 2
    present = cfg.graph_size(lengths.sources)
    lacking = max(
        np.quantile(needed - present, COVERED, method="higher"), np.median(ROOM * needed - present)
    )
    return replace(cfg, extra_vertices=cfg.extra_vertices + max(0, math.ceil(lacking)))
