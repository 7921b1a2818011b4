"""Patches for faults of fairseq, which importing this module applies.

Each patch's docstring names its fault, and each is harmless where that fault is absent.
"""

import argparse
import collections
import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from fairseq import checkpoint_utils, options
from fairseq.data import data_utils
from fairseq.dataclass import utils as dataclass_utils
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import meters
from fairseq.models import distributed_fairseq_model
from fairseq.ngram_repeat_block import NGramRepeatBlock
from fairseq.optim import FP16Optimizer
from fairseq.trainer import Trainer
from omegaconf import DictConfig
from torch import Tensor

from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.decoding.options import GenerationFlags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import is_whole, newest_whole
from fairseq_mmi_nat.models.config import ARCHITECTURES, PairConfig
from fairseq_mmi_nat.text.codec import join_pieces

logger = logging.getLogger(__name__)

HELP = ("-h", "--help")
METERS = (meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter)


def gpu_count() -> int:
    """The GPUs that fairseq can use. torch also counts those whose driver it cannot start."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def patch(owner: Any, name: str) -> Callable[[Callable], Callable]:
    """Put a function in the place of `owner.name`. Its first argument is the original."""

    def install(replacement: Callable) -> Callable:
        original = getattr(owner, name)

        @functools.wraps(original, updated=())
        def patched(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, patched)
        return replacement

    return install


@patch(options, "parse_args_and_arch")
def help_after_the_choices(
    parse: Callable, parser: Any, input_args: list[str] | None = None, *args: Any, **kwargs: Any
) -> Any:
    """fairseq prints --help before it has added the flags of the chosen task and model."""
    words = sys.argv[1:] if input_args is None else input_args

    def first_pass(_: object) -> tuple[argparse.Namespace, list[str]]:
        del parser.parse_known_args
        chosen, rest = parser.parse_known_args([word for word in words if word not in HELP])
        if getattr(chosen, "arch", "") is None:  # fairseq would raise
            del chosen.arch
        return chosen, rest

    if any(word in HELP for word in words):
        parser.parse_known_args = first_pass
    return parse(parser, input_args, *args, **kwargs)


@patch(dataclass_utils, "merge_with_parent")
def size_hydra_configs(merge: Callable, schema: Any, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq fills a hydra config from the model's dataclass, whichever size `_name` asks for.

    The architecture function runs after that, too late to tell a default from the user's value.
    A checkpoint stores every field, so it keeps its shape whatever its name.
    """
    kind = schema if isinstance(schema, type) else object  # only training gives a class
    if issubclass(kind, PairConfig):
        schema = kind.from_namespace(argparse.Namespace(**ARCHITECTURES.get(cfg._name, {})))
    elif issubclass(kind, GenerationFlags) and not cfg.get("data"):
        raise UserError("the config names no data: give task.data=RUN/data-bin")
    return merge(schema, cfg, *args, **kwargs)


@patch(data_utils, "batch_by_size")
def keep_last_batch(batch: Callable, indices: Any, *args: Any, **kwargs: Any) -> list[np.ndarray]:
    """fairseq drops a last batch whose size is no multiple of 8, and its sentences vanish."""
    indices = np.fromiter(indices, np.int64) if not hasattr(indices, "shape") else indices
    if len(indices) == 0:
        return []
    batches = list(batch(indices, *args, **kwargs))
    batched = sum(map(len, batches))
    return [*batches, indices[batched:]] if batched < len(indices) else batches


@patch(data_utils, "post_process")
def join_pieces_once(post_process: Callable, sentence: str, symbol: str) -> str:
    """fairseq turns a bare ▁ before a word into a second space."""
    if symbol == "sentencepiece":
        return join_pieces(sentence.replace(" ", ""))
    return post_process(sentence, symbol)


@patch(NGramRepeatBlock, "_no_repeat_ngram")
def block_repeated_ngrams(
    _: Callable, blocker: Any, tokens: Tensor, lprobs: Tensor, bsz: int, beam_size: int, step: int
) -> Tensor:
    """Without its CUDA extension fairseq takes the padding for the last tokens, and blocks none."""
    size, written = blocker.no_repeat_ngram_size, tokens[:, 1 : step + 1]
    if step >= size:
        ngrams = written.unfold(1, size, 1)
        rows, places = (ngrams[..., :-1] == written[:, None, step - size + 1 :]).all(2).nonzero().T
        lprobs[rows, ngrams[rows, places, -1]] = -torch.inf
    return lprobs


