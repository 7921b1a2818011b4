"""Candidates from fairseq's beam search, guided by a critic or by per-token backward gains."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from fairseq.search import DiverseBeamSearch, Sampling
from torch import Tensor

from fairseq_mmi_nat.backends.torch.beam_rules import (
    GIVEN_UP,
    BeamRules,
    Expansions,
    giving_up,
    sampling_what_is_left,
)
from fairseq_mmi_nat.backends.torch.proposer import Proposer
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import FREE
from fairseq_mmi_nat.decoding.course import Course, memo_key, shared_control
from fairseq_mmi_nat.decoding.lengths import length_limit, shortest_within
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.stages import Stage, search_options
from fairseq_mmi_nat.models import teacher_forcing
from fairseq_mmi_nat.models.critic import Critic
from fairseq_mmi_nat.tensors import Sentences, mean_if_all


class Lookahead:
    """The critic's value of a prefix after each of several next tokens."""

    def __init__(self, critic: Critic, model: Any, source: Sentences, weight: float) -> None:
        self.critic, self.model, self.weight = critic, model, weight
        self.encoded = teacher_forcing.encode(model, source)

    def values(self, rows: Tensor, prefixes: Tensor, following: Tensor) -> Tensor:
        """[N, K] for prefixes [N, T] of the sources `rows`, and next tokens [N, K].

        One decoder pass: the K tokens all stand at position T and cannot see one another.
        """
        decoder, start, count = self.model.decoder, prefixes.size(1), following.size(1)
        order = torch.arange(start + count, device=prefixes.device)
        hidden = (order > order[:, None]) | ((order >= start) & (order != order[:, None]))
        positions = decoder.embed_positions(prefixes.new_full((1, start + 1), EOS))
        states = teacher_forcing.run_decoder(
            decoder,
            decoder.embed_tokens(torch.cat([prefixes, following], 1)),
            positions[:, order.clamp_max(start)],
            hidden,
            self.model.encoder.reorder_encoder_out(self.encoded, rows),
        )
        return self.critic.value(states[:, start:])

    def step(
        self, step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
    ) -> Expansions:
        """Rank by log-probability + w value, and carry on the log-probability alone."""
        beam = log_probs.size(1)
        prefixes = prefixes.unflatten(0, (-1, beam))
        if step == 0:  # every parent is the same empty prefix
            log_probs, prefixes = log_probs[:, :1], prefixes[:, :1]
        else:
            log_probs = log_probs + scores[:, :, step - 1, None]
        # One more than the beam: it fills even from one parent whose </s> is among the best.
        carried, tokens = log_probs.topk(min(beam + 1, log_probs.size(2)))
        owners = rows.repeat_interleave(tokens.size(1))
        values = self.values(owners, prefixes.flatten(0, 1), tokens.flatten(0, 1))
        ranked = (carried + self.weight * values.view_as(carried)).flatten(1)
        best = ranked.topk(min(2 * beam, ranked.size(1))).indices
        parents = best // tokens.size(2)
        return carried.flatten(1).gather(1, best), tokens.flatten(1).gather(1, best), parents


@dataclass(frozen=True)
class Guidance:
    banned: Tensor  # ids that no reply may hold
    bonus: Tensor | None = None  # [B, V] weighted backward gain of each token
    lookahead: Lookahead | None = None
    forced: int = 0  # steps whose tokens are given, and so may be any
    rules: BeamRules | None = None
    penalties: Tensor | None = None  # [B, V]

    def around(self, plain_step: Callable[..., Expansions]) -> Callable[..., Expansions]:
        """A step of fairseq's search, with the guidance applied."""
        choose = plain_step if self.lookahead is None else self.lookahead.step
        choose = giving_up(choose if self.rules is None else self.rules.around(choose))

        def step(
            step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
        ) -> Expansions:
            if step >= self.forced:
                log_probs.index_fill_(2, self.banned, -math.inf)
            if self.bonus is not None:
                bonus, seen = self.bonus[rows, None], prefixes.view(len(rows), -1, step + 1)
                paid = bonus.expand_as(log_probs).gather(2, seen).clamp_min(0)
                log_probs = log_probs + bonus
                # A gain is paid once; a token's later copies keep only a loss.
                log_probs.scatter_(2, seen, log_probs.gather(2, seen) - paid)
            if self.penalties is not None:
                log_probs = log_probs - self.penalties[rows, None]
            return choose(step, log_probs, scores, prefixes, rows)

        return step


