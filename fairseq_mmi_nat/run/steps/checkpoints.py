"""Checkpoints made from others: averages, and the AR pair as stock `transformer` models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import options
from fairseq.checkpoint_utils import checkpoint_paths
from torch import Tensor

from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.ar_pair import stock_arguments
from fairseq_mmi_nat.models.checkpoints import read_checkpoint, write_checkpoint
from fairseq_mmi_nat.models.config import ArConfig
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import to_config
from fairseq_mmi_nat.text.dictionaries import renumbering


def numbered_checkpoints(folder: Path) -> list[Path]:
    """Return, newest first, those of --save-interval-updates, or else those of epochs."""
    by_update = checkpoint_paths(str(folder), r"checkpoint_\d+_(\d+)\.pt")
    return [Path(path) for path in by_update or checkpoint_paths(str(folder))]


def average(paths: Sequence[Path], out: Path) -> None:
    """Write the mean of the weights. fairseq's wheels leave its own script for this out."""
    state = read_checkpoint(paths[0])
    first: dict[str, Tensor] = state["model"]
    # Shared weights stand under several names, and are summed and stored once.
    owners = {(value.data_ptr(), value.shape): name for name, value in first.items()}
    sums = {
        name: first[name].double() for name in owners.values() if first[name].is_floating_point()
    }
    for path in paths[1:]:
        other = read_checkpoint(path)["model"]
        if other.keys() != first.keys() or not all(
            value.shape == other[name].shape
            and (value.is_floating_point() or value.equal(other[name]))
            for name, value in first.items()
        ):
            raise UserError(f"{path} and {paths[0]} are of different models: move one of them away")
        sums = {name: total + other[name] for name, total in sums.items()}
    for name, total in sums.items():
        first[name].copy_(total / len(paths))
    write_checkpoint(out, state)


def export(run: Run, checkpoint: Path, folder: Path, overwrite: bool) -> list[Path]:
    """Write forward.pt and backward.pt, or the one that the checkpoint has."""
    state = read_checkpoint(checkpoint)
    model = state["cfg"]["model"]
    if getattr(model, "direction", None) is None:
        raise UserError(f"{checkpoint} is not an mmi_ar checkpoint: give one with --path")
    cfg = ArConfig.from_namespace(model)
    directions = {"forward": run.langs, "backward": run.langs[::-1]}
    paths = {name: folder / f"{name}.pt" for name in directions if cfg.direction in ("both", name)}
    refuse_overwrite(*paths.values(), overwrite=overwrite)
    for name, path in paths.items():
        source, target = directions[name]
        sides = run.dictionaries[:: 1 if name == "forward" else -1]
        flags = [str(run.data_bin), "--arch", "transformer", "-s", source, "-t", target]
        args = options.parse_args_and_arch(options.get_training_parser(), flags)
        vars(args).update(vars(stock_arguments(cfg)))
        prefix = f"{name}_model."
        weights = {
            k.removeprefix(prefix): v for k, v in state["model"].items() if k.startswith(prefix)
        }
        if sides[0].symbols != sides[1].symbols:
            args.share_all_embeddings = False
            _split_embedding(weights, run.dictionary, *sides)
        write_checkpoint(path, state | {"args": None, "cfg": to_config(args), "model": weights})
    return list(paths.values())


def _split_embedding(weights: dict[str, Any], joint: Any, read: Any, written: Any) -> None:
    """Each side keeps the rows of its own dictionary."""
    tables = {"encoder.embed_tokens": read, "decoder.embed_tokens": written}
    for name, side in (tables | {"decoder.output_projection": written}).items():
        key = f"{name}.weight"
        weights[key] = weights[key][renumbering(side.symbols, joint.symbols)]
