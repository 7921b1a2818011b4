"""mmi-nat report: decode a held-out set with each system of one or more runs, and measure it."""

import logging
from argparse import Action, ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli import evaluate_flags
from fairseq_mmi_nat.cli.arguments import add_systems, check_outputs, positive, refuse_repeats
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.options import MIN_TRAINING_CONTEXTS
from fairseq_mmi_nat.run.folder import Run

logger = logging.getLogger(__name__)

TAKES_FAIRSEQ_FLAGS = True


class _Runs(Action):
    """Store the run folders, and the first also as `args.run`, which the dispatcher locks."""

    def __call__(self, _: Any, args: Any, folders: Any, flag: str | None = None) -> None:
        args.run, args.runs = folders[0], folders


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "runs",
        nargs="+",
        type=Path,
        action=_Runs,
        metavar="RUN",
        help="the run folder; several are seeds of one recipe, and get a mean and a deviation",
    )
    add_systems(parser)
    add("--split", choices=("test", "valid"), help="set to decode (default: test, if there is one)")
    add("--lines", type=positive, help="use only its first lines (default: all)")
    add(
        "--adversarial",
        type=int,
        default=0,
        metavar="N",
        help="measure adversarial success, from each system's replies to N training contexts",
    )
    add("--reuse", action="store_true", help="take the text in RUN/output, where there is some")
    add("--encoding", default="utf-8", help="encoding of the stop words")
    evaluate_flags.add_comparison_arguments(parser, draws=False)
    evaluate_flags.add_table_arguments(parser)


def run(args: Namespace) -> None:
    if args.adversarial and args.adversarial < MIN_TRAINING_CONTEXTS:
        raise UserError(f"--adversarial {args.adversarial}: give {MIN_TRAINING_CONTEXTS} or more")
    if args.flags and not args.flags[0].startswith("-"):
        raise UserError(f"{args.flags[0]} belongs to no flag: give all runs side by side")
    refuse_repeats(args.runs, "give each seed's run once")
    runs = [Run.open(folder) for folder in args.runs]
    scoring = evaluate_flags.scoring_options(args)
    from fairseq_mmi_nat.run.steps.held_out import ReportSettings
    from fairseq_mmi_nat.run.steps.joint_report import common_systems, joint_report
    from fairseq_mmi_nat.run.steps.report import PAGE, RESULTS, report

    outputs = evaluate_flags.table_files(args)
    reports = [(folder / name).resolve() for folder in args.runs for name in (RESULTS, PAGE)]
    if taken := [path for path in outputs if path.resolve() in reports]:
        raise UserError(f"{taken[0]} is that run's own report: choose another name to write to")
    check_outputs(outputs, [args.stopwords], args.overwrite)
    has_test = any(any(run.data_bin.glob("test.*.idx")) for run in runs)
    split = args.split or ("test" if has_test else "valid")
    settings = ReportSettings(
        split, args.lines, args.baseline, args.adversarial, args.reuse, args.title, scoring
    )
    with ExitStack() as locks:
        for folder in args.runs[1:]:  # the dispatcher holds the first
            locks.enter_context(lock_run(folder, shared=True))
        names = common_systems(runs, args.systems, args.flags)
        if len(runs) > 1:
            evaluate_flags.write_tables(
                args, joint_report(runs, names, args.flags, settings, args.html)
            )
        else:
            evaluate_flags.write_tables(
                args, report(runs[0], names, args.flags, settings, args.html)
            )
            logger.info(f"wrote {args.run / RESULTS} and {args.run / PAGE}")
