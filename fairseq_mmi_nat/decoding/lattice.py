"""From the networks to a lattice: a beam of lengths, and the best tokens of each position."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.models.backward import BackwardModel
from fairseq_mmi_nat.models.nat import Encoded
from fairseq_mmi_nat.models.nat_forward import NatForward
from fairseq_mmi_nat.tensors import (
    PAD,
    Sentences,
    Slots,
    chunks,
    joined,
    length_mask,
    mean_probability,
    top_k,
)

SHORTLIST_SHARE = 1 / 16  # of the vocabulary; a longer shortlist costs more than scoring it all


@dataclass(frozen=True)
class Lattice:
    """Unweighted scores, so that one lattice serves many weights. An unused entry's `forward`
    is -inf."""

    sentence: np.ndarray  # [N] row of the source batch, ascending
    lengths: np.ndarray  # [N]
    length_log_probs: np.ndarray  # [N]
    tokens: np.ndarray  # [N, T, K]
    forward: np.ndarray  # [N, T, K] log p(y_t | x)
    backward: np.ndarray | None  # [N, T, K] log p(x | y_t)
    gain: np.ndarray | None  # [N, T, K] `backward` above that of a token which says nothing


@dataclass(frozen=True)
class NatModels:
    """Ensembles average the forward models' probabilities and the backward models' scores."""

    forward: list[NatForward]
    backward: list[BackwardModel]
    banned: Tensor  # ids that no reply may hold
    longest: int  # target length


def mean(values: list[Tensor]) -> Tensor:
    return values[0].float() if len(values) == 1 else torch.stack(values).float().mean(0)


def mean_if_all(values: list[Tensor | None]) -> Tensor | None:
    present = [value for value in values if value is not None]
    return mean(present) if len(present) == len(values) else None


class LatticeBuilder:
    """Encodes a batch once, and builds its lattices for any λ and any revealed tokens."""

    def __init__(
        self,
        models: NatModels,
        source: Sentences,
        lengths: int | Tensor,
        budget: int,
        shift: int = 0,
    ) -> None:
        """`lengths` is the width of the beam of lengths, or each sentence's one length [B]."""
        self.models, self.source, self.budget = models, source, budget
        self.encoded = [self._encode(model) for model in models.forward]
        log_probs = mean_probability(
            [
                model.length_log_probs(encoded, models.longest)
                for model, encoded in zip(models.forward, self.encoded, strict=True)
            ]
        )
        if log_probs.isnan().any():
            raise NotFiniteError
        if shift:
            log_probs = log_probs[
                :, (torch.arange(models.longest) - shift).clamp(0, models.longest - 1)
            ]
        if isinstance(lengths, int):
            best, classes = log_probs.topk(min(lengths, models.longest))
            self.sentence, rank = best.isfinite().nonzero(as_tuple=True)
            self.lengths = classes[self.sentence, rank] + 1
        else:
            self.sentence, self.lengths = torch.arange(len(source)).to(lengths), lengths
        self.length_log_probs = log_probs[self.sentence, self.lengths - 1]
        self.mask = length_mask(self.lengths, int(self.lengths.max()))

    def _network_chunks(self, model: NatForward, count: int, width: int) -> list[slice]:
        """A part of the budget, since the allocator holds on to more than is in use."""
        cost = model.working_bytes(self.source.tokens.size(1), width)
        return list(chunks(count, cost, self.budget // 4))

    def _encode(self, model: NatForward) -> Encoded:
        tokens, lengths = self.source.tokens, self.source.lengths
        parts = self._network_chunks(model, len(tokens), 0)
        return Encoded.join([model.encode(Sentences(tokens[p], lengths[p])) for p in parts])

    def slots(self, mask: Tensor) -> Slots:
        lattice, position = mask.nonzero(as_tuple=True)
        return Slots(self.sentence[lattice], position, self.lengths[lattice])

    @cached_property
    def upper_bound(self) -> Tensor | None:
        slots, models = self.slots(self.mask), self.models.backward
        return mean_if_all([model.upper_bound(self.source, slots, self.budget) for model in models])

    @cached_property
    def first_states(self) -> list[Tensor]:
        return self._states(None, self.mask)

    def _states(self, revealed: Tensor | None, wanted: Tensor) -> list[Tensor]:
        """Per forward model, the decoder's states [P, D] at the `wanted` slots."""

        def pieces(model: NatForward, encoded: Encoded) -> Iterator[Tensor]:
            for part in self._network_chunks(model, len(self.lengths), self.mask.size(1)):
                shown = None if revealed is None else revealed[part]
                out = model.decode(encoded.select(self.sentence[part]), self.lengths[part], shown)
                yield out[wanted[part, : out.size(1)]]

        pairs = zip(self.models.forward, self.encoded, strict=True)
        return [joined(pieces(*pair), int(wanted.sum())) for pair in pairs]

    def _forward(self, states: list[Tensor], part: slice) -> Tensor:
        """[P, V] log p(y_t | x)."""
        return mean_probability(
            [
                model.logits(state[part]).log_softmax(-1, dtype=torch.float)
                for model, state in zip(self.models.forward, states, strict=True)
            ]
        )

    def _backward(self, slots: Slots, tokens: Tensor) -> Tensor:
        return mean(
            [m.score(self.source, slots, tokens, self.budget) for m in self.models.backward]
        )

    def _slot_chunks(self, count: int) -> list[slice]:
        """Half the budget, since the lexical model works while a chunk's scores are held."""
        vocabulary = self.models.forward[0].embedding.num_embeddings
        cost = 4 * vocabulary * (3 + len(self.models.forward))
        return list(chunks(count, cost, self.budget // 2, self.lengths.device))

    def build(self, mmi_lambda: float, width: int, revealed: Tensor | None = None) -> Lattice:
        """`width` tokens for each slot that `revealed` [N, T] leaves as padding."""
        wanted = self.mask if revealed is None else self.mask & revealed.eq(PAD)
        slots = self.slots(wanted)
        states = self.first_states if revealed is None else self._states(revealed, wanted)
        exact = mmi_lambda > 0 and self.upper_bound is not None
        tokens = slots.sentence.new_empty(len(slots), width)
        forward, backward = torch.empty(2, *tokens.shape, device=tokens.device)
        for part in self._slot_chunks(len(slots)):
            scores = self._forward(states, part)
            if exact:
                best = self._best_by_mmi(scores, slots.select(part), mmi_lambda, width)
                forward[part], tokens[part], backward[part] = best
            else:
                scores.index_fill_(1, self.models.banned, -math.inf)
                forward[part], tokens[part] = top_k(scores, width)
        if mmi_lambda and not exact:
            backward = self._backward(slots, tokens)
        return self._padded(wanted, slots, tokens, forward, backward if mmi_lambda else None)

    def _best_by_mmi(
        self, forward: Tensor, slots: Slots, mmi_lambda: float, width: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The best tokens by Eq. 7 over the whole vocabulary: forward scores, ids, backward scores.

        Tokens are scored in the order of their bounds, until no other token's bound can win.
        Where that would take many, as at a high λ, all are scored at once.
        """
        assert self.upper_bound is not None
        weight = (mmi_lambda / slots.length)[:, None]
        bounds = self.upper_bound[slots.sentence].mul_(weight).add_(forward, alpha=1 - mmi_lambda)
        bounds.index_fill_(1, self.models.banned, -math.inf)
        allowed = forward.size(1) - len(self.models.banned)
        tokens = slots.sentence.new_empty(len(slots), width)
        backward = forward.new_empty(len(slots), width)
        rows, tried = torch.arange(len(slots), device=forward.device), 2 * width + 16
        while len(rows) and tried <= SHORTLIST_SHARE * allowed:
            limits, shortlist = top_k(bounds, tried)
            scores = self._backward(slots.select(rows), shortlist)
            mixed = (1 - mmi_lambda) * forward[rows[:, None], shortlist] + weight[rows] * scores
            best, places = mixed.topk(width)
            tokens[rows], backward[rows] = shortlist.gather(1, places), scores.gather(1, places)
            unsure = best[:, -1] < limits[:, -1]
            rows, bounds, tried = rows[unsure], bounds[unsure], 4 * tried
        if len(rows):
            rest, models = slots.select(rows), self.models.backward
            scores = mean([model.score_all(self.source, rest, self.budget) for model in models])
            mixed = forward[rows].mul_(1 - mmi_lambda).addcmul_(weight[rows], scores)
            _, places = top_k(mixed.index_fill_(1, self.models.banned, -math.inf), width)
            tokens[rows], backward[rows] = places, scores.gather(1, places)
        return forward.gather(1, tokens), tokens, backward

    def build_for(self, target: Sentences) -> Lattice:
        """The lattice whose one path is `target`, to score text from elsewhere."""
        slots, tokens = self.slots(self.mask), target.tokens[target.mask][:, None]
        pieces = (
            self._forward(self.first_states, part).gather(1, tokens[part])
            for part in self._slot_chunks(len(slots))
        )
        forward = joined(pieces, len(slots))
        backward = self._backward(slots, tokens) if self.models.backward else None
        return self._padded(self.mask, slots, tokens, forward, backward)

    def _padded(
        self, wanted: Tensor, slots: Slots, tokens: Tensor, forward: Tensor, backward: Tensor | None
    ) -> Lattice:
        mask = wanted.cpu().numpy()

        def spread(values: Tensor, fill: float) -> np.ndarray:
            flat = values.cpu().numpy()
            if np.isnan(flat).any():
                raise NotFiniteError
            padded = np.full((*mask.shape, flat.shape[1]), fill, flat.dtype)
            padded[mask] = flat
            return padded

        gain = None
        if backward is not None:
            neutral = mean_if_all([m.neutral_score(self.source) for m in self.models.backward])
            floor = backward.amin(1) if neutral is None else neutral[slots.sentence]
            gain = backward - floor[:, None]
        return Lattice(
            self.sentence.cpu().numpy(),
            self.lengths.cpu().numpy(),
            self.length_log_probs.cpu().numpy(),
            spread(tokens, PAD),
            spread(forward, -math.inf),
            None if backward is None else spread(backward, 0),
            None if gain is None else spread(gain, 0),
        )
