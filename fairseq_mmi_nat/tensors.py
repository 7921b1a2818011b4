"""The batch types that models and decoding share.

Legend of axes, for the whole package:
    B sentences          S source positions     T target positions    V vocabulary
    N lattices (a sentence at one length)       P slots (real positions of all lattices)
    K tokens per slot    D model width          H attention heads
    G vertices of a graph                       W tokens that a graph can emit
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from fairseq_mmi_nat.common.symbols import BOS, EOS, PAD, UNK
from fairseq_mmi_nat.decoding.options import CPU_MEMORY_BUDGET

PLACEHOLDER = BOS  # no text maps to <s>

CPU_CACHE_BYTES = 24 * 2**20
GPU_BUDGET_BYTES = 8 * 2**30  # at most
TOP_K_BLOCKS = 8


def top_k(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`values.topk(k)` for [P, V], several times faster on a CPU where k is far below V.

    The k best lie in the k groups of columns with the highest maxima, and maxima are cheap.
    """
    size = values.size(1)
    if not values.is_cpu or size % TOP_K_BLOCKS or 4 * TOP_K_BLOCKS * k > size:
        return values.topk(k)
    stride = size // TOP_K_BLOCKS
    groups = values.view(-1, TOP_K_BLOCKS, stride).amax(1).topk(k, sorted=False).indices
    columns = (groups[:, None] + torch.arange(0, size, stride)[:, None]).flatten(1)
    best, places = values.gather(1, columns).topk(k)
    return best, columns.gather(1, places)


def mean(values: list[Tensor]) -> Tensor:
    return values[0].float() if len(values) == 1 else torch.stack(values).float().mean(0)


def mean_if_all(values: list[Tensor | None]) -> Tensor | None:
    present = [value for value in values if value is not None]
    return mean(present) if len(present) == len(values) else None


def mean_probability(log_probs: list[Tensor]) -> Tensor:
    """An ensemble's log-probabilities, from those of its members."""
    if len(log_probs) == 1:
        return log_probs[0]
    return torch.stack(log_probs).logsumexp(0) - math.log(len(log_probs))


def longest(lengths: Tensor) -> Any:
    """The greatest length. It stays a tensor in a traced export, which would freeze an int."""
    return lengths.max() if torch.jit.is_tracing() else int(lengths.max())


def length_mask(lengths: Tensor, width: int) -> Tensor:
    """[B, width], true at real positions."""
    return torch.arange(width, device=lengths.device) < lengths[:, None]


def pick(values: Tensor, mask: Tensor) -> Tensor:
    """`values[mask]` on a CPU, which saves work. Elsewhere all rows, so mask what comes of them.

    A GPU would have to finish its queue before the host knew the size of `values[mask]`.
    """
    return values[mask] if mask.is_cpu else values.flatten(0, mask.dim() - 1)


def put_back(rows: Tensor, mask: Tensor) -> Tensor:
    """Undo `pick`, with 0 outside the mask."""
    if mask.is_cpu:
        return rows.new_zeros(*mask.shape, *rows.shape[1:]).index_put((mask,), rows)
    outside = ~mask.reshape(-1, *[1] * (rows.dim() - 1))
    return rows.masked_fill(outside, 0).unflatten(0, mask.shape)


