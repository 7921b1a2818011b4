"""A proposer finds candidates, and the AR pair reranks them where there is one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from fairseq_mmi_nat.backends.torch.backward_terms import (
    specificity_by_sentence,
    specificity_by_tokens,
)
from fairseq_mmi_nat.backends.torch.beam import BeamProposer
from fairseq_mmi_nat.backends.torch.chain_pass import NatModels
from fairseq_mmi_nat.backends.torch.chain_proposer import ChainProposer, chain_models
from fairseq_mmi_nat.backends.torch.graph_proposer import GraphProposer
from fairseq_mmi_nat.backends.torch.proposer import Proposer, Resources
from fairseq_mmi_nat.backends.torch.rerank import Rescorer, rerank
from fairseq_mmi_nat.decoding.answers import answer
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import Control
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.stages import Memo, Stage, run_stages
from fairseq_mmi_nat.decoding.varied import varied
from fairseq_mmi_nat.models.model1 import Model1Backward
from fairseq_mmi_nat.tensors import Sentences, default_budget

PROPOSERS: dict[str, type[Proposer]] = {
    "graph": GraphProposer,
    "chain": ChainProposer,
    "beam": BeamProposer,
}


class Decoder(Resources):
    @cached_property
    def proposer(self) -> Proposer:
        return PROPOSERS[self.ensemble.kind](self)

    @torch.no_grad()
    def decode(
        self,
        source: Sentences,
        options: DecodingOptions,
        memo: Memo | None = None,
        *,
        control: Control | None = None,
        specific: bool = False,
        **given: Any,
    ) -> NBest:
        """The `nbest` best of each source. `given` goes to fairseq's beam search.

        `control` replaces that of the options, and `specific` asks for the specificity.
        """
        options, source = self._settle(options, source), self._fit(source)
        control = control or self.controller.control(options)
        found: NBest = [[] for _ in range(len(source))]
        if not control.problem:
            found = [
                x[: options.nbest] for x in self._search(source, options, control, memo, given)
            ]
        if specific or options.min_specificity is not None:
            found = self._with_specificity(source, found, options)
        return [
            [Candidate(())] if blank else answer(group, control, options)
            for blank, group in zip(source.blank.tolist(), found, strict=True)
        ]

    @torch.no_grad()
    def rescore(
        self,
        source: Sentences,
        replies: Sequence[Sequence[int]],
        options: DecodingOptions,
        specific: bool = False,
    ) -> list[Candidate]:
        """Score one given reply per source: by Eq. 3 with an AR model, otherwise by Eq. 7."""
        options, source = self._settle(options, source), self._fit(source)
        replies = [tuple(reply[: self.ensemble.longest]) for reply in replies]
        found = [[Candidate(tuple(reply))] for reply in replies]
        if options.proposal_weight or not self.ensemble.ar.forward:
            found = [[scored] for scored in self.proposer.score(source, replies, options)]
        if self.ensemble.ar.forward:
            found = self._rerank(source, found, options)
        if specific:
            found = self._with_specificity(source, found, options)
        return [group[0] for group in found]

    def nat_models(self, options: DecodingOptions, source: Sentences) -> NatModels:
        return chain_models(self, options, source)

    def _search(
        self,
        source: Sentences,
        options: DecodingOptions,
        control: Control,
        memo: Memo | None,
        given: dict[str, Any],
    ) -> NBest:
        draws = options.sampling and self.ensemble.kind != "beam"  # fairseq draws its own
        seeds = torch.randint(2**62, [len(source)]).tolist() if draws else [None] * len(source)
        courses = [Course.of(control, options, seed) for seed in seeds]
        memo = {} if options.varied and memo is None else memo

        def search(options: DecodingOptions, courses: Sequence[Course]) -> NBest:
            found = run_stages(self.proposer.stages(options, given, courses), source, memo)
            return self._rerank(source, found, options, memo) if self.ensemble.ar.forward else found

        if options.varied:
            return varied(search, options, courses, self.text, len(self.symbols))
        return search(options, courses)

    def _with_specificity(self, source: Sentences, found: NBest, options: DecodingOptions) -> NBest:
        """By the system's own backward model of tokens, the counted table, or the AR one."""
        table = options.counts_path or self.ensemble.counts_path
        models = self.ensemble.trained_backward_models(options.backward_model)
        if models := models or ([Model1Backward(self.table(str(table)))] if table else []):
            return specificity_by_tokens(models, source, found, options.budget)
        if self.ensemble.ar.backward:
            return specificity_by_sentence(
                Rescorer(self.ensemble.ar, source, options.budget), found
            )
        return found

    def _settle(self, options: DecodingOptions, source: Sentences) -> DecodingOptions:
        megabytes = options.memory_budget or default_budget(source.tokens.device) // 2**20
        return self.ensemble.settle(replace(options, memory_budget=megabytes))

    def _fit(self, source: Sentences) -> Sentences:
        """Cut what the task has not, and bring the models from other flags to the device."""
        like = next(self.ensemble.models[0].parameters())
        for model in self.ensemble.models[1:]:
            if (own := next(model.parameters())).device != like.device or own.dtype != like.dtype:
                model.to(like)
        return source.cut(self.ensemble.longest)

    def _rerank(
        self, source: Sentences, found: NBest, options: DecodingOptions, memo: Memo | None = None
    ) -> NBest:
        make = Stage(lambda batch: Rescorer(self.ensemble.ar, batch, options.budget), "rescorer")
        scored = run_stages([make], source, memo).score(found, options.eq3_lambda > 0)
        return [rerank(group, options) for group in scored]
