"""A proposer finds candidates, and the AR pair reranks them where there is one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from fairseq_mmi_nat.decoding.beam import BeamProposer
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.chain_pass import NatModels
from fairseq_mmi_nat.decoding.chain_proposer import ChainProposer, chain_models
from fairseq_mmi_nat.decoding.graph_proposer import GraphProposer
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.proposer import Proposer, Resources, is_special
from fairseq_mmi_nat.decoding.rerank import Rescorer, rerank
from fairseq_mmi_nat.decoding.stages import RANKING_ONLY, Memo, Stage, remember, run_stages
from fairseq_mmi_nat.tensors import Sentences, default_budget

__all__ = ["PROPOSERS", "RANKING_ONLY", "Decoder", "Memo", "is_special", "remember"]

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
        self, source: Sentences, options: DecodingOptions, memo: Memo | None = None, **given: Any
    ) -> NBest:
        """The `nbest` best of each source. `given` goes to fairseq's beam search."""
        options, source = self._settle(options, source), self._fit(source)
        found = run_stages(self.proposer.stages(options, given), source, memo)
        if self.ensemble.ar.forward:
            found = self._rerank(source, found, options, memo)
        return [
            [Candidate(())] if blank else group[: options.nbest]
            for blank, group in zip(source.blank.tolist(), found, strict=True)
        ]

    @torch.no_grad()
    def rescore(
        self, source: Sentences, replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        """Score one given reply per source: by Eq. 3 with an AR model, otherwise by Eq. 7."""
        options, source = self._settle(options, source), self._fit(source)
        replies = [tuple(reply[: self.ensemble.longest]) for reply in replies]
        if not self.ensemble.ar.forward:
            return self.proposer.score(source, replies, options)
        found = [Candidate(tuple(reply)) for reply in replies]
        if options.proposal_weight:
            found = self.proposer.score(source, replies, options)
        return [group[0] for group in self._rerank(source, [[c] for c in found], options)]

    def nat_models(self, options: DecodingOptions, source: Sentences) -> NatModels:
        return chain_models(self, options, source)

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
