"""`mmi-nat train`, and `mmi-nat stage`, which gives a run a stage of your own."""

import math
import re
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import (
    add_augment,
    add_privacy,
    add_run,
    comma_list,
    positive,
    take_other_flags,
    whole,
)
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.defaults import DEFAULTS, KINDS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.train.launch import Command, started
from fairseq_mmi_nat.run.train.recipe import STAGES, Recipe
from fairseq_mmi_nat.run.train.stages import Stage, StageRecord, StageRunner


def _minutes(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"{text!r} is not a number of minutes above 0")


def _refuse_windows(args: Namespace) -> None:
    """A stage's command inherits the run's lock, as a descriptor that Windows cannot pass on."""
    if sys.platform == "win32" and not args.dry_run:
        raise UserError("stages cannot run on Windows: use WSL, or run each step yourself")


def add_train(parser: ArgumentParser) -> None:
    take_other_flags(parser, "go to fairseq-train for every pair, and override ours")
    parser.add_argument("--out", type=Path, required=True, metavar="RUN", help="the run folder")

    group = parser.add_argument_group("data")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--data",
        type=Path,
        help="a folder of {train,valid,test}.LANG[.gz], the prefix that extract wrote, "
        "or one corpus, which is then split (default: the run's own)",
    )
    add("--data-bin", type=Path, help="adopt this output of fairseq-preprocess instead")
    add = group.add_argument
    add("-s", "--source-lang", metavar="LANG", help="suffix of the sources (default: src)")
    add("-t", "--target-lang", metavar="LANG", help="suffix of the targets (default: tgt)")
    add(
        "--kind",
        choices=KINDS,
        help="sets privacy, the graph's size and tuning's aim (default: dialogue if the sides "
        "share a language)",
    )
    add("--encoding", default="utf-8", help="encoding of the text")
    add("--normalise", choices=NORMALISERS, help="normalise all text so, now and when decoding")
    add("--vocab-size", type=positive, metavar="N", help="most sub-words (default: by size)")
    add_privacy(group, "for dialogue, but not with --recipe")
    add_augment(group, "for translation, but not with --recipe")

    group = parser.add_argument_group("models")
    add = group.add_argument
    add("--size", type=str.lower, choices=DEFAULTS.sizes, help="of the models (default: tiny)")
    add(
        "--systems",
        "--system",
        type=comma_list,
        metavar="A,B",
        help="systems to train, tune and report (default: dag-mmi, or nat,nat-fast for a "
        "--nat-checkpoint)",
    )
    add("--init", type=Path, metavar="RUN", help="fine-tune this run's models, LM and table")
    add(
        "--encoder",
        metavar="NAME_OR_FOLDER",
        help="a BERT-like Hugging Face model that reads the source for the graph",
    )
    add("--fine-tune-encoder", action="store_true", help="train it too, which is much slower")
    add(
        "--backward-model",
        choices=(COUNTS, CONTRASTIVE),
        help="of the graph (default: contrastive for dialogue with --encoder or --replies, "
        "else counts)",
    )
    add("--replies", type=Path, metavar="FILE", help="tune and report with this reply set")
    add("--ar-checkpoint", type=Path, metavar="PT", help="adopt this AR model of the --data-bin")
    add(
        "--nat-checkpoint",
        type=Path,
        metavar="PT",
        help="adopt this fixed-length NAT model or CMLM of the --data-bin",
    )
    add(
        "--teacher",
        metavar="SYSTEM",
        help="who distils, or none (default: none at tiny size, with --init, with --data-bin and "
        "for dialogue with a contrastive model; else ar, or ar-token-mmi for dialogue)",
    )
    add(
        "--recipe",
        choices=KINDS,
        help="make the paper's table: all its systems and measures, a teacher, and the size's "
        "updates whatever the data",
    )
    add("--seed", type=whole, metavar="N", help="of training (default: 1)")
    add("--tune-lines", type=positive, metavar="N", help="valid lines for tuning (default: 500)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--updates",
        "--max-update",
        type=positive,
        metavar="N",
        help="updates of each model (default: by size, and fewer for a small corpus)",
    )
    add("--minutes", type=_minutes, metavar="N", help="train all models in about this time")

    add = parser.add_argument_group(
        "flags for one stage, as in --dag-flags='--lr 1e-3'"
    ).add_argument
    for name, text in {
        "ar": "fairseq-train, for the AR pair",
        "dag": "fairseq-train, for the graph",
        "nat": "fairseq-train, for the NAT pairs",
        "teacher": "decoding with the teacher, which is then not tuned first",
        "lm": "mmi-nat lm",
        "report": "mmi-nat report",
    }.items():
        add(
            f"--{name}-flags",
            type=shlex.split,
            action="extend",
            default=[],
            metavar="FLAGS",
            help=text,
        )

    add = parser.add_argument_group("running").add_argument
    add("--dry-run", action="store_true", help="print the plan's commands, and change nothing")
    add(
        "--stage",
        dest="stages",
        type=comma_list,
        metavar="A,B",
        help=f"run only these of {', '.join(STAGES[2:])} (default: all)",
    )
    add("--force", action="store_true", help="redo the stages even if they are done")
    add("--gpus", type=whole, metavar="N", help="GPUs to use on this node (default: all)")
    add("--cpu", action="store_true", help="the same as --gpus 0")
    add("--fp32", action="store_true", help="use no fp16 on a GPU, and no bf16 on a CPU")
    add("--workers", type=positive, metavar="N", help="on all nodes (default: the GPUs, or 1)")
    add("--launcher", metavar="COMMAND", help="starts several workers (default: a local torchrun)")
    add(
        "--batch-tokens",
        type=positive,
        default=4096,
        metavar="N",
        help="most that a worker holds at once, counting a graph's vertices too",
    )
    add("--tensorboard-logdir", type=Path, metavar="DIR", help="each model logs to a folder there")
    add("--user-dir", metavar="DIR", help="a plugin of your own, which imports this one")


