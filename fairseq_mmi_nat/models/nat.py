"""The non-autoregressive encoder-decoder of section 4.2, and the forward model built on it."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import layers
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.models.layers import dense, learned_positions, padding_bias
from fairseq_mmi_nat.models.loss import LossTerm, padded_loss
from fairseq_mmi_nat.tensors import Sentences, length_mask, longest, pick, put_back

MAX_LENGTH_DIFFERENCE = 20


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
        by_layer = zip(*(part.memories for part in parts), strict=True)
        return cls(states, lengths, [torch.cat(memories) for memories in by_layer])


def copy_index(source_lengths: Tensor, target_lengths: Tensor, width: int) -> Tensor:
    """[N, width] source positions from 0: round(n * i / m) counted from 1, halves going up."""
    n, m = source_lengths[:, None], target_lengths[:, None]
    i = torch.arange(1, width + 1, device=n.device)
    return ((2 * n * i + m) // (2 * m)).clamp_min(1).minimum(n) - 1


def _vocabulary_attention_layers(cfg: NatConfig, depth: int) -> list[str]:
    """The numbers of the layers that Eq. 9 follows. It stands between layers, never last."""
    spec = cfg.vocab_attention_layers
    most = max(depth, cfg.decoder_layers)
    possible = [str(number) for number in range(1, most)]
    chosen = {"all": possible, "none": []}.get(spec, spec.split(","))
    if not set(chosen) <= set(possible):
        raise UserError(
            f"--vocab-attention-layers {spec}: give all, none, or layer numbers below {most}"
        )
    return [number for number in chosen if int(number) < depth]


class NatTransformer(nn.Module):
    def __init__(
        self, cfg: NatConfig, embedding: nn.Embedding, depth: int = 0, decoder_positions: int = 0
    ) -> None:
        """`depth` is the layers of each side. A 0 here, or in the positions, leaves it to `cfg`."""
        super().__init__()
        width = cfg.embed_dim
        encoder_layers = depth or cfg.encoder_layers
        decoder_layers = depth or cfg.decoder_layers
        followed = _vocabulary_attention_layers(cfg, decoder_layers)
        self.cfg = cfg
        self.embedding = embedding
        self.dropout = FairseqDropout(cfg.dropout)
        self.encoder_positions = learned_positions(cfg.max_positions, width)
        self.encoder: Any = nn.ModuleList(layers.EncoderLayer(cfg) for _ in range(encoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.decoder_positions = learned_positions(decoder_positions or cfg.max_positions, width)
        self.decoder: Any = nn.ModuleList(layers.DecoderLayer(cfg) for _ in range(decoder_layers))
        self.decoder_norm = nn.LayerNorm(width)
        self.vocabulary_attention = nn.ModuleDict(
            {number: layers.VocabularyAttention(width) for number in followed}
        )

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens) * math.sqrt(self.cfg.embed_dim)

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, self.embedding.weight)

    def encode(self, source: Sentences) -> Encoded:
        states = self.embed(source.tokens) + self.encoder_positions[: source.tokens.size(1)]
        return self.encode_states(states, source.lengths)

    def encode_states(self, states: Tensor, lengths: Tensor) -> Encoded:
        """Run the encoder's layers over their input [B, S, D]."""
        states, bias = self.dropout(states), padding_bias(length_mask(lengths, states.size(1)))
        for layer in self.encoder:
            states = layer.transform(layer.attend(states, bias))
        return self.remembered(self.encoder_norm(states), lengths)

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


