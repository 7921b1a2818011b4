"""Transformer layers with relative positions (Shaw et al. 2018), and Eq. 9. Batch first."""

import math

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.models.config import NatConfig
from fairseq_mmi_nat.tensors import pick, put_back

# Eq. 9 with more logits than this is computed again in the backward pass instead of stored.
RECOMPUTE_ABOVE_LOGITS = 2**24


def dense(inputs: int, outputs: int, gain: float = 1.0) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain)
    nn.init.zeros_(layer.bias)
    return layer


def token_embedding(size: int, width: int) -> nn.Embedding:
    table = nn.Embedding(size, width, padding_idx=PAD)
    nn.init.normal_(table.weight, std=width**-0.5)
    nn.init.zeros_(table.weight[PAD])
    return table


def learned_positions(count: int, width: int) -> nn.Parameter:
    """They start as sinusoids, so that positions which training rarely reaches stay usable."""
    angles = torch.arange(count)[:, None] * 1e-4 ** torch.linspace(0, 1, width // 2)
    return nn.Parameter(torch.cat([angles.sin(), angles.cos()], 1))


def padding_bias(mask: Tensor) -> Tensor:
    """[B, 1, 1, S] to add to attention logits, from a mask that is true at real positions."""
    return torch.where(mask, 0.0, -math.inf)[:, None, None]


def split_heads(packed: Tensor, parts: int, heads: int) -> Tensor:
    """[parts, B, H, T, D/H] from [B, T, parts * D]."""
    return packed.view(*packed.shape[:2], parts, heads, -1).permute(2, 0, 3, 1, 4).contiguous()


class RelativeSelfAttention(nn.Module):
    """Keys and values each gain a learned vector for the clipped offset from the query.

    The values' vectors need the attention weights, which torch's fused attention does not give.
    """

    def __init__(self, width: int, heads: int, clip: int) -> None:
        super().__init__()
        self.heads, self.clip = heads, clip
        self.inputs = dense(width, 3 * width)
        self.output = dense(width, width, 0.5)
        self.offset_keys = nn.Parameter(torch.randn(2 * clip + 1, width // heads) * 0.5)
        self.offset_values = nn.Parameter(torch.randn(2 * clip + 1, width // heads) * 0.1)

    def forward(self, states: Tensor, bias: Tensor) -> Tensor:
        queries, keys, values = split_heads(self.inputs(states), 3, self.heads)
        if not self.clip:  # all have the same offset, so the fused attention serves
            keys, values = keys + self.offset_keys.to(keys), values + self.offset_values.to(values)
            mixed = scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
            return self.output(mixed.transpose(1, 2).flatten(2))
        queries = queries * queries.size(-1) ** -0.5
        positions = torch.arange(states.size(1), device=states.device)
        offsets = (positions - positions[:, None]).clamp(-self.clip, self.clip) + self.clip
        offsets = offsets.expand(*queries.shape[:2], -1, -1)
        by_offset = linear(queries, self.offset_keys)
        logits = queries @ keys.transpose(-1, -2) + by_offset.gather(-1, offsets)
        weights = (logits + bias).softmax(-1).to(values.dtype)
        offset_weights = torch.zeros_like(by_offset).scatter_add(-1, offsets, weights)
        mixed = weights @ values + offset_weights @ self.offset_values
        return self.output(mixed.transpose(1, 2).flatten(2))


class SourceAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.queries = dense(width, width, 0.7)
        self.memory = dense(width, 2 * width)
        self.output = dense(width, width, 0.5)

    def forward(self, states: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        """`memory` is `self.memory` of the encoder's states, which all lengths share."""
        (queries,) = split_heads(self.queries(states), 1, self.heads)
        keys, values = split_heads(memory, 2, self.heads)
        mixed = scaled_dot_product_attention(queries, keys, values, bias.to(queries.dtype))
        return self.output(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """Normalises before each block, which trains without a long warm-up."""

    def __init__(self, cfg: NatConfig) -> None:
        super().__init__()
        width = cfg.embed_dim
        self.dropout = FairseqDropout(cfg.dropout)
        self.attention_norm = nn.LayerNorm(width)
        self.attention = RelativeSelfAttention(width, cfg.attention_heads, cfg.relative_clip)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            dense(width, cfg.ffn_dim),
            nn.ReLU(inplace=True),
            dense(cfg.ffn_dim, width, 0.5),
        )

    def attend(self, states: Tensor, bias: Tensor) -> Tensor:
        return states + self.dropout(self.attention(self.attention_norm(states), bias))

    def transform(self, states: Tensor) -> Tensor:
        return states + self.dropout(self.feed_forward(states))


class DecoderLayer(EncoderLayer):
    def __init__(self, cfg: NatConfig) -> None:
        super().__init__(cfg)
        self.source_norm = nn.LayerNorm(cfg.embed_dim)
        self.source_attention = SourceAttention(cfg.embed_dim, cfg.attention_heads)

    def attend_source(self, states: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
        return states + self.dropout(self.source_attention(self.source_norm(states), memory, bias))


def expected_embedding(states: Tensor, table: Tensor) -> Tensor:
    """Eq. 9: softmax(z W^T) W."""
    logits = linear(states, table)
    return logits.softmax(-1, dtype=logits.dtype) @ table


class VocabularyAttention(nn.Module):
    """Joins each state with the token it is heading for (Eq. 9), and projects back to width D."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.merge = dense(2 * width, width, 0.5)
        nn.init.eye_(self.merge.weight[:, :width])  # start as a residual connection

    def forward(
        self, states: Tensor, mask: Tensor, table: Tensor, gold: Tensor | None = None
    ) -> Tensor:
        """Where `gold` [N, T] is not padding, its embedding stands in for the prediction."""
        real = self.norm(pick(states, mask))
        if torch.is_grad_enabled() and len(real) * len(table) > RECOMPUTE_ABOVE_LOGITS:
            expected = checkpoint(expected_embedding, real, table, use_reentrant=False)
        else:
            expected = expected_embedding(real, table)
        tokens = put_back(expected.to(states.dtype), mask)
        if gold is not None:
            tokens = torch.where(gold.ne(PAD)[..., None], table[gold], tokens)
        joined = torch.cat([states, tokens * math.sqrt(table.size(1))], -1)
        return self.merge(joined).to(states.dtype)
