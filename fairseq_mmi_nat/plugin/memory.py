"""Keeping training within memory, by passing a batch through the model in parts.

Batches are still made by tokens, and the gradients of their parts add up. So an update learns from
the same pairs however much memory there is.
"""

import gc
import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from fairseq import utils
from fairseq.distributed import LegacyDistributedDataParallel
from fairseq.trainer import Trainer

from fairseq_mmi_nat.common.symbols import PAD
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models.config import DagConfig
from fairseq_mmi_nat.plugin.patches import patch

logger = logging.getLogger(__name__)

Sample = dict[str, Any]

# Only some allocators have an exception of their own.
OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|ALLOC_FAILED"
)
VERTICES_A_TOKEN = 3.3  # so that the usual graph of a translation costs no more than its tokens
DOUBLING_SIZE = 400  # of a graph whose links and attention take as much memory as its states


class PartTooLarge(RuntimeError):
    """Memory ran out in a forward or backward pass, which has changed no weight."""

    def __init__(self, pairs: int, cost: float) -> None:
        super().__init__(f"{pairs} pairs were too many")  # fairseq acts on the usual words
        self.pairs, self.cost = pairs, cost


def is_out_of_memory(error: Exception) -> bool:
    has_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_type or bool(OUT_OF_MEMORY.search(str(error)))


def _rows(sample: Sample, rows: slice) -> Sample:
    part = utils.apply_to_sample(lambda tensor: tensor[rows], sample)
    return part | {"nsentences": len(part["id"]), "ntokens": int(part["target"].ne(PAD).sum())}


@dataclass
class Budget:
    """The most that may go through the model at once, in tokens or in vertices that cost alike."""

    purpose: str
    most: float
    graph: DagConfig | None

    def _pair_cost(self, sample: Sample) -> float:
        """The same for all pairs of a batch, since they are padded."""
        source, target = sample["net_input"]["src_tokens"].size(1), sample["target"].size(1)
        vertices = self.graph.graph_size(max(1, source - 1)) if self.graph else 0
        return max(source, target, vertices * (1 + vertices / DOUBLING_SIZE) / VERTICES_A_TOKEN)

    def parts(self, sample: Sample) -> list[Sample]:
        """Cut a batch into as few even parts as the budget allows."""
        pairs, cost = len(sample["id"]), self._pair_cost(sample)
        if pairs * cost <= self.most:
            return [sample]
        count = math.ceil(pairs / max(1, self.most // cost))
        ends = [pairs * part // count for part in range(count + 1)]
        return [_rows(sample, slice(*ends[part : part + 2])) for part in range(count)]

    @contextmanager
    def passing(self, part: Sample) -> Iterator[None]:
        """Turn any allocator's failure into `PartTooLarge`."""
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            pairs = len(part["id"])
            raise PartTooLarge(pairs, pairs * self._pair_cost(part)) from error

    def retrying(self, work: Callable[[], Any]) -> Any:
        """Do the work, and halve the budget for good each time that a part of it is too large."""
        while True:
            try:
                return work()
            except PartTooLarge as failure:
                if failure.pairs == 1:
                    raise UserError(
                        f"memory ran out in {self.purpose}, even for one pair at a time: free "
                        "some, or give a smaller model or a lower --max-positions"
                    ) from failure
                self.most = failure.cost / 2
                logger.warning(
                    f"memory ran out in {self.purpose}, with {failure.pairs} pairs at once: "
                    "going on with half as many at a time, and leaving none out"
                )
            # Only here is the exception gone, whose frames held the tensors.
            gc.collect()
            torch.cuda.empty_cache()

    def validate(self, step: Callable[[Sample], Any], sample: Sample) -> tuple[Any, Any, Sample]:
        """Return the sums over the parts of what `step` gives: a loss, its count and a log."""

        def passed(part: Sample) -> Any:
            with self.passing(part):
                return step(part)

        results = self.retrying(lambda: list(map(passed, self.parts(sample))))
        if len(results) == 1:  # another criterion's log may hold more than numbers
            return results[0]
        losses, sizes, logs = zip(*results, strict=True)
        return sum(losses), sum(sizes), {key: sum(log[key] for log in logs) for key in logs[0]}


@patch(Trainer, "train_step")
def train_in_parts(step: Callable, trainer: Any, samples: list, *args: Any, **kwargs: Any) -> Any:
    """When memory runs out, fairseq drops the update or a worker's share of it, and goes on."""
    budget: Budget | None = getattr(trainer.task, "training_budget", None)
    if budget is None:  # another task than ours
        return step(trainer, samples, *args, **kwargs)

    def attempt() -> Any:
        with _undoing_or_stopping(trainer):
            return step(trainer, _parts_of_update(trainer, budget, samples), *args, **kwargs)

    return budget.retrying(attempt)


def _is_divisible(trainer: Any) -> bool:
    """Shards need as many passes on each worker, and alignments are not stored by pair."""
    return not (trainer.is_fsdp or trainer.task.cfg.load_alignments)


def _parts_of_update(trainer: Any, budget: Budget, samples: list[Sample]) -> list[Sample]:
    if not _is_divisible(trainer):
        if budget.most < math.inf:
            warn_once("with full sharding or --load-alignments, only --max-tokens limits a batch")
        return samples
    if not any(samples):  # such a worker passes a dummy batch, which may be the costliest of all
        trainer.reset_dummy_batch(_rows(trainer._dummy_batch, slice(1)))
        return samples
    return [part for sample in samples if sample for part in budget.parts(sample)]


@contextmanager
def _undoing_or_stopping(trainer: Any) -> Iterator[None]:
    """Let `PartTooLarge` through only where the update can begin again, and else say why not."""
    try:
        yield
    except PartTooLarge as failure:
        if not _is_divisible(trainer):
            raise UserError(
                "memory ran out in training: lower --max-tokens, and raise --update-freq"
            ) from failure
        if trainer.data_parallel_world_size > 1:
            replica = getattr(trainer.model, "module", None)
            # The other back ends send gradients during the pass, and cannot take them back.
            if not isinstance(replica, LegacyDistributedDataParallel):
                raise UserError(
                    "a worker ran out of memory: lower --batch-tokens (--max-batch-cost in "
                    "fairseq-train), or give --ddp-backend legacy_ddp, which goes on by itself"
                ) from failure
            replica.accumulate_grads = False  # its `no_sync` stays on after an exception
        trainer.zero_grad()
        raise
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "memory ran out in the optimiser's step, where smaller batches do not help: "
            "free some, or give a smaller model"
        ) from error
