"""Reading binarised lines, and cutting overlong ones, which fairseq would refuse or drop."""

import logging
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, LanguagePairDataset
from fairseq.data.indexed_dataset import MMapIndexedDataset
from torch import Tensor

from fairseq_mmi_nat.text.codec import warn_of_cuts
from fairseq_mmi_nat.text.history import newest_turns

logger = logging.getLogger(__name__)


def flat_tokens(dataset: Any) -> np.ndarray:
    """All lines' ids in a row, each line ending in </s>. The usual format stays on disk."""
    if isinstance(dataset, MMapIndexedDataset):
        return np.frombuffer(dataset._bin_buffer, dataset._index.dtype)
    return np.concatenate([dataset[index].numpy() for index in range(len(dataset))])


class PairLengths(NamedTuple):
    """The tokens [N] of each pair as a model reads them: cut, without </s>, and at least one."""

    sources: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, shards: Sequence[tuple[Any, Any]], limit: int) -> "PairLengths":
        """From binarised sources and targets, which are cut to `limit` tokens with </s>."""
        sizes = (np.concatenate([x.sizes for x in side]) for side in zip(*shards, strict=True))
        return cls(*(side.clip(2, limit) - 1 for side in sizes))


def cut(tokens: Tensor, limit: int) -> Tensor:
    """At most `limit` tokens, of which the last is still </s>."""
    return tokens if len(tokens) <= limit else torch.cat([tokens[: limit - 1], tokens[-1:]])


class CutDataset(BaseWrapperDataset):
    """Lines of at most `limit` tokens. Where `marks` stand between turns, the oldest go first."""

    def __init__(self, dataset: Any, limit: int, marks: Collection[int]) -> None:
        super().__init__(dataset)
        self.limit = limit
        self.newest_sizes = np.array(dataset.sizes)  # without the turns that go
        if marks:
            for index in np.flatnonzero(self.newest_sizes > limit).tolist():
                turns = newest_turns(dataset[index][:-1].tolist(), limit - 1, marks)
                self.newest_sizes[index] = len(turns) + 1

    def __getitem__(self, index: int) -> Tensor:
        return cut(self.dataset[index][-self.newest_sizes[index] :], self.limit)

    @property
    def sizes(self) -> np.ndarray:
        return np.minimum(self.newest_sizes, self.limit)


class RenumberedDataset(BaseWrapperDataset):
    def __init__(self, dataset: Any, ids: np.ndarray) -> None:
        super().__init__(dataset)
        self.ids = torch.from_numpy(ids)

    def __getitem__(self, index: int) -> Tensor:
        return self.ids[self.dataset[index]]


class ThinnedDataset(BaseWrapperDataset):
    """About `tokens` tokens of the `usable` pairs, evenly spread from shortest to longest."""

    def __init__(self, pairs: LanguagePairDataset, tokens: int, usable: np.ndarray) -> None:
        super().__init__(pairs)
        self.usable = usable
        self.share = min(1.0, tokens / pairs.num_tokens_vec(np.flatnonzero(usable)).sum())

    def ordered_indices(self) -> np.ndarray:
        ordered = self.dataset.ordered_indices()
        ordered = ordered[self.usable[ordered]]
        count = max(1, round(self.share * len(ordered)))
        return ordered[(2 * np.arange(count) + 1) * len(ordered) // (2 * count)]


def cut_pairs(
    pairs: LanguagePairDataset, limit: int, split: str, marks: Collection[int]
) -> LanguagePairDataset:
    if all(side is None or side.sizes.max(initial=0) <= limit for side in (pairs.src, pairs.tgt)):
        return pairs
    source = CutDataset(pairs.src, limit, marks)
    if count := (source.newest_sizes < pairs.src.sizes).sum():
        logger.warning(
            f"{split}: {count} histories lose their oldest turns, to fit {limit - 1} tokens"
        )
    warn_of_cuts(source.newest_sizes, limit, f"{split} source")
    target = None
    if pairs.tgt is not None:
        target = CutDataset(pairs.tgt, limit, ())
        warn_of_cuts(pairs.tgt.sizes, limit, f"{split} target")
    return LanguagePairDataset(
        source,
        source.sizes,
        pairs.src_dict,
        target,
        None if target is None else target.sizes,
        pairs.tgt_dict,
        left_pad_source=pairs.left_pad_source,
        left_pad_target=pairs.left_pad_target,
        shuffle=pairs.shuffle,
    )
