"""Candidates from fairseq's beam search, guided by a critic or by per-token backward gains."""

import math
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from fairseq.search import DiverseBeamSearch, Sampling
from fairseq.utils import set_torch_seed
from torch import Tensor

from fairseq_mmi_nat.backends.torch.beam_constraints import (
    GIVEN_UP,
    ConstrainedStep,
    Expansions,
    Step,
    giving_up,
    sampling_what_is_left,
)
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED
from fairseq_mmi_nat.decoding.fairseq_flags import FairseqGenerationFlags
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import ar_pair
from fairseq_mmi_nat.models.critic import Critic
from fairseq_mmi_nat.tensors import Sentences

MakeGenerator = Callable[[list[Any], Namespace], Any]
"""Makes fairseq's `SequenceGenerator` from AR forward models and its generation settings."""

# We serve these for every kind of system, so fairseq's beam search must not.
_SERVED_BY_US = ("score_reference", "print_alignment", "match_source_len", "constraints")


class Lookahead:
    """The critic's value of a prefix after each of several next tokens."""

    def __init__(self, critic: Critic, model: Any, source: Sentences, weight: float) -> None:
        self.critic, self.model, self.weight = critic, model, weight
        self.encoded = ar_pair.encode(model, source)

    def values(self, rows: Tensor, prefixes: Tensor, following: Tensor) -> Tensor:
        """[N, K] for prefixes [N, T] of the sources `rows`, and next tokens [N, K].

        One decoder pass: the K tokens all stand at position T and cannot see one another.
        """
        decoder, start, count = self.model.decoder, prefixes.size(1), following.size(1)
        order = torch.arange(start + count, device=prefixes.device)
        hidden = (order > order[:, None]) | ((order >= start) & (order != order[:, None]))
        positions = decoder.embed_positions(prefixes.new_full((1, start + 1), EOS))
        states = ar_pair.run_decoder(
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


def fairseq_settings(options: DecodingOptions, limit: int, vocabulary_size: int) -> Namespace:
    """The settings of fairseq's generator, for replies of at most `limit` tokens."""
    beam = min(max(options.beam, options.nbest), vocabulary_size - 1)  # as fairseq cuts it
    if (groups := options.diverse_beam_groups) > 0 and beam % groups:
        raise UserError(f"--diverse-beam-groups {groups} does not divide --beam {beam}")
    may_be_blank = options.min_len < 1 and not options.match_source_len
    settings = {x.name: getattr(options, x.name) for x in fields(FairseqGenerationFlags)}
    settings |= dict.fromkeys(_SERVED_BY_US, False) | {
        "beam": beam,
        "sampling_topk": min(options.sampling_topk or -1, vocabulary_size),  # off is -1 to fairseq
        "sampling_topp": options.sampling_topp or -1.0,
        "min_len": 0 if may_be_blank else options.shortest_within(limit),
        "max_len_a": 0,
        "max_len_b": limit,
    }
    return Namespace(**settings)


class Guidance:
    """All that we add to the steps of fairseq's search, for one batch."""

    bonus: Tensor | None = None  # [B, V] the weighted backward gain of each token
    lookahead: Lookahead | None = None
    constraints: ConstrainedStep | None = None
    penalties: Tensor | None = None  # [B, V]

    def __init__(
        self,
        unwritable: Tensor,
        prefix_tokens: Tensor | None,
        setups: Sequence[SearchSetup],
        settings: Namespace,
    ) -> None:
        constraints, self.sampler = setups[0].constraints, setups[0].sampler
        self.unwritable = unwritable[unwritable != EOS]
        self.prefix_tokens = prefix_tokens
        self.has_sibling_penalty = settings.diversity_rate > 0
        given = 0 if prefix_tokens is None else prefix_tokens.size(1)
        self.forced = max(given, len(constraints.automata.forced))  # steps that may write any token
        if constraints is not UNCONSTRAINED:
            no_rivals = settings.sampling or settings.beam == 1
            self.constraints = ConstrainedStep(constraints, settings.max_len_b, no_rivals)
        if costs := [setup.penalties for setup in setups if setup.penalties is not None]:
            self.penalties = torch.from_numpy(np.stack(costs)).float().to(unwritable.device)

    def search(self, generator: Any, source: Sentences) -> NBest:
        """Run fairseq's generator. Its scores are kept if they are the model's own."""
        search = generator.search
        is_pure = self.bonus is None and self.penalties is None and not self.has_sibling_penalty
        if isinstance(search, DiverseBeamSearch):
            is_pure = False
            # With one candidate for each place in the beam, a finished reply would have to go on.
            search.candidate_multiple = 2
            search.step = without_twins(search.step)
        if isinstance(search, Sampling):
            narrowed = self.constraints is not None or self.penalties is not None
            search.step = sampling_what_is_left(search.step, narrowed)
        search.step = self.around(search.step)
        ended = source.with_eos()
        sample = {"net_input": {"src_tokens": ended.tokens, "src_lengths": ended.lengths}}
        seed = self.sampler and int(self.sampler.random.integers(2**62))
        with set_torch_seed(seed) if seed else nullcontext():
            groups = generator.generate(None, sample, prefix_tokens=self.prefix_tokens)
        return [
            [
                Candidate(
                    tuple(hypothesis["tokens"][:-1].tolist()),
                    ar_forward=scores.cpu().numpy() if is_pure else None,
                )
                for hypothesis in hypotheses
                if (scores := hypothesis["positional_scores"]).min() > GIVEN_UP / 2  # no dead end
            ]
            for hypotheses in groups
        ]

    def around(self, plain_step: Step) -> Step:
        """A step of fairseq's search, with the guidance applied."""
        choose = plain_step if self.lookahead is None else self.lookahead.step
        choose = giving_up(choose if self.constraints is None else self.constraints.around(choose))

        def step(
            step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
        ) -> Expansions:
            if step >= self.forced:
                log_probs.index_fill_(2, self.unwritable, -math.inf)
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


def without_twins(diverse_step: Step) -> Step:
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
