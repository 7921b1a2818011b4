"""The non-autoregressive encoder-decoder of section 4.2, which both directions use."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn
from torch.nn.functional import linear

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.layers import (
    DecoderLayer,
    EncoderLayer,
    VocabularyAttention,
    learned_positions,
    padding_bias,
)
from fairseq_mmi_nat.tensors import Sentences, length_mask, longest


@dataclass(frozen=True)
class Encoded:
    states: Tensor  # [B, S, D]
    lengths: Tensor  # [B]
    memories: list[Tensor]  # per decoder layer, its keys and values [B, S, 2D]

    def select(self, rows: Tensor) -> "Encoded":
        return Encoded(self.states[rows], self.lengths[rows], [m[rows] for m in self.memories])

    @classmethod
    def join(cls, parts: list["Encoded"]) -> "Encoded":
        """Concatenate batches of the same width."""
        if len(parts) == 1:
            return parts[0]
        states = torch.cat([part.states for part in parts])
        lengths = torch.cat([part.lengths for part in parts])
        layers = zip(*(part.memories for part in parts), strict=True)
        return cls(states, lengths, [torch.cat(layer) for layer in layers])


def copy_index(source_lengths: Tensor, target_lengths: Tensor, width: int) -> Tensor:
    """[N, width] source positions from 0: round(n * i / m) counted from 1, halves going up."""
    n, m = source_lengths[:, None], target_lengths[:, None]
    i = torch.arange(1, width + 1, device=n.device)
    return ((2 * n * i + m) // (2 * m)).clamp_min(1).minimum(n) - 1


def vocabulary_attention_layers(spec: str, layers: int) -> list[str]:
    """The numbers of the layers that Eq. 9 follows. It stands between layers, never last."""
    possible = [str(number) for number in range(1, layers)]
    chosen = {"all": possible, "none": []}.get(spec, spec.split(","))
    if not set(chosen) <= set(possible):
        raise UserError(
            f"--vocab-attention-layers {spec}: give all, none, or layer numbers below {layers}"
        )
    return chosen


class NatTransformer(nn.Module):
    def __init__(
        self,
        cfg: NatConfig,
        embedding: nn.Embedding,
        encoder_layers: int,
        decoder_layers: int,
        vocabulary_layers: list[str],
        decoder_positions: int = 0,
    ) -> None:
        super().__init__()
        width = cfg.embed_dim
        self.cfg = cfg
        self.embedding = embedding
        self.dropout = FairseqDropout(cfg.dropout)
        self.encoder_positions = learned_positions(cfg.max_positions, width)
        self.encoder: Any = nn.ModuleList(EncoderLayer(cfg) for _ in range(encoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder_positions = learned_positions(decoder_positions or cfg.max_positions, width)
        self.decoder: Any = nn.ModuleList(DecoderLayer(cfg) for _ in range(decoder_layers))
        self.decoder_norm = nn.LayerNorm(width)
        self.vocabulary_attention = nn.ModuleDict(
            {number: VocabularyAttention(width) for number in vocabulary_layers}
        )

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens) * math.sqrt(self.cfg.embed_dim)

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, self.embedding.weight)

    def encode(self, source: Sentences) -> Encoded:
        states = self.embed(source.tokens) + self.encoder_positions[: source.tokens.size(1)]
        states, bias = self.dropout(states), padding_bias(source.mask)
        for layer in self.encoder:
            states = layer.transform(layer.attend(states, bias))
        return self.remembered(self.encoder_norm(states), source.lengths)

    def remembered(self, states: Tensor, lengths: Tensor) -> Encoded:
        """The encoder's states, with each decoder layer's keys and values for them."""
        memories = [layer.source_attention.memory(states) for layer in self.decoder]
        return Encoded(states, lengths, memories)

    def decoder_input(self, encoded: Encoded, lengths: Tensor, width: int) -> Tensor:
        copied = copy_index(encoded.lengths, lengths, width)
        return encoded.states.gather(1, copied[..., None].expand(-1, -1, self.cfg.embed_dim))

    def decode(
        self,
        encoded: Encoded,
        lengths: Tensor,
        revealed: Tensor | None = None,
        hints: Tensor | None = None,
        width: int | None = None,
    ) -> Tensor:
        """States [N, T, D] for targets of `lengths` [N]. Giving T as `width` spares a GPU a wait.

        `revealed` and `hints` are tokens [N, T], padding where there is none. The first replace
        the copied input (glancing, mask-predict), the second Eq. 9 (scheduled sampling).
        """
        width = longest(lengths) if width is None else width
        mask = length_mask(lengths, width)
        states = self.decoder_input(encoded, lengths, width)
        if revealed is not None:
            revealed = revealed[:, :width]
            states = torch.where(revealed.ne(PAD)[..., None], self.embed(revealed), states)
        states = self.dropout(states + self.decoder_positions[:width])
        bias = padding_bias(mask)
        source_bias = padding_bias(length_mask(encoded.lengths, encoded.states.size(1)))
        for number, (layer, memory) in enumerate(zip(self.decoder, encoded.memories, strict=True)):
            states = layer.attend_source(layer.attend(states, bias), memory, source_bias)
            states = layer.transform(states)
            if (name := str(number + 1)) in self.vocabulary_attention:
                states = self.vocabulary_attention[name](states, mask, self.embedding.weight, hints)
        return self.decoder_norm(states)

    def working_bytes(self, source_length: int, target_length: int) -> int:
        """A generous estimate of the memory that decoding one sentence takes at its peak."""
        cfg, longest = self.cfg, max(source_length, target_length)
        vocabulary = 2 * self.embedding.num_embeddings if self.vocabulary_attention else 0
        per_position = (
            max(vocabulary, 2 * cfg.ffn_dim, 5 * cfg.attention_heads * longest)
            + (12 + 2 * len(self.decoder)) * cfg.embed_dim
        )
        return 4 * longest * per_position
