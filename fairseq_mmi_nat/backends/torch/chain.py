"""From fixed-length NAT models to chain lattices: each position's best tokens by Eq. 7."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.decoding.candidate import NotFiniteError
from fairseq_mmi_nat.decoding.chain_lattice import ChainLattice, Lengths
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.nat import Encoded, NatForward
from fairseq_mmi_nat.tensors import (
    Sentences,
    Slots,
    chunks,
    joined,
    length_mask,
    mean,
    mean_if_all,
    mean_probability,
    top_k,
)

SHORTLIST_SHARE = 1 / 16  # of the vocabulary; a longer shortlist costs more than scoring it all


class LatticeBuilder:
    """The `ChainBuilder` of a run. It encodes a batch once, and works within a memory budget.

    An ensemble averages the forward models' probabilities and the backward models' scores.
    """

    def __init__(
        self,
        forward: list[NatForward],
        backward: list[BackwardScorer],
        source: Sentences,
        unwritable: Tensor,
        choose_lengths: Callable[[np.ndarray], Lengths],
        longest: int,
        budget: int,
    ) -> None:
        """`choose_lengths` gets the log-probabilities [B, L] of the lengths from 1 to `longest`."""
        self.forward = forward
        self.backward = backward
        self.source = source
        self.unwritable = unwritable
        self.budget = budget
        self.needed = np.zeros(0, np.int64)
        self.threads = torch.get_num_threads()
        self.vocabulary_size = forward[0].embedding.num_embeddings - len(unwritable)
        self.encoded = [self._encode(model) for model in forward]
        pairs = zip(forward, self.encoded, strict=True)
        log_probs = mean_probability([model.length_log_probs(x, longest) for model, x in pairs])
        self.chosen = choose_lengths(log_probs.detach().cpu().numpy())
        self.sentence = torch.from_numpy(self.chosen.sentence).to(log_probs.device)
        self.lengths = torch.from_numpy(self.chosen.lengths).to(log_probs.device)
        self.mask = length_mask(self.lengths, int(self.lengths.max()))

    def _network_chunks(self, model: NatForward, count: int, width: int) -> list[slice]:
        """A part of the budget, since the allocator holds on to more than is in use."""
        cost = model.working_bytes(self.source.tokens.size(1), width)
        return list(chunks(count, cost, self.budget // 4))

    def _encode(self, model: NatForward) -> Encoded:
        parts = self._network_chunks(model, len(self.source), 0)
        return Encoded.join([model.encode(self.source.take(part)) for part in parts])

    def slots(self, mask: Tensor) -> Slots:
        lattice, position = mask.nonzero(as_tuple=True)
        return Slots(self.sentence[lattice], position, self.lengths[lattice])

    @cached_property
    def first_states(self) -> list[Tensor]:
        return self.states(None, self.mask)

    def states(self, revealed: Tensor | None, wanted: Tensor) -> list[Tensor]:
        """Per forward model, the decoder's states [P, D] at the `wanted` slots."""

        def pieces(model: NatForward, encoded: Encoded) -> Iterator[Tensor]:
            for part in self._network_chunks(model, len(self.lengths), self.mask.size(1)):
                shown = None if revealed is None else revealed[part]
                out = model.decode(encoded.select(self.sentence[part]), self.lengths[part], shown)
                yield out[wanted[part, : out.size(1)]]

        pairs = zip(self.forward, self.encoded, strict=True)
        return [joined(pieces(*pair), int(wanted.sum())) for pair in pairs]

    def log_probs(self, states: list[Tensor], part: slice) -> Tensor:
        """[P, V] log p(y_t | x)."""
        return mean_probability(
            [
                model.logits(state[part]).log_softmax(-1, dtype=torch.float)
                for model, state in zip(self.forward, states, strict=True)
            ]
        )

    def slot_chunks(self, count: int) -> list[slice]:
        """Half the budget, since the lexical model works while a chunk's scores are held."""
        vocabulary = self.forward[0].embedding.num_embeddings
        cost = 4 * vocabulary * (3 + len(self.forward))
        return list(chunks(count, cost, self.budget // 2, self.lengths.device))

    @property
    def has_bound(self) -> bool:
        return self.upper_bound is not None

    @cached_property
    def upper_bound(self) -> Tensor | None:
        slots, models = self.slots(self.mask), self.backward
        return mean_if_all([model.upper_bound(self.source, slots, self.budget) for model in models])

    def _backward(self, slots: Slots, tokens: Tensor) -> Tensor:
        return mean([m.score(self.source, slots, tokens, self.budget) for m in self.backward])

    def build(
        self, mmi_lambda: float, width: int, revealed: Tensor | np.ndarray | None = None
    ) -> ChainLattice:
        if revealed is not None:
            revealed = torch.as_tensor(revealed, device=self.mask.device)
        wanted = self.mask if revealed is None else self.mask & revealed.eq(PAD)
        slots = self.slots(wanted)
        states = self.first_states if revealed is None else self.states(revealed, wanted)
        exact = mmi_lambda > 0 and self.has_bound
        tokens = slots.sentence.new_empty(len(slots), width + len(self.needed))
        forward, backward = torch.empty(2, *tokens.shape, device=tokens.device)
        needed = torch.from_numpy(self.needed).to(tokens.device)
        tokens[:, width:] = needed
        for part in self.slot_chunks(len(slots)):
            scores = self.log_probs(states, part)
            forward[part, width:] = scores[:, needed]
            top = (part, slice(width))
            if exact:
                best = self._best_by_mmi(scores, slots.select(part), mmi_lambda, width)
                forward[top], tokens[top], backward[top] = best
            else:
                scores.index_fill_(1, self.unwritable, -math.inf)
                forward[top], tokens[top] = top_k(scores, width)
        if mmi_lambda and not exact:
            backward = self._backward(slots, tokens)
        elif mmi_lambda and len(needed):
            backward[:, width:] = self._backward(slots, tokens[:, width:].contiguous())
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
        bounds.index_fill_(1, self.unwritable, -math.inf)
        tokens = slots.sentence.new_empty(len(slots), width)
        backward = forward.new_empty(len(slots), width)
        rows = torch.arange(len(slots), device=forward.device)
        tried = 2 * width + 16
        while len(rows) and tried <= SHORTLIST_SHARE * self.vocabulary_size:
            limits, shortlist = top_k(bounds, tried)
            scores = self._backward(slots.select(rows), shortlist)
            mixed = (1 - mmi_lambda) * forward[rows[:, None], shortlist] + weight[rows] * scores
            best, places = mixed.topk(width)
            tokens[rows], backward[rows] = shortlist.gather(1, places), scores.gather(1, places)
            unsure = best[:, -1] < limits[:, -1]
            rows, bounds, tried = rows[unsure], bounds[unsure], 4 * tried
        if len(rows):
            rest, models = slots.select(rows), self.backward
            scores = mean([model.score_all(self.source, rest, self.budget) for model in models])
            mixed = forward[rows].mul_(1 - mmi_lambda).addcmul_(weight[rows], scores)
            _, places = top_k(mixed.index_fill_(1, self.unwritable, -math.inf), width)
            tokens[rows], backward[rows] = places, scores.gather(1, places)
        return forward.gather(1, tokens), tokens, backward

    def build_for(self, target: Sentences) -> ChainLattice:
        """The lattice whose one path is `target`, to score text from elsewhere."""
        slots, tokens = self.slots(self.mask), target.tokens[target.mask][:, None]
        pieces = (
            self.log_probs(self.first_states, part).gather(1, tokens[part])
            for part in self.slot_chunks(len(slots))
        )
        forward = joined(pieces, len(slots))
        backward = self._backward(slots, tokens) if self.backward else None
        return self._padded(self.mask, slots, tokens, forward, backward)

    def _padded(
        self, wanted: Tensor, slots: Slots, tokens: Tensor, forward: Tensor, backward: Tensor | None
    ) -> ChainLattice:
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
            neutral = mean_if_all([m.neutral_score(self.source) for m in self.backward])
            floor = backward.amin(1) if neutral is None else neutral[slots.sentence]
            gain = backward - floor[:, None]
        return ChainLattice(
            *self.chosen,
            spread(tokens, PAD),
            spread(forward, -math.inf),
            None if backward is None else spread(backward, 0),
            None if gain is None else spread(gain, 0),
        )
