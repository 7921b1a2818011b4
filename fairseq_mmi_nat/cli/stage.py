"""`mmi-nat stage`."""

import re
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run, comma_list
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.train.launch import Command, started
from fairseq_mmi_nat.run.train.stages import Stage, StageRecord, StageRunner


def add_arguments(parser: ArgumentParser) -> None:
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


def run(args: Namespace) -> None:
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
