"""Dropout, attention, products and the state cache against the alternatives, on one CPU thread.

python benchmarks/replacements.py RUN [PART...]

RUN has a NAT model with a backward transformer. The other models are untrained, and read its
lines. A ratio above 1 means that the alternative is slower.
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from cachetools import LRUCache
from fairseq.modules import FairseqDropout
from torch import Tensor
from torch.nn.functional import linear
from torch.nn.utils.rnn import pad_sequence

import fairseq_mmi_nat
from fairseq_mmi_nat.models import backward_transformer, layers, packed
from fairseq_mmi_nat.models.ar_pair import ArPair
from fairseq_mmi_nat.models.config import SIZES
from fairseq_mmi_nat.models.dag_pair import DagPair
from fairseq_mmi_nat.plugin.criterion import JointCriterion
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.tensors import Sentences

FEWEST_ROUNDS, SECONDS = 3, 6  # for each case
VOCABULARY = {"tiny": 6000, "base": 32000}  # as `mmi-nat train` learns
Patch = Callable[[], AbstractContextManager[Any]]
Cases = Iterator[tuple[str, Callable[[], Any]]]


class LruCache:
    """`StateCache` on cachetools."""

    def __init__(self, like: Tensor, limit: int) -> None:
        self.limit, self.blank = limit, (like.new_zeros(0, like.size(1)), 0.0)
        self.entries = LRUCache(limit, lambda entry: entry[0].nbytes)

    def get(self, keys: Tensor, width: int) -> tuple[Tensor, Tensor, Tensor]:
        found = [self.entries.get(key, self.blank) for key in keys.tolist()]
        rows, numbers = zip(*found, strict=True)
        widest = rows[0].new_zeros(width, rows[0].size(1))
        known = torch.tensor([entry is not self.blank for entry in found])
        return known, pad_sequence([*rows, widest], batch_first=True)[:-1], torch.tensor(numbers)

    def put(self, keys: Tensor, states: Tensor, sizes: Tensor, numbers: Tensor) -> None:
        entries = zip(keys.tolist(), states, sizes.tolist(), numbers.tolist(), strict=True)
        for key, rows, size, number in entries:
            self.entries[key] = rows[:size].clone(), number


def sliced_dropout(self: FairseqDropout, x: Tensor, inplace: bool = False) -> Tensor:
    """Four draws from each random 64-bit word."""
    if not (self.training and self.p):
        return x
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = words.view(torch.int16)[: x.numel()].view(x.shape).ge(round(self.p * 2**16) - 2**15)
    return x * keep.to(x.dtype).div_(1 - self.p)


def written_attention(self: Any, states: Tensor, memory: Tensor, bias: Tensor) -> Tensor:
    (queries,) = layers.split_heads(self.queries(states), 1, self.heads)
    keys, values = layers.split_heads(memory, 2, self.heads)
    mixed = (queries @ keys.mT * queries.size(-1) ** -0.5 + bias).softmax(-1) @ values
    return self.output(mixed.transpose(1, 2).flatten(2))


def untrained(kind: Any, size: str, hub: MmiHub) -> Any:
    dictionary = copy.deepcopy(hub.tgt_dict)
    while len(dictionary) < VOCABULARY[size]:
        dictionary.add_symbol(f"filler {len(dictionary)}")
    return kind(kind.config_type.from_namespace(argparse.Namespace(**SIZES[size])), dictionary)


def steps(hub: MmiHub, run: Run) -> Cases:
    hub.task.load_dataset("valid")
    data, criterion = hub.task.dataset("valid"), JointCriterion(hub.task, 0.1)
    middle = data.ordered_indices()[len(data) // 2 :]

    def step(model: Any, batch: dict[str, Any]) -> None:
        criterion(model, batch)[0].backward()

    for kind, size, pairs in ((DagPair, "tiny", 32), (ArPair, "tiny", 32), (DagPair, "base", 8)):
        batch = data.collater([data[i] for i in middle[:pairs]])
        yield f"{kind.__name__} step, {size}", partial(step, untrained(kind, size, hub), batch)


def passes(hub: MmiHub, run: Run) -> Cases:
    @torch.no_grad()
    def forward(model: Any, batches: list[Sentences]) -> None:
        for source in batches:
            model.log_probs(model.vertices(model.encode(source)).states)

    for size, count in (("tiny", 16), ("base", 4)):
        model, lines = untrained(DagPair, size, hub), run.sources("valid")[:count]
        model.make_generation_fast_()
        for name, groups in (("alone", [[line] for line in lines]), ("in a batch", [lines])):
            batches = [Sentences.from_lists(group, hub.device) for group in groups]
            yield f"graph pass, {size}, {name}", partial(forward, model.forward_model, batches)


def decodings(hub: MmiHub, run: Run) -> Cases:
    """Each variant has a cache of its own, which new lines find empty."""
    model, lines = hub.models[0].backward_models["transformer"], run.sources("valid")
    caches: dict[type, dict] = {}

    def decode(groups: list[list[list[int]]], fresh: bool, **flags: int) -> None:
        kind = backward_transformer.StateCache
        model.cache = caches[kind] = {} if fresh else caches[kind]
        for group in groups:
            hub.candidates(group, **flags)

    alone = [[line] for line in lines[:16]]
    yield "8 new lines, alone, in 16 MB", partial(decode, alone[:8], True, memory_budget=16)
    yield "16 new lines", partial(decode, [lines[:16]], True)
    yield "the same again", partial(decode, [lines[:16]], False)
    yield "the same again, alone", partial(decode, alone, False)


PARTS: dict[str, tuple[tuple[Any, str, Any], list[Callable[[MmiHub, Run], Cases]]]] = {
    "dropout": ((FairseqDropout, "forward", sliced_dropout), [steps]),
    "product": ((packed.PackedProduct, "__call__", staticmethod(linear)), [passes]),
    "attention": ((layers.SourceAttention, "forward", written_attention), [steps, passes]),
    "cache": ((backward_transformer, "StateCache", LruCache), [decodings]),
}


def least_seconds(call: Callable[[], Any], variants: list[Patch]) -> list[float]:
    """The variants take turns."""

    def seconds(variant: Patch) -> float:
        torch.manual_seed(0)
        with variant():
            start = time.process_time()
            call()
            return time.process_time() - start

    rounds: list[list[float]] = []
    while len(rounds) < FEWEST_ROUNDS or sum(map(sum, rounds)) < SECONDS:
        rounds.append(list(map(seconds, variants)))
    return list(map(min, zip(*rounds, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    args = parser.parse_args()
    run = Run.open(args.run)
    hub = fairseq_mmi_nat.load(run.folder, "nat-eq7", cpu=True, threads=1)
    for part in args.parts or PARTS:
        swap, workloads = PARTS[part]
        for name, call in (case for workload in workloads for case in workload(hub, run)):
            used, other = least_seconds(call, [nullcontext, partial(mock.patch.object, *swap)])
            print(
                f"{part}, {name}: {1000 * used:.0f} ms, the alternative x{other / used:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
