"""Opening fairseq checkpoints, with one sentence for each way in which that fails."""

import io
import pickle
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils, utils
from omegaconf import OmegaConf
from torch import nn

from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.stock import on_joint_ids


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    if not Path(path).is_file():
        raise UserError(f"there is no checkpoint {path}: check the path, or train the model first")
    try:
        return checkpoint_utils.load_checkpoint_to_cpu(str(path))
    except PermissionError:
        raise
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError) as error:
        if unsafe := re.search(r"GLOBAL ([\w.]+)", str(error)):
            raise UserError(
                f"{path} is not a fairseq checkpoint of plain data, since it holds {unsafe[1]}, "
                "which could run code: if you trust the file, save it again without that"
            ) from error
        raise UserError(
            f"{path} is cut short or is not a fairseq checkpoint: copy or train it again"
        ) from error
    except (TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} is a torch file, but not a fairseq checkpoint") from error


def is_whole(path: Path) -> bool:
    """Whether a checkpoint is complete. A zip file ends in its index; older files are read."""
    try:
        return zipfile.is_zipfile(path) or bool(read_checkpoint(path))
    except UserError:
        return False


def newest_whole(folder: Path) -> Path | None:
    """The checkpoint with the most updates, of those that training can go on from."""

    def updates(path: Path) -> int:
        state = torch.load(path, "cpu", mmap=zipfile.is_zipfile(path))
        return state["optimizer_history"][-1]["num_updates"] * ("last_optimizer_state" in state)

    return max(filter(is_whole, sorted(folder.glob("checkpoint*.pt"))), key=updates, default=None)


def trained_with(path: Path, *sections: str) -> dict[str, Any]:
    """Return the flags that a checkpoint was trained with, from these parts of its config."""
    cfg = read_checkpoint(path)["cfg"]
    flags: dict[str, Any] = {}
    for section in sections:
        stored = cfg[section] if isinstance(cfg[section], Mapping) else vars(cfg[section])
        flags |= {name: plain_value(value) for name, value in stored.items() if name != "_name"}
        if section in ("model", "criterion", "optimizer", "lr_scheduler"):  # a flag chooses these
            flags["arch" if section == "model" else section] = stored["_name"]
    return flags


def plain_value(value: Any) -> Any:
    """Return a flag's value as it comes back from JSON. fairseq leaves some numbers as text."""
    if isinstance(value, str) and value.isdecimal():
        return int(value)
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        return value if isinstance(value, int | float | None) else str(value)
    return [plain_value(item) for item in value]


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Write for decoding: without the optimiser's state, and with the settings as plain data."""
    state = {key: value for key, value in state.items() if key != "last_optimizer_state"}
    if OmegaConf.is_config(state["cfg"]):
        state["cfg"] = OmegaConf.to_container(state["cfg"], resolve=True, enum_to_str=True)
    data = io.BytesIO()  # torch would report a full disk as an error of its own
    torch.save(state, data)
    with staged(path) as scratch:
        scratch.write_bytes(data.getbuffer())


def load_models(paths: str | None, task: Any, backward: bool = False) -> list[nn.Module]:
    """The models of a colon-separated list of checkpoints, ready for inference.

    `backward` says that the stock ones among them were trained from target to source.
    """
    models = []
    for path in utils.split_paths(paths) if paths else []:
        state = read_checkpoint(path)
        turned = backward and "format_version" not in state.get("model", {})
        try:
            with task.turned_round() if turned else nullcontext():
                (model,), _, _ = checkpoint_utils.load_model_ensemble_and_task(
                    [path], task=task, state=state
                )
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        except (AssertionError, RuntimeError, LookupError, AttributeError) as error:
            raise UserError(
                f"{path} holds no model that can be built here: give an mmi_dag, mmi_nat, mmi_ar "
                "or stock transformer checkpoint"
            ) from error
        for name, module in model.named_modules():
            if name.endswith("output_projection"):
                module.register_forward_pre_hook(_plain_strides)
        model.eval().requires_grad_(False)
        separate = getattr(task, "source_ids", None) is not None
        models.append(on_joint_ids(model, task.dictionary) if separate else model)
    return models


def load_language_model(path: str, data: str) -> nn.Module:
    """Load a neural LM of fairseq's. As in fairseq-generate, it reads dict.txt in `data`."""
    read_checkpoint(path)
    try:
        (model,), _ = checkpoint_utils.load_model_ensemble([path], {"data": data})
    except (AssertionError, RuntimeError, LookupError, FileNotFoundError) as error:
        raise UserError(
            f"--lm-path {path} must be a fairseq language model, whose dict.txt is the target's "
            f"dictionary and lies in {data}"
        ) from error
    return model.eval().requires_grad_(False)


def _plain_strides(_: nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """Beam search's [B, 1, D] states are transposed, so torch would multiply them one by one."""
    return inputs[0].flatten().view(inputs[0].shape)


def check_stock_vocabulary(model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A stock checkpoint does not record its dictionary, so only the size can be compared."""
    for side in ("encoder", "decoder"):
        stored = state.get(f"{prefix}{side}.embed_tokens.weight")
        wanted = getattr(model, side).embed_tokens.num_embeddings
        if stored is not None and len(stored) != wanted:
            raise UserError(
                f"a checkpoint has {len(stored)} tokens and the data's dictionary {wanted}: "
                "give only checkpoints that were trained on this data-bin"
            )


class Abilities(NamedTuple):
    """What kind of model a checkpoint holds, as told by the names of its weights."""

    is_nat: bool
    backward_models: set[str]  # of a NAT checkpoint
    refines: bool
    has_ar_backward: bool
    is_graph: bool = False
    is_stock_nat: bool = False


def abilities(path: Path) -> Abilities:
    status = path.stat()
    return _abilities(path, (status.st_mtime_ns, status.st_size))


@cache
def _abilities(path: Path, _version: tuple[int, int]) -> Abilities:
    whole = read_checkpoint(path)
    state = whole["model"]
    if "decoder.embed_length.weight" in state:
        refines = getattr(whole["cfg"]["model"], "arch", "").startswith("cmlm")
        return Abilities(True, set(), refines, False, is_stock_nat=True)
    refines = state.get("forward_model.trained_to_refine")
    return Abilities(
        refines is not None,
        {key.split(".")[1] for key in state if key.startswith("backward_models.")},
        bool(refines),
        any(key.startswith("backward_model.") for key in state),
        "forward_model.jump_bias" in state,
    )
