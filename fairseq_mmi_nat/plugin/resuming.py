"""Resuming in another precision, or with other workers and batches, than a checkpoint had."""

import copy
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from fairseq import checkpoint_utils
from fairseq.optim import OPTIMIZER_REGISTRY
from fairseq.trainer import Trainer
from torch import Tensor

from fairseq_mmi_nat.plugin.patches import patch

State = dict[str, Any]


@patch(Trainer, "load_checkpoint")
def resume_anywhere(
    load: Callable, trainer: Any, path: str, reset_optimizer: bool = False, *args: Any, **more: Any
) -> Any:
    """fairseq wants the same precision, and counts its place in the data in one worker's batches.

    The checkpoint is converted as it is read, so the other workers are sent the converted one.
    """
    read = checkpoint_utils.load_checkpoint_to_cpu

    def converted(*args: Any, **kwargs: Any) -> State:
        state = read(*args, **kwargs)
        _convert_place(state, trainer.cfg)
        if "last_optimizer_state" in state and not (reset_optimizer or trainer.is_fsdp):
            _convert_optimizer(state, trainer)
        return state

    with mock.patch.object(checkpoint_utils, "load_checkpoint_to_cpu", converted):
        return load(trainer, path, reset_optimizer, *args, **more)


def _convert_place(state: State, cfg: Any) -> None:
    """Go on from about the same share of the epoch."""
    old, new = (x.dataset for x in (state["cfg"], cfg))
    unit = "max_tokens" if old.max_tokens and new.max_tokens else "batch_size"
    before, now = (
        x.distributed_training.distributed_world_size * (x.dataset[unit] or 1)
        for x in (state["cfg"], cfg)
    )
    if before != now and (place := state["extra_state"].get("train_iterator")):
        place["iterations_in_epoch"] = place["iterations_in_epoch"] * before // now
        place["version"] = 1  # which takes a place beyond the epoch's end for the next epoch


def _convert_optimizer(state: State, trainer: Any) -> None:
    """Each precision wraps the optimiser in a class of its own, around the same moments."""
    cfg, stored = trainer.cfg, state["last_optimizer_state"]
    name = cfg.optimizer._name
    if getattr(state["cfg"].optimizer, "_name", None) != name:
        return
    common = cfg.common
    if common.memory_efficient_fp16:
        wrapper = "MemoryEfficientFP16Optimizer"
    else:
        wrapper = "AMPOptimizer" if common.amp else "FP16Optimizer" if common.fp16 else ""
    state["optimizer_history"][-1]["optimizer_name"] = wrapper or OPTIMIZER_REGISTRY[name].__name__

    # --fp16 may also hold all parameters as one flat vector.
    if len(stored.get("param_groups", ())) != 1:
        return
    (group,) = stored["param_groups"]
    modules = (trainer.get_model(), trainer.get_criterion())
    params = [x for module in modules for x in module.parameters() if x.requires_grad]
    is_flat = wrapper == "FP16Optimizer" and not (common.fp16_no_flatten_grads or name == "muon")
    if is_flat and len(group["params"]) > 1:
        stored["state"], group["params"] = _joined(stored["state"], params), [0]
    elif not is_flat and len(group["params"]) == 1 < len(params):
        stored["state"], group["params"] = _split(stored["state"], params), [*range(len(params))]


def _is_moment(value: Any) -> bool:
    """Whether it has a number for each weight, as a count of steps has not."""
    return isinstance(value, Tensor) and value.dim() > 0


def _split(flat: dict[int, State], params: list[Tensor]) -> dict[int, State]:
    states: dict[int, State] = {number: {} for number in range(len(params))}
    for key, value in flat.get(0, {}).items():
        if _is_moment(value):
            pieces = value.split([param.numel() for param in params])
            values = [x.view(param.shape).clone() for x, param in zip(pieces, params, strict=True)]
        else:
            values = [copy.deepcopy(value) for _ in params]
        for number, own in enumerate(values):
            states[number][key] = own
    return states


def _joined(states: dict[int, State], params: list[Tensor]) -> dict[int, State]:
    """A parameter that never had a gradient has no state, and gets moments of 0."""
    flat = dict(next(iter(states.values()), {}))
    for key in [key for key, value in flat.items() if _is_moment(value)]:
        moments = (
            states.get(number, {}).get(key, torch.zeros(param.shape))
            for number, param in enumerate(params)
        )
        flat[key] = torch.cat([moment.flatten() for moment in moments])
    return {0: flat}
