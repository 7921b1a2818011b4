"""`mmi-nat evaluate` measures text files, and `mmi-nat report` the systems of runs."""

import logging
import re
from argparse import Action, ArgumentParser, Namespace
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli import evaluate_flags
from fairseq_mmi_nat.cli.arguments import (
    add_file,
    add_systems,
    check_outputs,
    positive,
    refuse_repeats,
    whole,
)
from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import AdversarialData, SweepPoint, evaluate, write_report
from fairseq_mmi_nat.evaluation.options import MAX_EXTRA_PAIRS, MIN_TRAINING_CONTEXTS
from fairseq_mmi_nat.evaluation.results import RETRIEVAL
from fairseq_mmi_nat.run.defaults import DIALOGUE, KINDS
from fairseq_mmi_nat.run.folder import Run

_SWEEP_NAME = re.compile(r"(.+)@(\d*\.?\d+)")


def add_evaluate(parser: ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses",
        nargs="+",
        metavar="[NAME=]FILE",
        help="a system's output; several files under one NAME are its seeds, and names such as "
        "nat@0.5 and nat@0.8 make one curve over lambda in the report",
    )
    parser.add_argument(
        "--ref",
        type=Path,
        action="append",
        required=True,
        metavar="FILE",
        help="the references; repeat the flag where each line has several",
    )
    add_file(parser, "--src", "the sources or contexts")
    parser.add_argument(
        "--suggestions",
        action="store_true",
        help="each line holds suggestions between tabs, as `decode --nbest 3` writes them: add "
        "the hits, and take the first for the other measures",
    )
    parser.add_argument("--encoding", default="utf-8", help="encoding of the text files read")
    evaluate_flags.add_comparison_arguments(parser)
    evaluate_flags.add_table_arguments(parser)

    group = parser.add_argument_group("adversarial success (needs --src and the first three)")
    add_file(group, "--train-src", "training contexts")
    add_file(group, "--train-ref", "their human replies")
    group.add_argument(
        "--train-hyp",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a system's replies to them; repeat the flag for each system",
    )
    add_file(
        group,
        "--extra-pairs",
        f"more human pairs, for a stronger evaluator; the first {MAX_EXTRA_PAIRS:,} are read",
        nargs=2,
        metavar=("SRC", "TGT"),
    )


def run_evaluate(args: Namespace) -> None:
    options = evaluate_flags.scoring_options(args)
    files = evaluate_flags.name_files(args.hypotheses)
    if len(files) == len(args.train_hyp) == 1 and Path(args.train_hyp[0]).exists():
        training_files = dict.fromkeys(files, Path(args.train_hyp[0]))  # one system needs no name
    else:
        remedy = "give --train-hyp one file for all its seeds"
        training_files = evaluate_flags.name_single_files(args.train_hyp, remedy)
    refuse_repeats(args.ref, "give each reference once")
    paths = [*args.ref, args.src, *chain(*files.values())]
    training = [args.train_src, args.train_ref, *(args.extra_pairs or ()), *training_files.values()]
    outputs = evaluate_flags.table_files(args)
    check_outputs(outputs, [args.stopwords, *paths, *training], args.overwrite)
    texts = evaluate_flags.read_columns(paths, args.encoding)
    first = next(iter(files)) if len(files) > 1 else None
    systems = {name: [texts[path] for path in runs] for name, runs in files.items()}
    suggestions = None
    if args.suggestions:
        suggestions = {x: [[y.split("\t") for y in run] for run in systems[x]] for x in files}
        systems = {x: [[y[0] for y in run] for run in suggestions[x]] for x in files}
    evaluation = evaluate(
        systems,
        [texts[path] for path in args.ref],
        texts.get(args.src),
        baseline=args.baseline or first,
        adversarial=_read_adversarial(args, training_files),
        options=options,
        resamples=args.resamples,
        seed=args.seed,
        suggestions=suggestions,
    )
    if args.html is not None:
        sweep = [
            SweepPoint.of(match[1], float(match[2]), scores)
            for name, scores in evaluation.to_dict().items()
            if (match := _SWEEP_NAME.fullmatch(name))
        ]
        write_report(args.html, evaluation, sweep, title=args.title)
    evaluate_flags.write_tables(args, evaluation)