class NatForward(NatTransformer):
    """p(y|x), with the length classifier (Eq. 8), and the tokens that training reveals."""

    trained_to_refine: Tensor

    def __init__(self, cfg: NatConfig, embedding: nn.Embedding) -> None:
        super().__init__(cfg, embedding)
        if cfg.scheduled_sampling and not self.vocabulary_attention:
            raise UserError(
                "--scheduled-sampling acts on Eq. 9, which no layer of this model has: "
                "drop the flag, or set --vocab-attention-layers"
            )
        classes = cfg.max_positions - 1 if cfg.absolute_length else 2 * MAX_LENGTH_DIFFERENCE + 1
        self.length_classifier = dense(cfg.embed_dim, classes, 0.1)
        # Kept with the weights, so that it follows them through --frozen-forward.
        refines = bool(cfg.glancing or cfg.mask_predict)
        self.register_buffer("trained_to_refine", torch.tensor(int(refines)))

    def length_logits(self, encoded: Encoded) -> Tensor:
        """Eq. 8, pooled over real tokens only."""
        mask = length_mask(encoded.lengths, encoded.states.size(1))
        pooled = encoded.states.masked_fill(~mask[..., None], -math.inf).max(1).values
        return self.length_classifier(pooled).float()

    def first_length(self, source_lengths: Tensor) -> Tensor:
        """[B] the target length that class 0 stands for."""
        if self.cfg.absolute_length:
            return torch.ones_like(source_lengths)
        return source_lengths - MAX_LENGTH_DIFFERENCE

    def length_log_probs(self, encoded: Encoded, longest: int) -> Tensor:
        """[B, longest] log p of the lengths 1 to `longest`; -inf where Eq. 8 does not reach."""
        log_probs = self.length_logits(encoded).log_softmax(-1)
        lengths = torch.arange(1, longest + 1, device=log_probs.device)
        classes = lengths - self.first_length(encoded.lengths)[:, None]
        reached = classes.clamp(0, log_probs.size(1) - 1)
        return log_probs.gather(1, reached).masked_fill(classes != reached, -math.inf)

    def losses(
        self, source: Sentences, target: Sentences, smoothing: float, updates: int
    ) -> dict[str, LossTerm]:
        encoded = self.encode(source)
        revealed = hints = None
        scored = target.mask
        if self.training and (self.cfg.glancing or self.cfg.mask_predict):
            revealed = _draw(target, self._reveal_rates(encoded, target))
            scored = scored & revealed.eq(PAD)
        if self.training and self.cfg.scheduled_sampling:
            share = self.cfg.scheduled_sampling * (1 - self.cfg.sampling_progress(updates))
            hints = _draw(target, share)
            scored = scored & hints.eq(PAD)
        states = self.decode(encoded, target.lengths, revealed, hints, target.tokens.size(1))

        logits = self.length_logits(encoded)
        classes = target.lengths - self.first_length(source.lengths)
        reached = classes.clamp(0, logits.size(1) - 1)
        length_loss = cross_entropy(logits, reached, reduction="sum")
        table = self.embedding.weight
        return {
            "forward_loss": padded_loss(states, table, target.tokens, smoothing, scored),
            "length_loss": LossTerm(length_loss, length_loss.detach(), len(source)),
            "length_clamped": LossTerm(None, classes.ne(reached).sum(), len(source)),
        }

    @torch.no_grad()
    def _reveal_rates(self, encoded: Encoded, target: Sentences) -> Tensor:
        """[B, 1] the share to reveal: by glancing (Qian et al. 2021), or uniform (mask-predict)."""
        device = target.tokens.device
        rates = torch.rand(len(target), device=device)
        glances = torch.rand(len(target), device=device) >= self.cfg.mask_predict
        rates = rates.masked_fill(glances, 0)
        rows = pick(torch.arange(len(target), device=device), glances)
        if self.cfg.glancing and len(rows):
            gold = target.select(rows) if len(rows) < len(target) else target
            # Its own autocast scope: weights cast without gradients must not be cached.
            autocast = torch.is_autocast_enabled(device.type)
            with torch.autocast(device.type, enabled=autocast, cache_enabled=False):
                states = self.decode(encoded.select(rows), gold.lengths, width=gold.tokens.size(1))
                logits = self.logits(states)
            wrong = logits.gather(-1, gold.tokens[..., None])[..., 0] < logits.amax(-1)
            rates += put_back(
                self.cfg.glancing * (wrong & gold.mask).sum(1) / gold.lengths, glances
            )
        return rates[:, None]


def _draw(target: Sentences, rate: Tensor | float) -> Tensor:
    """The target with each token kept at `rate`, and padding in place of the others."""
    draws = torch.rand(target.tokens.shape, device=target.tokens.device)
    return target.tokens.masked_fill(draws >= rate, PAD)
