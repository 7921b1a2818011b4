"""Opening what a user names: a run, a packed model, or nothing for the shipped chat model."""

from pathlib import Path
from typing import Any

from fairseq_mmi_nat.decoding.decoder import Decoder
from fairseq_mmi_nat.decoding.options import checked_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.registration import PACKAGE_FOLDER, register
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.folder import PACK_SUFFIX, Run, is_named_as_pack

CHAT_MODEL = PACKAGE_FOLDER / "shipped" / f"chat{PACK_SUFFIX}"


def is_pack(path: Path) -> bool:
    """Whether a path is meant as a pack: a run is a folder, and a checkpoint ends in .pt."""
    return is_named_as_pack(path) or (path.is_file() and path.suffix != ".pt")


def open_model(path: Path | None, system: str | None, flags: dict[str, Any]) -> Model:
    """See `fairseq_mmi_nat.load`. Each back end is imported only when it is needed."""
    if path is None or is_pack(path):
        return _open_pack(path or CHAT_MODEL, system, flags)
    register()
    from fairseq_mmi_nat.run.loading import open_run

    if path.is_dir() or path.suffix != ".pt":
        return open_run(Run.open(path), system, flags)
    flags = {"path": path, **flags}
    data = flags.pop("data", None)
    run = Run.open(path.parent.parent) if data is None else Run(path.parent, Path(data))
    return open_run(run, system, flags)


def _open_pack(path: Path, system: str | None, flags: dict[str, Any]) -> Model:
    from fairseq_mmi_nat.backends.onnx.backend import OnnxBackend

    flags = checked_flags(flags)
    backend = OnnxBackend(path, flags.get("threads", 1), flags.get("seed"))
    about = backend.about
    if system not in (None, about.system):
        raise UserError(
            f"{path} holds {about.system} and no other system: drop --system, or use the run"
        )
    # The packed backward model is a default, which --counts-path replaces.
    stored = {name: value for name, value in about.flags.items() if name != "backward_model"}
    stored["replies"] = backend.replies
    decoder = Decoder(backend, checked_flags(stored, flags), plain_text=True)
    return Model(decoder, about.system, lambda: backend.lexicon)
