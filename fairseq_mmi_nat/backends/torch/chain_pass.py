"""Running fixed-length NAT models within the memory budget: a beam of lengths, and their states."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.decoding.chain_lattice import Lengths
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.nat import Encoded
from fairseq_mmi_nat.models.nat_forward import NatForward
from fairseq_mmi_nat.tensors import Sentences, Slots, chunks, joined, length_mask, mean_probability


@dataclass(frozen=True)
class NatModels:
    """Ensembles average the forward models' probabilities and the backward models' scores."""

    forward: list[NatForward]
    backward: list[BackwardScorer]
    unwritable: Tensor  # ids that no reply may hold
    longest: int  # target length


class ChainPass:
    """Encodes a batch once, and decodes its lengths with any tokens revealed."""

    def __init__(
        self,
        models: NatModels,
        source: Sentences,
        choose_lengths: Callable[[np.ndarray], Lengths],
        budget: int,
    ) -> None:
        """`choose_lengths` gets the log-probabilities [B, L] of each source's lengths from 1."""
        self.models = models
        self.source = source
        self.budget = budget
        self.encoded = [self._encode(model) for model in models.forward]
        log_probs = mean_probability(
            [
                model.length_log_probs(encoded, models.longest)
                for model, encoded in zip(models.forward, self.encoded, strict=True)
            ]
        )
        self.chosen = choose_lengths(log_probs.detach().cpu().numpy())
        self.sentence = torch.from_numpy(self.chosen.sentence).to(log_probs.device)
        self.lengths = torch.from_numpy(self.chosen.lengths).to(log_probs.device)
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
    def first_states(self) -> list[Tensor]:
        return self.states(None, self.mask)

    def states(self, revealed: Tensor | None, wanted: Tensor) -> list[Tensor]:
        """Per forward model, the decoder's states [P, D] at the `wanted` slots."""

        def pieces(model: NatForward, encoded: Encoded) -> Iterator[Tensor]:
            for part in self._network_chunks(model, len(self.lengths), self.mask.size(1)):
                shown = None if revealed is None else revealed[part]
                out = model.decode(encoded.select(self.sentence[part]), self.lengths[part], shown)
                yield out[wanted[part, : out.size(1)]]

        pairs = zip(self.models.forward, self.encoded, strict=True)
        return [joined(pieces(*pair), int(wanted.sum())) for pair in pairs]

    def log_probs(self, states: list[Tensor], part: slice) -> Tensor:
        """[P, V] log p(y_t | x)."""
        return mean_probability(
            [
                model.logits(state[part]).log_softmax(-1, dtype=torch.float)
                for model, state in zip(self.models.forward, states, strict=True)
            ]
        )

    def slot_chunks(self, count: int) -> list[slice]:
        """Half the budget, since the lexical model works while a chunk's scores are held."""
        vocabulary = self.models.forward[0].embedding.num_embeddings
        cost = 4 * vocabulary * (3 + len(self.models.forward))
        return list(chunks(count, cost, self.budget // 2, self.lengths.device))