def run_train(args: Namespace) -> None:
    args.flags = [word for word in args.flags if word != "--"]
    recipe = Recipe(**{field.name: getattr(args, field.name) for field in fields(Recipe)})
    recipe.check()
    _refuse_windows(args)
    if args.cpu and args.gpus:
        raise UserError(f"--cpu contradicts --gpus {args.gpus}: drop one")
    if not any(map(recipe.wants, STAGES[2:])):
        return
    from fairseq_mmi_nat.run.loading import import_plugins

    import_plugins(recipe.user_dir)
    from fairseq_mmi_nat.plugin.patches import gpu_count
    from fairseq_mmi_nat.run.train.machine import Machine, cpu_has_bf16
    from fairseq_mmi_nat.run.train.train import train

    gpus = 0 if args.cpu else gpu_count() if args.gpus is None else args.gpus
    half = not args.fp32 and (gpus > 0 or cpu_has_bf16())
    workers = args.workers or max(gpus, 1)
    train(recipe, Machine(gpus, workers, args.batch_tokens, half, args.launcher))


def add_stage(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("name", metavar="NAME", help="of the stage")
    add("words", nargs="+", metavar="COMMAND", help="what to run; put -- before it")
    add("--reads", type=comma_list, default=[], metavar="A,B", help="stages whose output it reads")
    add(
        "--writes",
        type=comma_list,
        default=[],
        metavar="A,B",
        help="files and folders in the run, which are set aside when it starts afresh",
    )
    add("--key", help="it starts afresh when this text changes (default: the command)")
    add("--force", action="store_true", help="redo it even if it is done")
    add("--dry-run", action="store_true", help="say whether it would run, and change nothing")


def run_stage(args: Namespace) -> None:
    _refuse_windows(args)
    for name in (args.name, *args.reads):
        if not re.fullmatch(r"[\w-]+", name):
            raise UserError(f"{name!r} cannot name a stage: use letters, digits and hyphens")
    folder = Run(args.run)
    for name in args.writes:
        if Path(name).name != name or name in ("..", folder.stages.name, folder.superseded.name):
            raise UserError(f"--writes {name}: name a file or folder of its own, right in the run")
    command = Command(args.words)

    def work(_: StageRecord) -> None:
        if not args.dry_run:
            with started(command, locks) as process:
                if status := process.wait():
                    raise UserError(f"the stage {args.name} failed with status {status}")

    settings = {"its command or --key": str(command) if args.key is None else args.key}
    stage = Stage(
        name=args.name,
        work=work,
        settings=settings,
        reads=tuple(args.reads),
        writes=tuple(args.writes),
    )
    with nullcontext(()) if args.dry_run else lock_run(args.run) as locks:
        StageRunner(folder, args.dry_run).perform(stage, args.force)
