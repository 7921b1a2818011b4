"""What steers the search of one line: its control, a sampler, and penalties on tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.decoding.controls import FREE, Control
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.graph import GraphLattice, GraphSearch, Sampler, SearchModifiers


class Course(NamedTuple):
    """The lines of a batch share one control."""

    control: Control = FREE
    sampler: Sampler | None = None
    penalties: np.ndarray | None = None  # [V] in nats of the forward model

    @classmethod
    def of(cls, control: Control, options: DecodingOptions, seed: int | None) -> "Course":
        if seed is None or not options.sampling:
            return cls(control)
        cuts = (options.temperature, options.sampling_topk, options.sampling_topp)
        return cls(control, Sampler(np.random.default_rng(seed), *cuts))

    @property
    def is_plain(self) -> bool:
        return self.control is FREE and self.sampler is None and self.penalties is None

    def run(
        self,
        search: GraphSearch,
        lattice: GraphLattice,
        lm: NgramModel | None,
        lengths: tuple[int, int],
        count: int,
        position_gains: np.ndarray | None = None,
    ) -> np.ndarray:
        """`GraphSearch.run`, or `count` samples. Totals include the penalties."""
        rules, (shortest, longest) = self.control.rules, lengths
        if self.control.whole:
            shortest, longest = 0, min(longest, len(rules.forced))
        penalties = self.penalties
        if penalties is not None:
            penalties = search.forward_weight * penalties[lattice.tokens]
        modifiers = SearchModifiers(rules, penalties, position_gains)
        given = (lattice, lm, max(shortest, len(rules.forced)), longest, modifiers)

        def attempt(search: GraphSearch) -> np.ndarray:
            return self.sampler.run(search, *given, count) if self.sampler else search.run(*given)

        tree = attempt(search)
        if search.block and not np.isfinite(tree["total"]).any():
            return attempt(replace(search, block=False))  # too few tokens to avoid a repeat
        return tree

    def penalty(self, texts: np.ndarray) -> np.ndarray | float:
        """[N] of these texts [N, T], which are padded with 0."""
        return 0.0 if self.penalties is None else self.penalties[texts].sum(1)


PLAIN = Course()


def shared_control(courses: Sequence[Course]) -> Control:
    return courses[0].control if courses else FREE


def memo_key(courses: Sequence[Course], key: tuple[object, ...]) -> tuple[object, ...] | None:
    """What a search's result depends on, or None where it is not worth keeping."""
    varies = any(course.sampler or course.penalties is not None for course in courses)
    return None if varies else (shared_control(courses), key)