def without_twins(diverse_step: Callable[..., Expansions]) -> Callable[..., Expansions]:
    """Groups may agree despite their penalty. Then only the first keeps the candidate."""

    def step(
        step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
    ) -> Expansions:
        carried, tokens, parents = diverse_step(step, log_probs, scores, prefixes, rows)
        before = prefixes.view(len(rows), -1, step + 1)
        texts = torch.cat([before.take_along_dim(parents[..., None], 1), tokens[..., None]], 2)
        same = (texts[:, :, None] == texts[:, None]).all(3) & carried[:, None].isfinite()
        carried = carried.masked_fill(same.tril(-1).any(2), -math.inf)
        order = carried.isinf().int().argsort(dim=1, stable=True)
        return carried.gather(1, order), tokens.gather(1, order), parents.gather(1, order)

    return step


def beam_candidates(
    generator: Any, source: Sentences, guidance: Guidance, pure_scores: bool, **given: Any
) -> NBest:
    """`pure_scores` says that the search adds nothing to the model's log-probabilities."""
    if isinstance(generator.search, DiverseBeamSearch):
        # With one candidate for each place in the beam, a finished reply would have to go on.
        generator.search.candidate_multiple, pure_scores = 2, False
        generator.search.step = without_twins(generator.search.step)
    if isinstance(generator.search, Sampling):
        ruled = guidance.rules is not None or guidance.penalties is not None
        generator.search.step = sampling_what_is_left(generator.search.step, ruled)
    generator.search.step = guidance.around(generator.search.step)
    ended = source.with_eos()
    sample = {"net_input": {"src_tokens": ended.tokens, "src_lengths": ended.lengths}}
    return [
        [
            Candidate(
                tuple(found["tokens"][:-1].tolist()),
                ar_forward=found["positional_scores"].cpu().numpy() if pure_scores else None,
            )
            for found in hypotheses
            if found["positional_scores"][-1] > GIVEN_UP / 2
        ]
        for hypotheses in generator.generate(None, sample, **given)
    ]


class BeamProposer(Proposer):
    def stages(
        self, options: DecodingOptions, given: dict[str, Any], courses: Sequence[Course] = ()
    ) -> list[Stage]:
        search = self._by_length if options.match_source_len else self._search
        key = memo_key(courses, search_options(options))
        return [Stage(lambda source: search(source, options, given, courses), key)]

    def score(
        self, source: Sentences, replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        """The reranker, which is the same model, gives them their scores."""
        return [Candidate(tuple(reply)) for reply in replies]

    def _search(
        self,
        source: Sentences,
        options: DecodingOptions,
        given: dict[str, Any],
        courses: Sequence[Course],
    ) -> NBest:
        ensemble, bonus, lookahead = self.ensemble, None, None
        if options.token_mmi_weight:
            models = self.resources.backward_models(options)
            gains = mean_if_all([model.word_gains(source, options.budget) for model in models])
            assert gains is not None
            bonus = options.token_mmi_weight * gains
            bonus[:, EOS] = 0
        if options.critic_weight:
            model = ensemble.ar.forward[0]
            lookahead = Lookahead(ensemble.critics[0], model, source, options.critic_weight)
        banned = self.resources.banned[self.resources.banned != EOS].to(source.tokens.device)
        generator = self.resources.beam_search(ensemble.ar.forward, options)
        generator.max_len = min(generator.max_len, ensemble.longest + 1)
        # As in fairseq, the limit follows the batch's longest source, with its </s>.
        width = source.tokens.size(1) + (not options.match_source_len)
        limit = length_limit(options, width, ensemble.longest)
        generator.max_len_a, generator.max_len_b = 0, limit
        free = options.min_len < 1 and not options.match_source_len
        generator.min_len = 0 if free else shortest_within(options, limit)
        forced = 0 if (prefix := given.get("prefix_tokens")) is None else prefix.size(1)
        control, rules, penalties = shared_control(courses), None, None
        if control is not FREE:
            rules = BeamRules(control, limit, options.sampling or generator.beam_size == 1)
            forced = max(forced, len(control.rules.forced))
        if costs := [course.penalties for course in courses if course.penalties is not None]:
            penalties = torch.from_numpy(np.stack(costs)).float().to(banned.device)
        guidance = Guidance(banned, bonus, lookahead, forced, rules, penalties)
        pure = bonus is None and penalties is None and options.diversity_rate <= 0
        return beam_candidates(generator, source, guidance, pure, **given)

    def _by_length(
        self,
        source: Sentences,
        options: DecodingOptions,
        given: dict[str, Any],
        courses: Sequence[Course],
    ) -> NBest:
        """fairseq has one limit for a batch, so sources of each length are searched apart."""
        found: dict[int, list[Candidate]] = {}
        for length in source.lengths.unique():
            rows = source.lengths.eq(length).nonzero()[:, 0]
            own = {name: x[rows] if torch.is_tensor(x) else x for name, x in given.items()}
            picked = [courses[row] for row in rows.tolist() if courses]
            groups = self._search(source.select(rows), options, own, picked)
            found.update(zip(rows.tolist(), groups, strict=True))
        return [found[row] for row in range(len(source))]
