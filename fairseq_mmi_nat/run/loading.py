"""From a run and a system to fairseq-generate's command line, and from that to loaded models."""

import os
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding import stock_flags
from fairseq_mmi_nat.decoding.options import WORDING_FLAGS, DecodingOptions
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models.checkpoints import load_models
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.plugin.registration import PACKAGE, PACKAGE_FOLDER, register
from fairseq_mmi_nat.run import systems
from fairseq_mmi_nat.run.folder import Run

READ_HERE = {
    *stock_flags.TABLE,
    *DecodingOptions.__dataclass_fields__,
    *("path", "user_dir", "task", "source_lang", "target_lang"),
    *("cpu", "cpu_autocast", "fp16", "memory_efficient_fp16"),
    *("batch_size", "max_sentences", "max_tokens", "max_source_positions", "max_target_positions"),
}


def _split_user_dir(flags: Sequence[str]) -> tuple[str | None, list[str]]:
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir")
    known, rest = parser.parse_known_args(flags)
    return known.user_dir, rest


def import_plugins(flags: Sequence[str]) -> None:
    """Register this plugin, and the package given as --user-dir, if any."""
    register()
    folder, _ = _split_user_dir(flags)
    if folder and Path(folder).name != PACKAGE:
        try:
            utils.import_user_module(Namespace(user_dir=folder))
        except FileNotFoundError as error:
            raise UserError(
                f"--user-dir {folder} does not exist: give a package's folder"
            ) from error


def chosen_systems(run: Run, names: Sequence[str] | None, flags: Sequence[str]) -> list[str]:
    """Those named, or all that the run has. A missing part is refused before any work is done."""
    import_plugins(flags)
    for name in names or ():
        systems.system_flags(run, systems.find_system(name))
    return list(dict.fromkeys(names or systems.available_systems(run)))


def generation_arguments(
    run: Run, system: str | None, flags: Sequence[str] = (), tuned: bool = True
) -> list[str]:
    """For fairseq-generate. Later flags win, so the user's override the system's."""
    import_plugins(flags)
    system = system or systems.default_system(run, flags)
    chosen = systems.system_flags(run, systems.find_system(system), tuned) if system else {}
    if os.pathsep in str(run.folder):
        raise UserError(f"fairseq splits paths at {os.pathsep!r}: rename {run.folder}")
    user_dir, rest = _split_user_dir(flags)  # another plugin imports this one
    common = {
        "user_dir": user_dir or PACKAGE_FOLDER,
        "task": "mmi",
        "source_lang": run.langs[0],
        "target_lang": run.langs[1],
        "post_process": "sentencepiece" if run.codec.sentencepiece else "subword_nmt",
    }
    return [str(run.data_bin), *systems.as_arguments(common | chosen), *rest]


def open_hub(run: Run, system: str | None, flags: Sequence[str] = (), tuned: bool = True) -> MmiHub:
    cfg, wording = _parse(generation_arguments(run, system, flags, tuned))
    _check_read(flags, cfg)
    systems.check_language_model(run, cfg.task.ngram_lm)
    run.dictionary  # noqa: B018 (names a damaged one before fairseq trips over it)
    task = tasks.setup_task(cfg.task)
    hub = MmiHub(cfg, task, load_models(cfg.common_eval.path, task))
    hub.keep(**wording)
    if cfg.common.fp16:
        hub.half()
    return hub.cuda() if torch.cuda.is_available() and not cfg.common.cpu else hub


def _check_read(flags: Sequence[str], cfg: Any) -> None:
    """fairseq-generate's parser takes many flags that only that command reads."""
    chosen = stock_flags.chosen(cfg.generation)
    for name in dict.fromkeys(
        x[2:].split("=")[0].replace("-", "_") for x in flags if x[:2] == "--"
    ):
        if name in stock_flags.NOT_FOR_TEXT and name in chosen:
            stock_flags.NOT_FOR_TEXT[name].report("decoding plain text", name)
        elif name == "seed":
            utils.set_torch_seed(cfg.common.seed)
        elif name not in READ_HERE:
            warn_once(f"{flag_name(name)} is left out: it acts only in fairseq's own commands")


def to_config(args: Namespace) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # hydra's, about how fairseq calls it
        return convert_namespace_to_omegaconf(args)


def _parse(arguments: list[str]) -> tuple[Any, dict[str, Any]]:
    """fairseq's config, and the flags that are kept out of it."""

    def refuse(message: str) -> NoReturn:
        raise UserError(f"{message}; fairseq-generate --task mmi --help lists the flags")

    parser = options.get_generation_parser()
    parser.error = refuse
    # The packages are imported already, and fairseq would refuse another spelling of their path.
    args = options.parse_args_and_arch(parser, _split_user_dir(arguments)[1])
    wording = {name: getattr(args, name) for name in WORDING_FLAGS}
    vars(args).update(dict.fromkeys(wording))
    return to_config(args), wording


def load(path: Path, system: str | None, flags: dict[str, Any]) -> MmiHub:
    """`path` is a run, or a checkpoint in one. The flag `data` names another run's data-bin."""
    flags = dict(flags)
    if path.is_dir() or path.suffix != ".pt":
        return open_hub(Run.open(path), system, systems.as_arguments(flags))
    data = flags.pop("data", None)
    run = Run.open(path.parent.parent) if data is None else Run(path.parent, Path(data))
    return open_hub(run, system, systems.as_arguments({"path": path, **flags}))
