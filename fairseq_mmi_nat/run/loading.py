"""Loading a system of a run: as a model in this process, or as fairseq-generate's arguments."""

import os
import warnings
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq import options, tasks, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.command_line import parse_flags, refuse_flags
from fairseq_mmi_nat.decoding.options import SPECS, SPELLINGS, Flags, checked_flags
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.models.checkpoints import load_models
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.plugin.registration import PACKAGE, PACKAGE_FOLDER, register
from fairseq_mmi_nat.run import systems
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.kinds import lexicon_of


def import_plugins(user_dir: str | None) -> None:
    """Register this plugin, and the package given as --user-dir, if any."""
    register()
    if user_dir and Path(user_dir).name != PACKAGE:
        try:
            utils.import_user_module(Namespace(user_dir=user_dir))
        except FileNotFoundError as error:
            raise UserError(
                f"--user-dir {user_dir} does not exist: give a package's folder"
            ) from error


def chosen_systems(run: Run, names: Sequence[str] | None, flags: Flags) -> list[str]:
    """Return the named systems, or all that the run has. A missing part is refused at once."""
    import_plugins(flags.get("user_dir"))
    for name in names or ():
        systems.system_flags(run, systems.find_system(name))
    return list(dict.fromkeys(names or systems.available_systems(run)))


def generation_arguments(run: Run, system: str | None, words: Sequence[str] = ()) -> list[str]:
    """The arguments of fairseq-generate. The user's words come last, and so win."""
    flags = parse_flags(words)
    _, defaults = _system_flags(run, system, flags, tuned=True)
    if "user_dir" not in flags:  # another plugin imports this one
        defaults = {"user_dir": PACKAGE_FOLDER} | defaults
    pieces = {"post_process": "sentencepiece" if run.codec.sentencepiece else "subword_nmt"}
    return [str(run.data_bin), *systems.as_arguments(defaults | pieces), *words]


def open_run(run: Run, system: str | None, flags: Mapping[str, Any], tuned: bool = True) -> MmiHub:
    """Load a system, with these flags over its own. With `tuned` off, tuned.json is passed over."""
    others = {name: value for name, value in flags.items() if name not in SPELLINGS}
    flags = checked_flags({name: value for name, value in flags.items() if name in SPELLINGS})
    system, defaults = _system_flags(run, system, flags, tuned)
    flags = checked_flags(defaults, flags)
    systems.check_language_model(run, flags.get("ngram_lm"))
    run.dictionary  # noqa: B018 (names a damaged one before fairseq trips over it)
    if "threads" in flags:
        torch.set_num_threads(flags["threads"])
    if "seed" in flags:
        torch.manual_seed(flags["seed"])

    # fairseq's config gets only the flags that act while models load. The decoder gets all.
    args = _fairseq_arguments(flags["task"], others)
    loading = {name: value for name, value in flags.items() if SPECS[name].at_load}
    vars(args).update(loading, data=str(run.data_bin), user_dir=None)
    cfg = to_config(args)
    task = tasks.setup_task(cfg.task)
    task.loaded_flags = flags
    hub = MmiHub(cfg, task, load_models(flags["path"], task), system, partial(lexicon_of, run))
    if cfg.common.fp16:
        hub.half()
    return hub.cuda() if torch.cuda.is_available() and not cfg.common.cpu else hub


def to_config(args: Namespace) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # hydra's, about how fairseq calls it
        return convert_namespace_to_omegaconf(args)


def _fairseq_arguments(task: str, others: Flags) -> Namespace:
    """Return fairseq-generate's defaults. Its parser also judges the flags that are not ours."""
    parser = options.get_generation_parser()
    parser.error = refuse_flags
    args = options.parse_args_and_arch(parser, [".", "--task", task, *systems.as_arguments(others)])
    for name in others:
        warn_once(f"{flag_name(name)} is left out: it acts only in fairseq's own commands")
    return args


def _system_flags(
    run: Run, system: str | None, flags: Flags, tuned: bool
) -> tuple[str | None, Flags]:
    """Choose the system, unless --path names the checkpoints, and return it with its flags."""
    import_plugins(flags.get("user_dir"))
    if os.pathsep in str(run.folder):
        raise UserError(f"fairseq splits paths at {os.pathsep!r}: rename {run.folder}")
    if system is None and "path" not in flags:
        system = systems.default_system(run)
    chosen: Flags = {}
    if system:
        named = systems.find_system(system)
        chosen = systems.system_flags(run, named, tuned, flags.get("backward_model"))
    source, target = run.langs
    return system, {"task": "mmi", "source_lang": source, "target_lang": target, **chosen}
