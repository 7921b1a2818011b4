"""Opening what a user names: a run, a packed model, or nothing for the shipped chat model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.decoding.options import WORDING_FLAGS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.replies import Replier
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.systems import as_arguments

PACK_SUFFIX = ".mmi"
MOST_THREADS = 1024
CHAT_MODEL = Path(__file__).parents[1] / "shipped" / f"chat{PACK_SUFFIX}"


def is_pack(path: Path) -> bool:
    """Whether it is meant as one: a run is a folder, and a checkpoint ends in .pt."""
    named = path.suffix.lower() == PACK_SUFFIX and not path.is_dir()
    return named or (path.is_file() and path.suffix != ".pt")


def locate(path: Path | None) -> Run | Path:
    """A run, or else the file of a packed model."""
    if path is None:
        return CHAT_MODEL
    return path if is_pack(path) else Run.open(path)


def open_model(
    model: Run | Path, system: str | None, flags: Sequence[str], threads: int | None = None
) -> Replier:
    threads = _checked(threads)
    if isinstance(model, Path):
        from fairseq_mmi_nat.backends.onnx.model import PackedModel

        return PackedModel(model, system, flags, threads or 1)
    from fairseq_mmi_nat.run.loading import open_hub

    _set_torch_threads(threads)
    return open_hub(model, system, flags)


def load(path: Path | None, system: str | None, flags: dict[str, Any]) -> Any:
    flags = dict(flags)
    wording = {name: flags.pop(name) for name in WORDING_FLAGS if name in flags}
    model = _load(path, system, flags)
    if wording:  # a list has no form as an argument
        model.keep(**wording)
    return model


def _load(path: Path | None, system: str | None, flags: dict[str, Any]) -> Replier:
    threads = flags.pop("threads", None)
    if path is None and "path" in flags:
        path = Path(flags.pop("path"))
    if path is None or is_pack(path):
        return open_model(locate(path), system, as_arguments(flags), threads)
    from fairseq_mmi_nat.plugin.registration import register

    register()
    from fairseq_mmi_nat.run import loading

    _set_torch_threads(_checked(threads))
    return loading.load(path, system, flags)


def _checked(threads: Any) -> int | None:
    if threads is not None and threads not in range(1, MOST_THREADS + 1):
        raise UserError(f"--threads {threads}: give a whole number from 1 to {MOST_THREADS}")
    return threads and int(threads)


def _set_torch_threads(threads: int | None) -> None:
    if threads:
        import torch

        torch.set_num_threads(threads)