def _read_adversarial(args: Namespace, files: dict[str, Path]) -> AdversarialData | None:
    needed = {"--train-src": args.train_src, "--train-ref": args.train_ref, "--train-hyp": files}
    if not any(needed.values()) and not args.extra_pairs:
        return None
    if missing := [flag for flag, value in needed.items() if not value]:
        raise UserError(f"adversarial success needs {' and '.join(missing)} as well")
    paths = [args.train_src, args.train_ref, *files.values()]
    texts = evaluate_flags.read_columns(paths, args.encoding)
    extra = read_parallel(*(args.extra_pairs or ()), encoding=args.encoding)
    return AdversarialData(
        texts[args.train_src],
        texts[args.train_ref],
        {name: texts[path] for name, path in files.items()},
        [(context, reply) for context, reply in islice(extra, MAX_EXTRA_PAIRS)],
    )


logger = logging.getLogger(__name__)


class _Runs(Action):
    """Store the run folders, and the first also as `args.run`, which the dispatcher locks."""

    def __call__(self, _: Any, args: Any, folders: Any, flag: str | None = None) -> None:
        args.run, args.runs = folders[0], folders


def add_report(parser: ArgumentParser) -> None:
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
    add(
        "--kind",
        choices=KINDS,
        help="dialogue adds the hits, the baseline retrieval and a verdict "
        "(default: dialogue if the sides share a language)",
    )
    add(
        "--hit-lines",
        type=whole,
        metavar="N",
        help="in dialogue, measure the hits on the first N lines; 0 leaves them out "
        "(default: 2000, or 300 if a system has an AR model)",
    )
    add(
        "--robustness-lines",
        type=whole,
        metavar="N",
        help="in translation, measure on the first N lines what paragraphs, capitals, typography "
        "and inserted things cost; 0 leaves that out (default: 300, or 100 if a system has an AR "
        "model)",
    )
    add("--reuse", action="store_true", help="take the text in RUN/output, where there is some")
    add("--encoding", default="utf-8", help="encoding of the stop words")
    evaluate_flags.add_comparison_arguments(parser, draws=False)
    evaluate_flags.add_table_arguments(parser)


def run_report(args: Namespace) -> None:
    if args.adversarial and args.adversarial < MIN_TRAINING_CONTEXTS:
        raise UserError(f"--adversarial {args.adversarial}: give {MIN_TRAINING_CONTEXTS} or more")
    if args.flags and not args.flags[0].startswith("-"):
        raise UserError(f"{args.flags[0]} belongs to no flag: give all runs side by side")
    refuse_repeats(args.runs, "give each seed's run once")
    runs = [Run.open(folder) for folder in args.runs]
    scoring = evaluate_flags.scoring_options(args)
    from fairseq_mmi_nat.run.kinds import holds_dialogue
    from fairseq_mmi_nat.run.steps.report import ReportSettings, report
    from fairseq_mmi_nat.run.steps.report_robustness import has_robustness

    outputs = evaluate_flags.table_files(args)
    reports = [path.resolve() for run in runs for path in (run.results, run.report_page)]
    if taken := [path for path in outputs if path.resolve() in reports]:
        raise UserError(f"{taken[0]} is that run's own report: choose another name to write to")
    check_outputs(outputs, [args.stopwords], args.overwrite)
    has_test = any(run.has_split("test") for run in runs)
    split = args.split or ("test" if has_test else "valid")
    asked = (split, args.lines, args.baseline, args.adversarial, args.reuse, args.title)
    # Without the training pairs nothing can be retrieved.
    retrieves = runs[0].has_split("train")
    dialogue = args.kind == DIALOGUE if args.kind else retrieves and holds_dialogue(runs[0])
    if not dialogue and (args.hit_lines or args.baseline == RETRIEVAL):
        flag = "--hit-lines" if args.hit_lines else f"--baseline {RETRIEVAL}"
        raise UserError(f"{flag} is for dialogue: drop it, or give --kind {DIALOGUE}")
    flags = parse_flags(args.flags)
    robust = has_robustness(runs, args.kind, flags, args.robustness_lines)
    lines = (args.hit_lines, args.robustness_lines if robust else 0)
    settings = ReportSettings(*asked, scoring, flags, args.html, dialogue, *lines)
    with ExitStack() as locks:
        for folder in args.runs[1:]:  # the dispatcher holds the first
            locks.enter_context(lock_run(folder, shared=True))
        evaluate_flags.write_tables(args, report(runs, args.systems, settings))
    if len(runs) == 1:
        logger.info(f"wrote {runs[0].results} and {runs[0].report_page}")
