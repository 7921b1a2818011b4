"""Planning a run, and carrying the plan out."""

import logging
import os
from contextlib import nullcontext
from functools import partial
from pathlib import Path

from fairseq_mmi_nat.common.files import remove
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.errors import UserError, import_extra
from fairseq_mmi_nat.run.systems import BY_PREFERENCE
from fairseq_mmi_nat.run.train.choices import Choices, choose_size
from fairseq_mmi_nat.run.train.data_stages import plan_data
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.plan import TABLE, WRITES, Plan
from fairseq_mmi_nat.run.train.recipe import DIALOGUE, TRANSLATION, Recipe
from fairseq_mmi_nat.run.train.stages import Ledger, Stage

logger = logging.getLogger(__name__)

STAGES_OF_FLAG = {
    "ar_flags": {"ar"},
    "dag_flags": {"dag"},
    "nat_flags": {"nat", "nat-fast", "lexical"},
    "teacher_flags": {"distill"},
    "lm_flags": {"lm"},
}


def train(recipe: Recipe, machine: Machine) -> None:
    if os.pathsep in str(recipe.out):
        raise UserError(f"fairseq splits paths at {os.pathsep!r}: give an --out without one")
    if recipe.tensorboard_logdir:
        import_extra("tensorboard", "tensorboard")
    dry, size = recipe.dry_run, choose_size(recipe)
    say = partial(_say, dry)
    # A run that does not exist yet is made, and locked, only once the plan stands.
    with lock_run(recipe.out) if recipe.out.exists() and not dry else nullcontext(()) as held:
        ledger, launcher = Ledger(recipe.out, dry, say), Launcher(recipe.out, dry)
        data = plan_data(recipe, size.vocabulary, ledger, launcher)
        choices = Choices(recipe, size, data.survey, machine)
        stages = [*data.stages, *Plan(choices, launcher).stages()]
        _check(recipe, stages, data.inputs, ledger)
        say(_summary(choices))
        with nullcontext(()) if dry else lock_run(recipe.out) as made:
            launcher.locks = (*held, *made)
            for leftover in () if dry else _leftovers(recipe.out):
                remove(leftover)
            for stage in stages:
                if recipe.wants(stage.name):
                    with launcher.stage(stage.name):
                        ledger.perform(stage, recipe.force)
                if stage.name == "prepare":
                    for name in sorted(WRITES.keys() - {planned.name for planned in stages}):
                        ledger.retire(name, WRITES[name], stage.name)
    if recipe.wants("report") and not dry:
        _conclude(choices)


def _say(dry: bool, message: str) -> None:
    """A dry run prints a script, in which these are comments."""
    if dry:
        print("#", *message.splitlines())
    else:
        logger.info(message)


def _leftovers(run: Path) -> list[Path]:
    return [*run.glob(".*.partial"), *run.glob("*/.*.partial")]


def _check(recipe: Recipe, stages: list[Stage], inputs: list[Path], ledger: Ledger) -> None:
    """Refuse now what would fail, or lose something, hours from now."""
    names = [stage.name for stage in stages]
    for flag, users in STAGES_OF_FLAG.items():
        if getattr(recipe, flag) and not users & set(names):
            logger.warning(f"no stage of this plan takes {flag_name(flag)}")
    if recipe.stages and not set(recipe.stages) & set(names):
        logger.warning(f"nothing to do for --stage: this plan has {','.join(names)}")
    written = [recipe.out.resolve() / name for stage in stages for name in stage.writes]
    for path in filter(None, (*inputs, recipe.ar_checkpoint)):
        for place in (place for place in written if path.resolve().is_relative_to(place)):
            raise UserError(f"{path} lies in {place}, which a stage writes: copy it elsewhere")
    for stage in (stage for stage in stages if recipe.wants(stage.name) and not recipe.dry_run):
        needed = (name for name in ("prepare", "distill") if name in stage.reads and name in names)
        for name in (x for x in needed if not recipe.wants(x) and not ledger.is_done(x)):
            raise UserError(f"the stage {stage.name} needs {name}: add it to --stage")


def _summary(choices: Choices) -> str:
    machine, teacher = choices.machine, choices.teacher
    device = "GPU" if machine.gpus else "CPU"
    precision = "fp32" if not machine.half else "fp16" if machine.gpus else "bf16"
    workers = f"{machine.workers} {device} workers" if machine.workers > 1 else f"the {device}"
    kind = DIALOGUE if choices.dialogue else TRANSLATION
    guess = "" if choices.recipe.kind or choices.recipe.recipe else " (if not, give --kind)"
    return (
        f"{choices.survey.pairs:,} pairs of {kind}{guess}; "
        f"{', '.join(system.name for system in choices.systems)}"
        f"{f', taught by {teacher.name}' if teacher else ''}; on {workers} in {precision}"
    )


def _conclude(choices: Choices) -> None:
    run, names = choices.run.folder, [system.name for system in choices.systems]
    if (run / TABLE).exists():
        print((run / TABLE).read_text(encoding="utf-8"))
    system = min(names, key=(*BY_PREFERENCE, *names).index)
    flags = ["--system", system] * (system != BY_PREFERENCE[0])
    flags += ["--user-dir", choices.recipe.user_dir] if choices.recipe.user_dir else []
    print(f"The report is {run / 'report.html'}. Try the model with:\n")
    command = Command(["mmi-nat", "chat" if choices.dialogue else "decode", run, *flags])
    print(f"    {command}{'' if choices.dialogue else ' < sentences.txt'}")
