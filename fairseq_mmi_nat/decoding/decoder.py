"""The stages in order: lattice, search, refinement and reranking, or beam search and reranking."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding import paths
from fairseq_mmi_nat.decoding.beam import Guidance, Lookahead, beam_candidates
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.ensemble import Ensemble
from fairseq_mmi_nat.decoding.lattice import LatticeBuilder, NatModels
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.refine import refine
from fairseq_mmi_nat.decoding.rerank import Rescorer, rerank
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.tensors import EOS, UNK, Sentences

Result = TypeVar("Result")
Memo = dict[tuple[Any, ...], Any]
"""The stages' results for one batch, under the options that each depends on."""

# These only weigh finished candidates.
RANKING_ONLY = {"lenpen": 1.0, "length_reward": 0.0, "rerank_lambda": 0.0, "order_weight": 0.0}


def remember(memo: Memo, key: tuple[Any, ...], compute: Callable[[], Result]) -> Result:
    if key not in memo:
        memo[key] = compute()
    return memo[key]


def is_special(index: int, symbol: str) -> bool:
    """fairseq's symbols, its fillers that pad a dictionary, and the mark between turns."""
    return index <= UNK or symbol.startswith("madeupword") or TURN_SEPARATOR in symbol


class Decoder:
    def __init__(
        self,
        ensemble: Ensemble,
        symbols: Sequence[str],
        beam_search: Callable[[list[Any], DecodingOptions], Any],
    ) -> None:
        """`beam_search` makes fairseq's generator for the given AR forward models."""
        self.ensemble, self.beam_search = ensemble, beam_search
        self.symbols = list(symbols)  # a copy: fairseq-generate adds words to its dictionary
        self.banned = torch.tensor([i for i, s in enumerate(symbols) if is_special(i, s)])
        self._language_models: dict[str, NgramModel] = {}

    def language_model(self, options: DecodingOptions) -> NgramModel | None:
        if not (path := options.ngram_lm):
            return None
        if path not in self._language_models:
            self._language_models[path] = NgramModel.load(Path(path), self.symbols)
        return self._language_models[path]

    @torch.no_grad()
    def decode(
        self, source: Sentences, options: DecodingOptions, memo: Memo | None = None, **given: Any
    ) -> NBest:
        """The `nbest` best of each source. `given` goes to fairseq's beam search.

        With the same `memo` for the same batch, only stages whose options changed run again.
        """
        options, memo = self.ensemble.settle(options), {} if memo is None else memo
        source = self._fit(source)
        searched = ("search", *vars(replace(options, **RANKING_ONLY)).values())  # type: ignore[arg-type]
        if self.ensemble.nat:
            found = remember(memo, searched, lambda: self._nat_paths(source, options, memo))
            found = [paths.compare_lengths(group, options) for group in found]
            if options.global_candidates:
                found = [group[: max(options.global_candidates, options.nbest)] for group in found]
        else:
            found = remember(memo, searched, lambda: self._beam(source, options, given))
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
        options, source = self.ensemble.settle(options), self._fit(source)
        replies = [tuple(reply[: self.ensemble.longest]) for reply in replies]
        if self.ensemble.ar.forward:
            found = [[Candidate(tuple(reply))] for reply in replies]
            return [group[0] for group in self._rerank(source, found, options, {})]
        target = Sentences.from_lists(replies, source.tokens.device)
        models, lm = self.nat_models(options, source), self.language_model(options)
        lattice = LatticeBuilder(
            models, source, target.lengths, options.budget, options.length_shift
        ).build_for(target)
        # A length that Eq. 8 cannot reach is as unlikely as a float can say, not impossible.
        floor = math.log(np.finfo(np.float32).tiny)
        lattice = replace(lattice, length_log_probs=lattice.length_log_probs.clip(floor))
        plain = replace(options, repeats="allow")
        found = paths.read_paths(lattice, paths.best_paths(lattice, plain, lm, 1), lm is not None)
        return [paths.compare_lengths(group, options)[0] for group in found]

    def _fit(self, source: Sentences) -> Sentences:
        """Cut what the task has not, and bring the models from other flags to the device."""
        like = next(self.ensemble.models[0].parameters())
        for model in self.ensemble.models[1:]:
            if (own := next(model.parameters())).device != like.device or own.dtype != like.dtype:
                model.to(like)
        longest = self.ensemble.longest
        return Sentences(source.tokens[:, :longest], source.lengths.clamp_max(longest))

    def nat_models(self, options: DecodingOptions, source: Sentences) -> NatModels:
        pairs, name = self.ensemble.nat, options.backward_model
        return NatModels(
            [pair.forward_model for pair in pairs],
            [pair.backward_models[name] for pair in pairs if name and name in pair.backward_models],
            self.banned.to(source.tokens.device),
            self.ensemble.longest,
        )

    def _nat_paths(self, source: Sentences, options: DecodingOptions, memo: Memo) -> NBest:
        builder = remember(
            memo,
            ("networks", options.length_beam, options.length_shift, options.backward_model),
            lambda: LatticeBuilder(
                self.nat_models(options, source),
                source,
                options.length_beam,
                options.budget,
                options.length_shift,
            ),
        )
        count = options.nbest
        if self.ensemble.ar.forward:
            fewest_lengths = int(builder.sentence.bincount().min())
            count = max(options.candidates_per_length, math.ceil(count / fewest_lengths))
            count = (
                max(options.global_candidates, options.nbest)
                if options.global_candidates
                else count
            )
        weight, lm = options.eq7_lambda, self.language_model(options)
        bounded = weight > 0 and builder.upper_bound is not None
        allowed = len(self.symbols) - len(self.banned)
        width = max(options.top_tokens or allowed, count)
        if lm is None and options.repeats == "allow" and (bounded or not weight):
            width = count  # the k best paths use only each position's k best tokens
        width = min(width, allowed)
        # Without a bound the lattice holds the forward model's top tokens, whatever λ is.
        key = ("lattice", id(builder), width, weight if bounded else None, weight > 0)
        lattice = remember(memo, key, lambda: builder.build(weight, width))
        lattice = refine(builder, lattice, options, lm)
        found = paths.best_paths(lattice, options, lm, count)
        return paths.read_paths(lattice, found, lm is not None)

    def _beam(self, source: Sentences, options: DecodingOptions, given: dict[str, Any]) -> NBest:
        ensemble, bonus, lookahead = self.ensemble, None, None
        if options.token_mmi_weight:
            gains = torch.stack([m.word_gains(source, options.budget) for m in ensemble.lexical])
            bonus = options.token_mmi_weight * gains.mean(0)
            bonus[:, EOS] = 0
        if options.critic_weight:
            model = ensemble.ar.forward[0]
            lookahead = Lookahead(ensemble.critics[0], model, source, options.critic_weight)
        banned: Tensor = self.banned[self.banned != EOS].to(source.tokens.device)
        generator = self.beam_search(ensemble.ar.forward, options)
        generator.max_len = min(generator.max_len, ensemble.longest + 1)
        pure = bonus is None and options.diversity_rate <= 0
        return beam_candidates(generator, source, Guidance(banned, bonus, lookahead), pure, **given)

    def _rerank(
        self, source: Sentences, found: NBest, options: DecodingOptions, memo: Memo
    ) -> NBest:
        models = self.ensemble.ar
        rescorer = remember(memo, ("rescorer",), lambda: Rescorer(models, source, options.budget))
        return [rerank(group, options) for group in rescorer.score(found, options.eq3_lambda > 0)]
