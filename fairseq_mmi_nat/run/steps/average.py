"""Checkpoint averaging, whose script fairseq's wheels leave out."""

from collections.abc import Sequence
from pathlib import Path

from fairseq.checkpoint_utils import checkpoint_paths
from torch import Tensor

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint, write_checkpoint


def numbered_checkpoints(folder: Path) -> list[Path]:
    """Newest first: those of --save-interval-updates, or else those of epochs."""
    by_update = checkpoint_paths(str(folder), r"checkpoint_\d+_(\d+)\.pt")
    return [Path(path) for path in by_update or checkpoint_paths(str(folder))]


def average(paths: Sequence[Path], out: Path) -> None:
    """Integer entries, such as the stamps, are the same in all and stay as they are."""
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
