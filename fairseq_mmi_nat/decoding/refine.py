"""Mask-predict (Ghazvininejad et al. 2019), with Eq. 7 and the language model in every pass."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.paths import ChainLattice, along
from fairseq_mmi_nat.decoding.steered_paths import steered_paths
from fairseq_mmi_nat.search import NgramModel


class Builder(Protocol):
    needed: np.ndarray
    """Tokens that every slot offers, after its best."""

    @property
    def threads(self) -> int: ...

    def build(self, mmi_lambda: float, width: int, revealed: np.ndarray) -> ChainLattice:
        """`width` tokens for each slot that `revealed` [N, T] leaves as padding."""


def confidence(lattice: ChainLattice, choices: np.ndarray, mmi_lambda: float) -> np.ndarray:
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


def with_kept(
    fresh: ChainLattice, old: ChainLattice, choices: np.ndarray, kept: np.ndarray
) -> ChainLattice:
    """Make each kept token its position's only entry, with the scores that it was chosen by."""
    merged = {}
    for name in ("tokens", "forward", "backward", "gain"):
        if (values := getattr(fresh, name)) is not None:
            values[kept, 0] = along(getattr(old, name), choices)[:, 0][kept]
            merged[name] = values
    return replace(fresh, **merged)


def refine(
    builder: Builder,
    lattice: ChainLattice,
    options: DecodingOptions,
    lm: NgramModel | None,
    courses: Sequence[Course] = (),
) -> ChainLattice:
    """The lattice of the last pass. Each pass predicts again a shrinking, least sure part."""
    passes, lengths = options.refine_passes, lattice.lengths[:, None]
    width = lattice.tokens.shape[2] - len(builder.needed)
    for done in range(1, passes):
        choices = steered_paths(lattice, options, lm, 1, builder.threads, courses).choices
        order = confidence(lattice, choices, options.eq7_lambda).argsort(1, kind="stable")
        masked = np.ceil(lengths * (passes - done) / passes)
        kept = (order.argsort(1) >= masked) & (np.arange(order.shape[1]) < lengths)
        revealed = np.where(kept, along(lattice.tokens, choices)[:, 0], PAD)
        fresh = builder.build(options.eq7_lambda, width, revealed)
        lattice = with_kept(fresh, lattice, choices, kept)
    return lattice
