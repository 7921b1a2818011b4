"""Candidates from fixed-length NAT models: lengths, lattices, refinement and search."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from fairseq_mmi_nat.backends.torch.chain_pass import NatModels
from fairseq_mmi_nat.backends.torch.lattice import LatticeBuilder
from fairseq_mmi_nat.backends.torch.proposer import Proposer, Resources
from fairseq_mmi_nat.decoding import paths
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import FREE, Control
from fairseq_mmi_nat.decoding.course import Course, memo_key, shared_control
from fairseq_mmi_nat.decoding.lengths import chain_bounds
from fairseq_mmi_nat.decoding.options import LENGTH_LIMITS, DecodingOptions
from fairseq_mmi_nat.decoding.paths import ChainLattice
from fairseq_mmi_nat.decoding.refine import refine
from fairseq_mmi_nat.decoding.stages import Stage, search_options
from fairseq_mmi_nat.decoding.steered_paths import steered_paths
from fairseq_mmi_nat.tensors import Sentences


def chain_models(resources: Resources, options: DecodingOptions, source: Sentences) -> NatModels:
    return NatModels(
        [pair.forward_model for pair in resources.ensemble.nat],
        resources.backward_models(options),
        resources.banned.to(source.tokens.device),
        resources.ensemble.longest,
    )


class ChainProposer(Proposer):
    def stages(
        self, options: DecodingOptions, given: dict[str, Any], courses: Sequence[Course] = ()
    ) -> list[Stage]:
        o, weight, control = options, options.eq7_lambda, shared_control(courses)
        bounded = weight > 0 and all(m.has_bound for m in self.resources.backward_models(o))
        # The k best paths use only each position's k best tokens, if nothing ties positions.
        independent = not o.ngram_lm and o.repeats == "allow" and (bounded or not weight)
        independent &= not o.varied and all(course.is_plain for course in courses)
        top_tokens = control.width(o)
        counts = (o.nbest, o.candidates_per_length, o.global_candidates, top_tokens, independent)
        limits = tuple(getattr(o, name) for name in (*LENGTH_LIMITS, "match_source_len"))

        def build(builder: LatticeBuilder) -> tuple[LatticeBuilder, ChainLattice]:
            count = self._paths_per_length(builder, o)
            allowed = len(self.resources.symbols) - len(self.resources.banned)
            exact = independent and (not weight or builder.upper_bound is not None)
            width = count if exact else max(top_tokens or allowed, count)
            return builder, builder.build(weight, min(width, allowed))

        return [
            Stage(
                lambda source: self._builder(source, o.length_beam, o, control),
                (o.length_beam, o.length_shift, o.backward_choice, limits, control),
            ),
            # Without a bound the lattice holds the forward model's top tokens, whatever λ is.
            Stage(build, (counts, weight if bounded else None, weight > 0)),
            Stage(
                lambda built: self._search(built[0], built[1], o, courses),
                memo_key(courses, search_options(o)),
            ),
            Stage(lambda found: [self._rank(group, o) for group in found]),
        ]

    def score(
        self, source: Sentences, replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        target = Sentences.from_lists(replies, source.tokens.device)
        lattice = self._builder(source, target.lengths, options).build_for(target)
        lm = self.resources.language_model(options)
        return paths.given_paths(lattice, options, lm, torch.get_num_threads())

    def _builder(
        self,
        source: Sentences,
        lengths: int | torch.Tensor,
        options: DecodingOptions,
        control: Control = FREE,
    ) -> LatticeBuilder:
        models = chain_models(self.resources, options, source)
        bounds = [chain_bounds(options, size, models.longest) for size in source.lengths.tolist()]
        bounds = [control.lengths(*own) for own in bounds]
        builder = LatticeBuilder(
            models, source, lengths, options.budget, options.length_shift, bounds
        )
        builder.needed = control.needed
        return builder

    def _paths_per_length(self, builder: LatticeBuilder, options: DecodingOptions) -> int:
        if not self.ensemble.ar.forward:
            return options.nbest
        if options.global_candidates:
            return max(options.global_candidates, options.nbest)
        fewest_lengths = int(builder.sentence.bincount().min())
        return max(options.candidates_per_length, math.ceil(options.nbest / fewest_lengths))

    def _search(
        self,
        builder: LatticeBuilder,
        lattice: ChainLattice,
        options: DecodingOptions,
        courses: Sequence[Course],
    ) -> NBest:
        lm, count = self.resources.language_model(options), self._paths_per_length(builder, options)
        lattice = refine(builder, lattice, options, lm, courses)
        found = steered_paths(lattice, options, lm, count, builder.threads, courses)
        return paths.read_paths(lattice, found, lm is not None)

    def _rank(self, candidates: list[Candidate], options: DecodingOptions) -> list[Candidate]:
        ranked = paths.compare_lengths(candidates, options)
        if options.global_candidates:
            return ranked[: max(options.global_candidates, options.nbest)]
        return ranked
