"""From a run and a system to fairseq-generate's command line, and from that to loaded models."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

import fairseq_mmi_nat
from fairseq_mmi_nat.checkpoints import load_models
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.hub import MmiHub
from fairseq_mmi_nat.pipeline import systems
from fairseq_mmi_nat.pipeline.run import Run


def _split_user_dir(flags: Sequence[str]) -> tuple[str | None, list[str]]:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir")
    known, rest = parser.parse_known_args(flags)
    return known.user_dir, rest


def import_plugins(flags: Sequence[str]) -> None:
    """Register this plugin, and the package given as --user-dir, if any."""
    fairseq_mmi_nat.register()
    folder, _ = _split_user_dir(flags)
    if folder and Path(folder).name != fairseq_mmi_nat.__name__:
        try:
            utils.import_user_module(Namespace(user_dir=folder))
        except FileNotFoundError as error:
            raise UserError(f"--user-dir {folder} does not exist: give a package's folder") from error


def generation_arguments(
    run: Run, system: str | None, flags: Sequence[str] = (), tuned: bool = True
) -> list[str]:
    """For fairseq-generate. Later flags win, so the user's override the system's."""
    import_plugins(flags)
    chosen = {}
    if system or not any(flag.split("=")[0] == "--path" for flag in flags):
        system = system or systems.available_systems(run, systems.BY_PREFERENCE)[0]
        chosen = systems.system_flags(run, systems.find_system(system), tuned)
    if os.pathsep in str(run.folder):
        raise UserError(f"fairseq splits paths at {os.pathsep!r}: rename {run.folder}")
    source, target = run.langs
    plugin = ["--user-dir", fairseq_mmi_nat.__path__[0], "--task", "mmi"]
    data = [str(run.data_bin), *plugin, "-s", source, "-t", target]
    return [*data, *systems.as_arguments(chosen), *flags]


def open_hub(run: Run, system: str | None, flags: Sequence[str] = (), tuned: bool = True) -> MmiHub:
    cfg = _parse(generation_arguments(run, system, flags, tuned))
    systems.check_language_model(run, cfg.task.ngram_lm)
    run.dictionary  # noqa: B018 (names a damaged one before fairseq trips over it)
    task = tasks.setup_task(cfg.task)
    hub = MmiHub(cfg, task, load_models(cfg.common_eval.path, task))
    if cfg.common.fp16:
        hub.half()
    return hub.cuda() if torch.cuda.is_available() and not cfg.common.cpu else hub


def _parse(arguments: list[str]) -> Any:
    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message}; fairseq-generate --task mmi --help lists the flags")

    parser = options.get_generation_parser()
    parser.error = refuse
    # The packages are imported already, and fairseq would refuse another spelling of their path.
    args = options.parse_args_and_arch(parser, _split_user_dir(arguments)[1])
    return convert_namespace_to_omegaconf(args)


def load(path: Path, system: str | None, flags: dict[str, Any]) -> MmiHub:
    """`path` is a run, or a checkpoint in one. The flag `data` names another run's data-bin."""
    flags = dict(flags)
    if path.is_dir() or path.suffix != ".pt":
        return open_hub(Run.open(path), system, systems.as_arguments(flags))
    data = flags.pop("data", None)
    run = Run.open(path.parent.parent) if data is None else Run(path.parent, Path(data))
    return open_hub(run, system, systems.as_arguments({"path": path, **flags}))
