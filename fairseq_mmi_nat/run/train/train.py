"""Planning a run, and carrying the plan out."""

import logging
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from fairseq_mmi_nat.common.files import remove
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.common.records import from_record
from fairseq_mmi_nat.errors import UserError, import_extra
from fairseq_mmi_nat.models.checkpoints import trained_with
from fairseq_mmi_nat.models.pretrained import read_encoder
from fairseq_mmi_nat.run.defaults import DEFAULTS, DIALOGUE, Defaults
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.systems import BY_PREFERENCE
from fairseq_mmi_nat.run.train.choices import Choices, choose_size
from fairseq_mmi_nat.run.train.data import DataPlanner
from fairseq_mmi_nat.run.train.launch import Command, Launcher
from fairseq_mmi_nat.run.train.machine import Machine
from fairseq_mmi_nat.run.train.plan import TABLE, WRITES, Planner
from fairseq_mmi_nat.run.train.recipe import Recipe
from fairseq_mmi_nat.run.train.stages import Stage, StageRunner
from fairseq_mmi_nat.run.train.training import present_architectures

logger = logging.getLogger(__name__)

STAGES_OF_FLAG = {
    "ar_flags": {"ar"},
    "dag_flags": {"dag"},
    "nat_flags": {"nat", "nat-fast", "lexical"},
    "teacher_flags": {"distill"},
    "lm_flags": {"lm"},
}


def train(recipe: Recipe, machine: Machine) -> None:
    if recipe.tensorboard_logdir:
        import_extra("tensorboard", "tensorboard")
    machine.check(recipe)
    run, dry = Run(recipe.out), recipe.dry_run
    # A run that does not exist yet is made, and locked, only once the plan stands.
    with lock_run(run.folder) if run.folder.exists() and not dry else nullcontext(()) as held:
        runner = StageRunner(run, dry, partial(_say, dry))
        launcher = Launcher(run.folder, dry)
        defaults = _defaults(runner)
        size = choose_size(recipe, defaults)
        prepared = runner.finished("prepare")
        data = DataPlanner(run, recipe, prepared, launcher, defaults.real_text).plan(
            defaults.sizes[size].vocabulary, defaults.step_flags["prepare"]
        )
        choices = Choices(recipe, defaults, size, data.survey, machine)
        stages = [*data.stages, *Planner(Run(run.folder), choices, launcher).stages()]
        _check(recipe, stages, data.inputs, runner)
        _check_encoder(choices)
        runner.say(_summary(choices))
        with nullcontext(()) if dry else lock_run(run.folder) as made:
            launcher.locks = (*held, *made)
            runner.write(run.defaults, asdict(defaults))
            _perform(recipe, stages, runner, launcher)
    if recipe.wants("report") and not dry:
        _conclude(choices)


def _defaults(runner: StageRunner) -> Defaults:
    """Return the run's own defaults, which for a new run are this release's."""
    if not (record := runner.read(runner.run.defaults)):
        return replace(DEFAULTS, architectures=present_architectures())
    stored = from_record(Defaults, record, runner.run.defaults)
    return replace(stored, sizes=DEFAULTS.sizes | stored.sizes)  # later releases may add sizes


def _perform(recipe: Recipe, stages: list[Stage], runner: StageRunner, launcher: Launcher) -> None:
    if not recipe.dry_run:  # what a killed command was writing
        for leftover in [*recipe.out.glob(".*.partial"), *recipe.out.glob("*/.*.partial")]:
            remove(leftover)
    for stage in stages:
        if recipe.wants(stage.name):
            with launcher.stage(stage.name):
                runner.perform(stage, recipe.force)
        if stage.name == "prepare":
            for name in sorted(WRITES.keys() - {planned.name for planned in stages}):
                runner.retire(name, WRITES[name], stage.name)


def _say(dry: bool, message: str) -> None:
    """A dry run prints a script, in which these are comments."""
    if dry:
        print("#", *message.splitlines())
    else:
        logger.info(message)


def _check(recipe: Recipe, stages: list[Stage], inputs: list[Path], runner: StageRunner) -> None:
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
        for name in (x for x in needed if not recipe.wants(x) and not runner.finished(x)):
            raise UserError(f"the stage {stage.name} needs {name}: add it to --stage")


def _check_encoder(choices: Choices) -> None:
    """Load the pretrained encoder now, unless a checkpoint holds it, to refuse a bad one early."""
    recipe = choices.recipe
    if (recipe.encoder or recipe.backward_model) and "dag" not in choices.models:
        raise UserError("--encoder and --backward-model are for a graph: add dag-mmi to --systems")
    if recipe.encoder and recipe.wants("dag") and not recipe.dry_run:
        trained = Run(recipe.out).checkpoint("dag")
        if (
            not trained
            or trained_with(trained, "model").get("pretrained_encoder") != recipe.encoder
        ):
            read_encoder(recipe.encoder)


def _summary(choices: Choices) -> str:
    machine, teacher = choices.machine, choices.teacher
    device = "GPU" if machine.gpus else "CPU"
    precision = "fp32" if not machine.half else "fp16" if machine.gpus else "bf16"
    precision = "fp16" if "--fp16" in choices.recipe.flags else precision
    workers = f"{machine.workers} {device} workers" if machine.workers > 1 else f"the {device}"
    guess = "" if choices.recipe.kind or choices.recipe.recipe else " (if not, give --kind)"
    if guess and choices.kind != DIALOGUE:
        guess = " (if not, give --kind dialogue, which also keeps it private)"
    return (
        f"{choices.survey.pairs:,} pairs of {choices.kind}{guess}; "
        f"{', '.join(system.name for system in choices.systems)}"
        f"{f', taught by {teacher.name}' if teacher else ''}; on {workers} in {precision}"
    )


def _conclude(choices: Choices) -> None:
    """Print the report's table, and a command that tries the best system."""
    run = choices.recipe.out
    names = [system.name for system in choices.systems]
    if (run / TABLE).exists():
        print((run / TABLE).read_text(encoding="utf-8"))
    system = min(names, key=(*BY_PREFERENCE, *names).index)
    flags = [] if system == BY_PREFERENCE[0] else ["--system", system]
    flags += ["--user-dir", choices.recipe.user_dir] if choices.recipe.user_dir else []
    flags += ["--replies", str(choices.recipe.replies)] if choices.recipe.replies else []
    print(f"The report is {Run(run).report_page}. Try the model with:\n")
    if choices.kind == DIALOGUE:
        print(f"    {Command(['mmi-nat', 'chat', run, *flags])}")
    else:
        print(f"    {Command(['mmi-nat', 'decode', run, *flags])} < sentences.txt")