@patch(PathManager, "copy")
def copy_atomically(copy: Callable, src_path: str, dst_path: str, overwrite: bool = False) -> Any:
    """fairseq copies each checkpoint over checkpoint_last.pt, which a kill then leaves cut."""
    if not overwrite or any(map(PathManager.path_requires_pathmanager, (src_path, dst_path))):
        return copy(src_path, dst_path, overwrite)
    with staged(Path(dst_path)) as scratch:
        shutil.copyfile(src_path, scratch)
    return True


@patch(checkpoint_utils, "load_checkpoint")
def resume_from_a_whole_checkpoint(load: Callable, cfg: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq gives up on a damaged checkpoint_last.pt, though whole ones lie beside it."""
    last = Path(cfg.save_dir) / "checkpoint_last.pt"
    if cfg.restore_file == last.name and last.exists() and not is_whole(last):
        if (whole := newest_whole(last.parent)) is None:
            raise UserError(f"{last} is cut short, with no whole one beside it: delete it")
        logger.warning(f"{last} is cut short: resuming from {whole.name}")
        cfg = cfg.copy()
        cfg.restore_file, cfg.finetune_from_model = str(whole), None
    return load(cfg, *args, **kwargs)


@patch(Trainer, "train_step")
def drop_dummies(step: Callable, trainer: Any, samples: list, *args: Any, **kwargs: Any) -> Any:
    """A worker whose last batch of an update is a dummy counts none of its tokens or losses.

    Their gradients stay, and so weigh too much. Only full sharding needs the dummy there.
    """
    real = [sample for sample in samples if sample]
    return step(trainer, real if real and not trainer.is_fsdp else samples, *args, **kwargs)


@patch(Trainer, "train_step")
def skip_overflows_without_gpus(step: Callable, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """When --fp16 overflows, fairseq moves a zero to the GPU, which crashes on a CPU."""
    if trainer.cuda or not trainer.cfg.common.fp16:
        return step(trainer, *args, **kwargs)
    with mock.patch.object(Tensor, "cuda", lambda tensor: tensor):
        return step(trainer, *args, **kwargs)


@patch(FP16Optimizer, "build_fp32_params")
def flatten_without_gpus(build: Callable, cfg: Any, params: list[Tensor], **kwargs: Any) -> Any:
    """--fp16 files its flat copy of the weights under the current GPU, though they are on a CPU."""
    if not params[0].is_cpu:
        return build(cfg, params, **kwargs)
    with mock.patch.object(torch.cuda, "current_device", lambda: None):
        return build(cfg, params, **kwargs)


@patch(distributed_fairseq_model, "DistributedDataParallel")
def replicate_without_gpus(wrap: Callable, module: torch.nn.Module, **settings: Any) -> Any:
    """pytorch_ddp, the default backend, is always told a GPU, and refuses that on a CPU."""
    if next(module.parameters()).is_cpu:
        settings.update(device_ids=None, output_device=None)
    return wrap(module, **settings)


@patch(distributed_utils, "broadcast_object")
def broadcast_without_config(broadcast: Callable, obj: Any, *args: Any, **kwargs: Any) -> Any:
    """A resumed checkpoint is sent to the other workers, who cannot load its unused DictConfig."""
    if isinstance(obj, dict) and isinstance(obj.get("cfg"), DictConfig):
        obj = {key: value for key, value in obj.items() if key != "cfg"}
    return broadcast(obj, *args, **kwargs)


@patch(distributed_utils, "_infer_torch_distributed_launch_init")
def launch_without_gpus(infer: Callable, cfg: Any) -> None:
    """Under torchrun fairseq takes the rank modulo the number of GPUs, which may be zero."""
    if gpu_count():
        infer(cfg)
        return
    cfg.distributed_init_method = "env://"
    cfg.distributed_world_size = int(os.environ["WORLD_SIZE"])
    cfg.distributed_rank = int(os.environ["RANK"])
    cfg.device_id = 0  # any other would be made the current GPU
    cfg.distributed_no_spawn = True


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


allow_checkpoint_types()
# Importing fairseq turns on debug logging, in which numba prints all that it compiles.
logging.getLogger("numba").setLevel(logging.getLogger("numba").level or logging.WARNING)
if Path(sys.argv[0]).name == "fairseq-hydra-train":
    # Or hydra prints a traceback itself, and no `UserError` reaches our excepthook.
    os.environ.setdefault("HYDRA_FULL_ERROR", "1")