def default_budget(device: torch.device) -> int:
    """The bytes that work is chunked to: a share of a GPU's total, as what is free varies."""
    if device.type != "cuda":
        return CPU_MEMORY_BUDGET * 2**20
    return min(torch.cuda.get_device_properties(device).total_memory // 4, GPU_BUDGET_BYTES)


def chunks(
    count: int, item_bytes: int, budget: int, device: torch.device | None = None
) -> Iterator[slice]:
    """Cut `count` items into runs that fit `budget` bytes, of one item at the least.

    Give the `device` where the work streams through memory: on a CPU it then stays in the cache.
    """
    if device is not None and device.type == "cpu":
        budget = min(budget, CPU_CACHE_BYTES)
    step = max(1, budget // max(1, item_bytes))
    return (slice(start, start + step) for start in range(0, count, step))


def joined(pieces: Iterable[Tensor], rows: int) -> Tensor:
    """`torch.cat` of `rows` rows in all, which lets each piece go as it comes.

    Small results kept between the large temporaries of chunks would fragment the heap, which then
    grows with every chunk.
    """
    whole, start = None, 0
    for piece in pieces:
        if len(piece) == rows:
            return piece
        if whole is None:
            whole = piece.new_empty(rows, *piece.shape[1:])
        whole[start : start + len(piece)] = piece
        start += len(piece)
    assert whole is not None and start == rows
    return whole


@dataclass(frozen=True)
class Sentences:
    """Token ids padded on the right, without </s>. A blank sentence is the one token </s>."""

    tokens: Tensor  # [B, S]
    lengths: Tensor  # [B]
    lists: Sequence[Sequence[int]] | None = None  # what it was made from, which may hold the texts

    @classmethod
    def from_padded(cls, tokens: Tensor) -> "Sentences":
        """From a fairseq batch, padded on either side. Special symbols inside become <unk>."""
        present = tokens.ne(PAD)
        lengths = (present.sum(1) - 1).clamp_min(1)
        start = present.int().argmax(1, keepdim=True)
        positions = torch.arange(max(1, tokens.size(1) - 1), device=tokens.device)
        shifted = tokens.gather(1, (start + positions).clamp_max(tokens.size(1) - 1))
        inside = positions < present.sum(1, keepdim=True) - 1
        shifted = shifted.masked_fill(inside & shifted.lt(UNK), UNK)
        return cls(shifted.masked_fill(positions >= lengths[:, None], PAD), lengths)

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]], device: torch.device) -> "Sentences":
        tensors = [torch.tensor(list(row) or [EOS]) for row in rows]
        lengths = torch.tensor([len(row) for row in tensors], device=device)
        tokens = pad_sequence(tensors, batch_first=True, padding_value=PAD).to(device)
        return cls(tokens, lengths, rows)

    def to_lists(self) -> list[list[int]]:
        """The ids without padding. A blank sentence is an empty list."""
        lengths = self.lengths.masked_fill(self.blank, 0).tolist()
        return [row[:length] for row, length in zip(self.tokens.tolist(), lengths, strict=True)]

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def mask(self) -> Tensor:
        return length_mask(self.lengths, self.tokens.size(1))

    @property
    def blank(self) -> Tensor:
        return self.tokens[:, 0].eq(EOS)

    def take(self, rows: Tensor | slice) -> "Sentences":
        """These rows, padded as widely as before."""
        return Sentences(self.tokens[rows], self.lengths[rows])

    def select(self, rows: Tensor | slice) -> "Sentences":
        """These rows, without the padding that only others needed. The host waits for a GPU."""
        if isinstance(rows, slice) and range(len(self))[rows] == range(len(self)):
            return self
        lengths = self.lengths[rows]
        lists = self.lists[rows] if self.lists and isinstance(rows, slice) else None
        return Sentences(self.tokens[rows, : int(lengths.max())], lengths, lists)

    def cut(self, width: int) -> "Sentences":
        return Sentences(self.tokens[:, :width], self.lengths.clamp_max(width))

    def with_eos(self) -> "Sentences":
        """The sentences with </s> appended, as autoregressive models read and write them."""
        ends = self.lengths.masked_fill(self.blank, 0)
        tokens = pad(self.tokens, (0, 1), value=PAD).scatter(1, ends[:, None], EOS)
        return Sentences(tokens, ends + 1)


@dataclass(frozen=True)
class Slots:
    """Target positions to fill, without padding."""

    sentence: Tensor  # [P] row of the source batch
    position: Tensor  # [P] t, from 0
    length: Tensor  # [P] L_y

    def __len__(self) -> int:
        return len(self.sentence)

    def select(self, rows: Tensor | slice) -> "Slots":
        return Slots(self.sentence[rows], self.position[rows], self.length[rows])


def rank_and_workers() -> tuple[int, int]:
    """This worker's number in a training, and how many there are."""
    if not torch.distributed.is_initialized():
        return 0, 1
    return torch.distributed.get_rank(), torch.distributed.get_world_size()
