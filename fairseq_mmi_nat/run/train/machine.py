"""The flags that depend on the machine, and leave the model that is trained the same."""

import logging
import os
import shlex
from dataclasses import dataclass
from typing import Any

import torch

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.patches import gpu_count
from fairseq_mmi_nat.run.train.recipe import DECODING_STAGES, TRAINING_STAGES, Recipe

logger = logging.getLogger(__name__)

LOADERS_A_GPU = 2


def cpu_has_bf16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than single precision."""
    able = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return bool(able.get("avx512_bf16") or able.get("amx_bf16"))


@dataclass(frozen=True)
class Machine:
    """The devices, workers and precision that training runs with."""

    gpus: int  # of this node
    workers: int  # on all nodes together
    batch_tokens: int  # the most that one worker holds at once
    half: bool  # fp16 on a GPU, bfloat16 on a CPU
    launcher: str | None = None

    def check(self, recipe: Recipe) -> None:
        """Refuse GPUs that the recipe's stages would not find: fairseq would take the CPU."""
        is_local = self.workers == 1 or not self.launcher
        trains_here = is_local and any(map(recipe.wants, TRAINING_STAGES))
        present, fault = gpu_count(), ""
        if self.gpus > present and (trains_here or any(map(recipe.wants, DECODING_STAGES))):
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            cause = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={shlex.quote(visible)}"
            fault = (
                f"--gpus {self.gpus} is more than the {present} that PyTorch can use here{cause}: "
                f"give {f'at most {present}' if present else '--cpu'}, or leave the flag out"
            )
        elif trains_here and 0 < self.gpus < self.workers:
            fault = (
                f"--workers {self.workers} need a GPU each, and this node has {self.gpus}: "
                "give fewer, or a --launcher that reaches other nodes"
            )
        if fault and not recipe.dry_run:
            raise UserError(fault)
        if fault:
            logger.warning(f"the script is for another machine, since {fault.partition(': ')[0]}")

    def prefix(self) -> list[str]:
        """Return the words before fairseq-train that start its workers."""
        local = f"torchrun --standalone --nproc-per-node {self.workers} --no-python"
        return shlex.split(self.launcher or local) if self.workers > 1 else []

    def training_flags(self, update_tokens: int, longest: int) -> dict[str, Any]:
        """An update keeps its size, until the workers are so many that each has one sentence.

        fairseq drops a training sentence that is longer than a batch, and fails on a valid one.
        """
        batches = -(-update_tokens // (self.workers * max(self.batch_tokens, longest)))
        tokens = max(longest, update_tokens // self.workers // batches)
        flags: dict[str, Any] = {
            "max_tokens": tokens,
            "max_tokens_valid": max(longest, self.batch_tokens),
            "max_batch_cost": max(longest, self.batch_tokens),
            "update_freq": batches,
            "distributed_world_size": self.workers,
        }
        if self.gpus:
            return flags | {"fp16": self.half, "num_workers": LOADERS_A_GPU}
        if self.workers > 1:
            flags |= {"distributed_backend": "gloo", "ddp_backend": "legacy_ddp"}
        return flags | {"cpu": True, "cpu_autocast": self.half, "num_workers": 0}

    def decoding_flags(self) -> list[str]:
        return ["--fp16"] * self.half if self.gpus else ["--cpu"]

    def devices(self) -> list[str]:
        """Return each GPU's value of CUDA_VISIBLE_DEVICES."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",")[: self.gpus] if visible else list(map(str, range(self.gpus)))
