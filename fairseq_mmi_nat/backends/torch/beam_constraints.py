"""Lexical constraints, inside a step of fairseq's beam search or sampling."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.search.constraints.automata import DEAD, follow, needs_after

Expansions = tuple[Tensor, Tensor, Tensor]  # carried scores, tokens, parents: each [B, count]
Step = Callable[..., Expansions]
GIVEN_UP = -1e9
"""The score of the </s> that ends a sentence which cannot go on. fairseq would fail the batch."""


def giving_up(plain_step: Step) -> Step:
    def step(
        step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
    ) -> Expansions:
        carried, tokens, parents = plain_step(step, log_probs, scores, prefixes, rows)
        dead = carried.isinf().all(1, keepdim=True)
        return carried.masked_fill(dead, GIVEN_UP), tokens.masked_fill(dead, EOS), parents

    return step


def sampling_what_is_left(sampling_step: Step, renormalise: bool) -> Step:
    """fairseq's sampler fails on a hypothesis that cannot go on, and lets a finished one go on.

    Its top-p takes probabilities to sum to 1, which under constraints they do not.
    """

    def step(
        step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
    ) -> Expansions:
        ended = prefixes[:, 1:].eq(EOS).any(1).view(len(rows), -1)
        mass = log_probs.logsumexp(2)
        dead = mass.isinf()
        shift = torch.where(dead | (mass < -50) | renormalise, mass, 0)
        usable = (log_probs - shift[..., None]).masked_fill(dead[..., None], 0)
        carried, tokens, parents = sampling_step(step, usable, scores, prefixes, rows)
        return carried + shift.masked_fill(ended, -math.inf).gather(1, parents), tokens, parents

    return step


class ConstrainedStep:
    """Makes a step of fairseq's search obey constraints, for replies of at most `limit` tokens.

    Where a hypothesis has `no_rivals`, nothing could take its place once it has spelt a banned
    word. So it may not, even to make a longer word of it.
    """

    def __init__(self, constraints: Constraints, limit: int, no_rivals: bool) -> None:
        self.needed = constraints.needed
        self.compiled = constraints.automata
        self.limit = limit
        self.no_rivals = no_rivals
        self.bans = int(constraints.bans > 0)  # how many of the automata are for bans
        automata = self.compiled.automata
        self.only_bans = self.compiled._replace(forced=np.zeros(0, np.int64))
        self.has_banks = len(automata.starts) > self.bans
        self.states: dict[tuple[int, ...], np.ndarray] = {(): automata.starts}
        self.tables: dict[tuple[bytes, int], Tensor] = {}

    def around(self, plain_step: Step) -> Step:
        def step(
            step: int, log_probs: Tensor, scores: Tensor, prefixes: Tensor, rows: Tensor
        ) -> Expansions:
            texts = list(map(tuple, prefixes[:, 1:].tolist()))
            if step:
                self.states = {text: self._after(text) for text in texts}
            tables = [self._needs(self.states[text], step, log_probs) for text in texts]
            needs = torch.stack(tables).view_as(log_probs)
            room = max(self.limit - step - 1, 0)
            log_probs = log_probs.masked_fill((needs == DEAD) | (needs > room), -math.inf)
            if not self.has_banks:
                return plain_step(step, log_probs, scores, prefixes, rows)
            banks = needs[log_probs.isfinite()].unique().tolist() or [0]
            offered = [log_probs.masked_fill(needs != need, -math.inf) for need in banks]
            best = [plain_step(step, bank, scores, prefixes, rows) for bank in offered]
            return _in_turns(best, 2 * log_probs.size(1))

        return step

    def _after(self, text: tuple[int, ...]) -> np.ndarray:
        """A dead text keeps some state, which does no harm: its score is -inf."""
        states = self.states[text[:-1]].copy()
        follow(self.compiled, states, len(text) - 1, text[-1], states)
        return states

    def _needs(self, states: np.ndarray, position: int, like: Tensor) -> Tensor:
        """[V] how many tokens of required words are missing after each token, or DEAD."""
        key = (states.tobytes(), min(position, len(self.compiled.forced)))
        if key not in self.tables:
            tokens = np.arange(like.size(2))
            needs = needs_after(self.compiled, states, position, tokens)
            if self.bans and (self.has_banks or self.no_rivals):
                spelt = needs_after(self.only_bans, states[:1], position, tokens)
            else:
                spelt = needs
            needs = np.where(needs == DEAD, DEAD, needs - self.bans * spelt)
            if self.bans and self.no_rivals:
                needs[(spelt > 0) & ~np.isin(tokens, self.needed)] = DEAD
            ready = position >= len(self.compiled.forced) and not self.compiled.need(states)
            needs[EOS] = 0 if ready else DEAD
            self.tables[key] = torch.from_numpy(needs.astype(np.int16)).to(like.device)
        return self.tables[key]


def _in_turns(banks: list[Expansions], count: int) -> Expansions:
    """Each bank's best, then each one's second, and so on (Hu et al. 2019)."""
    ranked = []
    for carried, *rest in banks:
        order = carried.argsort(dim=1, descending=True, stable=True)
        ranked.append([part.gather(1, order) for part in (carried, *rest)])
    carried, tokens, parents = (torch.stack(x, 2).flatten(1) for x in zip(*ranked, strict=True))
    if (missing := count - carried.size(1)) > 0:  # or fairseq would shrink the beam for good
        carried = torch.nn.functional.pad(carried, (0, missing), value=-math.inf)
        tokens, parents = (torch.nn.functional.pad(x, (0, missing)) for x in (tokens, parents))
    order = carried.isinf().int().argsort(dim=1, stable=True)[:, :count]
    return carried.gather(1, order), tokens.gather(1, order), parents.gather(1, order)
