"""Faults of fairseq, mended at import. Each mend is harmless where the fault is absent."""

import argparse
import collections
import functools
import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.data import data_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import meters
from fairseq.models import distributed_fairseq_model
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import is_whole, newest_whole
from fairseq_mmi_nat.plugin import hydra_route, late_help
from fairseq_mmi_nat.text.codec import join_pieces

logger = logging.getLogger(__name__)

METERS = (meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter)


def keep_last_batch(batch_by_size: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq drops a last batch whose size is no multiple of 8, and its sentences vanish."""

    @functools.wraps(batch_by_size)
    def mended(indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
        indices = np.fromiter(indices, np.int64) if not hasattr(indices, "shape") else indices
        if len(indices) == 0:
            return []
        batches = list(batch_by_size(indices, *args, **kwargs))
        batched = sum(map(len, batches))
        return [*batches, indices[batched:]] if batched < len(indices) else batches

    return mended


def allow_checkpoint_types() -> None:
    """torch loads with weights_only on. It stays on, and admits the plain data fairseq saves."""
    rebuilders: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    dtypes = [type(np.dtype(code)) for code in "?bhilqBHILQefd"]
    torch.serialization.add_safe_globals(
        [
            argparse.Namespace,
            collections.defaultdict,
            distributed_utils._TensorPlaceholder,
            np.ndarray,
            np.dtype,
            *dtypes,
            *rebuilders,
            # The same functions, under the name they had in checkpoints written with numpy 1.
            *((f, f"numpy.core.multiarray.{f.__name__}") for f in rebuilders),
            # Old checkpoints hold the meters themselves, which are only numbers.
            *METERS,
            *((meter, f"fairseq.meters.{meter.__name__}") for meter in METERS),
        ]
    )


def launch_without_gpus(infer: Callable[[Any], None]) -> Callable[[Any], None]:
    """Under torchrun fairseq takes the rank modulo the number of GPUs, which may be zero."""

    @functools.wraps(infer)
    def mended(cfg: Any) -> None:
        if torch.cuda.device_count():
            infer(cfg)
            return
        cfg.distributed_init_method = "env://"
        cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
        cfg.distributed_rank = int(os.environ["RANK"])
        cfg.device_id = 0  # any other would be made the current GPU
        cfg.distributed_no_spawn = True

    return mended


def broadcast_without_config(broadcast: Callable[..., Any]) -> Callable[..., Any]:
    """A resumed checkpoint is sent to the other workers, who cannot load its unused DictConfig."""

    @functools.wraps(broadcast)
    def mended(obj: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(obj, dict) and isinstance(obj.get("cfg"), DictConfig):
            obj = {key: value for key, value in obj.items() if key != "cfg"}
        return broadcast(obj, *args, **kwargs)

    return mended


def copy_atomically(copy: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq copies each checkpoint over checkpoint_last.pt, which a kill then leaves cut."""

    @functools.wraps(copy)
    def mended(src_path: str, dst_path: str, overwrite: bool = False) -> Any:
        if not overwrite or any(map(PathManager.path_requires_pathmanager, (src_path, dst_path))):
            return copy(src_path, dst_path, overwrite)
        with staged(Path(dst_path)) as scratch:
            shutil.copyfile(src_path, scratch)
        return True

    return mended


def resume_from_a_whole_checkpoint(load: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq gives up on a damaged checkpoint_last.pt, though whole ones lie beside it."""

    @functools.wraps(load)
    def mended(cfg: Any, *args: Any, **kwargs: Any) -> Any:
        last = Path(cfg.save_dir) / "checkpoint_last.pt"
        if cfg.restore_file == last.name and last.exists() and not is_whole(last):
            if (whole := newest_whole(last.parent)) is None:
                raise UserError(f"{last} is cut short, with no whole one beside it: delete it")
            logger.warning(f"{last} is cut short: resuming from {whole.name}")
            cfg = cfg.copy()
            cfg.restore_file, cfg.finetune_from_model = str(whole), None
        return load(cfg, *args, **kwargs)

    return mended


def replicate_without_gpus(wrap: Callable[..., Any]) -> Callable[..., Any]:
    """pytorch_ddp, the default backend, is always told a GPU, and refuses that on a CPU."""

    def mended(module: torch.nn.Module, **settings: Any) -> Any:
        if next(module.parameters()).is_cpu:
            settings.update(device_ids=None, output_device=None)
        return wrap(module, **settings)

    return mended


def count_batches_before_a_dummy(step: Callable[..., Any]) -> Callable[..., Any]:
    """A worker whose last batch of an update is a dummy counts none of its tokens or losses.

    Their gradients stay, and so weigh too much. Only full sharding needs the dummy there.
    """

    @functools.wraps(step)
    def mended(trainer: Any, samples: list[Any], *args: Any, **kwargs: Any) -> Any:
        real = [sample for sample in samples if sample]
        return step(trainer, real if real and not trainer.is_fsdp else samples, *args, **kwargs)

    return mended


def skip_overflows_without_gpus(step: Callable[..., Any]) -> Callable[..., Any]:
    """When --fp16 overflows, fairseq moves a zero to the GPU, which crashes on a CPU."""

    @functools.wraps(step)
    def mended(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if trainer.cuda or not trainer.cfg.common.fp16:
            return step(trainer, *args, **kwargs)
        with mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor):
            return step(trainer, *args, **kwargs)

    return mended


def join_pieces_once(post_process: Callable[[str, str], str]) -> Callable[[str, str], str]:
    """fairseq turns a bare ▁ before a word into a second space."""

    @functools.wraps(post_process)
    def mended(sentence: str, symbol: str) -> str:
        if symbol == "sentencepiece":
            return join_pieces(sentence.replace(" ", ""))
        return post_process(sentence, symbol)

    return mended


def block_repeated_ngrams(
    blocker: Any, tokens: torch.Tensor, lprobs: torch.Tensor, bsz: int, beam_size: int, step: int
) -> torch.Tensor:
    """Without its CUDA extension fairseq takes the padding for the last tokens, and blocks none."""
    size, written = blocker.no_repeat_ngram_size, tokens[:, 1 : step + 1]
    if step >= size:
        ngrams = written.unfold(1, size, 1)
        rows, places = (ngrams[..., :-1] == written[:, None, step - size + 1 :]).all(2).nonzero().T
        lprobs[rows, ngrams[rows, places, -1]] = -torch.inf
    return lprobs


def quiet_the_compiler() -> None:
    """Importing fairseq turns on debug logging, in which numba prints all that it compiles."""
    numba = logging.getLogger("numba")
    numba.setLevel(numba.level or logging.WARNING)


@functools.cache
def apply() -> None:
    allow_checkpoint_types()
    quiet_the_compiler()
    hydra_route.apply()
    late_help.apply()
    data_utils.batch_by_size = keep_last_batch(data_utils.batch_by_size)
    data_utils.post_process = join_pieces_once(data_utils.post_process)
    NGramRepeatBlock._no_repeat_ngram = block_repeated_ngrams
    PathManager.copy = staticmethod(copy_atomically(PathManager.copy))
    checkpoint_utils.load_checkpoint = resume_from_a_whole_checkpoint(
        checkpoint_utils.load_checkpoint
    )
    Trainer.train_step = count_batches_before_a_dummy(Trainer.train_step)
    Trainer.train_step = skip_overflows_without_gpus(Trainer.train_step)
    distributed_fairseq_model.DistributedDataParallel = replicate_without_gpus(
        distributed_fairseq_model.DistributedDataParallel
    )
    distributed_utils.broadcast_object = broadcast_without_config(
        distributed_utils.broadcast_object
    )
    distributed_utils._infer_torch_distributed_launch_init = launch_without_gpus(
        distributed_utils._infer_torch_distributed_launch_init
    )
