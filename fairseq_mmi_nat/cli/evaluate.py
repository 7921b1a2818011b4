"""mmi-nat evaluate: measure text files against references."""

import argparse
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_tokenize
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import (
    AdversarialData,
    Evaluation,
    ScoringOptions,
    SweepPoint,
    evaluate,
    write_report,
)
from fairseq_mmi_nat.evaluation.bootstrap import DEFAULT_RESAMPLES
from fairseq_mmi_nat.evaluation.inputs import name_files, read_columns, refuse_inputs
from fairseq_mmi_nat.evaluation.material import MAX_EXTRA_PAIRS
from fairseq_mmi_nat.files import read_lines, read_parallel, refuse_overwrite

_SWEEP_NAME = re.compile(r"(.+)@(\d*\.?\d+)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "hypotheses",
        nargs="+",
        metavar="[NAME=]FILE",
        help="a system's output; several files under one NAME are its seeds, and names such as "
        "nat@0.5 and nat@0.8 make one curve over lambda in the report",
    )
    parser.add_argument("--ref", type=Path, required=True, metavar="FILE", help="the references")
    parser.add_argument("--src", type=Path, metavar="FILE", help="the sources or contexts")
    parser.add_argument("--encoding", default="utf-8", help="of all the files that are read")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a report page")
    parser.add_argument("--overwrite", action="store_true", help="replace an existing page")
    add_comparison_arguments(parser)
    add_scoring_arguments(parser)

    group = parser.add_argument_group("adversarial success (needs --src and the first three)")
    group.add_argument("--train-src", type=Path, metavar="FILE", help="training contexts")
    group.add_argument("--train-ref", type=Path, metavar="FILE", help="their human replies")
    group.add_argument(
        "--train-hyp",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="a system's replies to them; repeat the flag for each system",
    )
    group.add_argument(
        "--extra-pairs",
        nargs=2,
        type=Path,
        metavar=("SRC", "TGT"),
        help=f"more human pairs, for a stronger evaluator; the first {MAX_EXTRA_PAIRS:,} are read",
    )


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags shared with `report`."""
    group = parser.add_argument_group("tokens")
    add_tokenize(group)
    group.add_argument("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    group.add_argument(
        "--stopwords",
        type=Path,
        metavar="FILE",
        help="one stop word a line (default: scikit-learn's list if the text is English)",
    )
    group.add_argument(
        "--tokenized-bleu",
        metavar="LANG",
        help="add BLEU after Moses's tokeniser for this language; none if the text is tokenised",
    )
    group.add_argument(
        "--compound-split", action="store_true", help="split at hyphens for tokenised BLEU"
    )


def scoring_options(args: argparse.Namespace) -> ScoringOptions:
    return ScoringOptions(
        args.tokenize,
        args.lowercase,
        _read_stopwords(args),
        args.tokenized_bleu,
        args.compound_split,
    )


def add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    """The flags shared with `ratings read`."""
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument(
        "--baseline",
        metavar="NAME",
        help="the system that p-values are against (default: the first)",
    )
    parser.add_argument(
        "--resamples", type=int, default=DEFAULT_RESAMPLES, metavar="N", help="of the bootstrap"
    )
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="of every random draw")


def run(args: argparse.Namespace) -> None:
    options = scoring_options(args)
    files = name_files(args.hypotheses)
    training_files = _name_training_files(args.train_hyp, list(files))
    paths = [args.ref, args.src, *(path for runs in files.values() for path in runs)]
    if args.html is not None:
        others = [args.stopwords, args.train_src, args.train_ref, *(args.extra_pairs or ())]
        refuse_inputs([args.html], [*paths, *others, *training_files.values()])
        refuse_overwrite(args.html, overwrite=args.overwrite)
    texts = read_columns(paths, args.encoding)
    first = next(iter(files)) if len(files) > 1 else None
    evaluation = evaluate(
        {name: [texts[path] for path in runs] for name, runs in files.items()},
        texts[args.ref],
        texts.get(args.src),
        baseline=args.baseline or first,
        adversarial=_read_adversarial(args, training_files),
        options=options,
        resamples=args.resamples,
        seed=args.seed,
    )
    if args.html is not None:
        write_report(args.html, evaluation, list(_sweep(evaluation)))
    print(evaluation.to_json() if args.json else evaluation.table())


def _read_stopwords(args: argparse.Namespace) -> frozenset[str] | None:
    if args.stopwords is None:
        return None
    text = " ".join(read_lines(args.stopwords, args.encoding))
    # A comma or semicolon is a stop word where it stands alone, and a separator elsewhere.
    words = frozenset(re.findall(r"(?<!\S)[,;](?!\S)|[^\s,;]+", text))
    if not words:
        raise UserError(f"{args.stopwords} is empty: list one stop word a line")
    return words


def _name_training_files(arguments: Sequence[str], systems: Sequence[str]) -> dict[str, Path]:
    if len(systems) == len(arguments) == 1 and Path(arguments[0]).exists():
        return {systems[0]: Path(arguments[0])}
    files = name_files(arguments)
    for name, paths in files.items():
        if len(paths) > 1:
            raise UserError(f"--train-hyp names {name} twice: give one file for all its seeds")
    return {name: paths[0] for name, paths in files.items()}


def _read_adversarial(args: argparse.Namespace, files: dict[str, Path]) -> AdversarialData | None:
    needed = {"--train-src": args.train_src, "--train-ref": args.train_ref, "--train-hyp": files}
    if not any(needed.values()) and not args.extra_pairs:
        return None
    if missing := [flag for flag, value in needed.items() if not value]:
        raise UserError(f"adversarial success needs {' and '.join(missing)} as well")
    texts = read_columns([args.train_src, args.train_ref, *files.values()], args.encoding)
    extra = read_parallel(*(args.extra_pairs or ()), encoding=args.encoding)
    return AdversarialData(
        texts[args.train_src],
        texts[args.train_ref],
        {name: texts[path] for name, path in files.items()},
        [(context, reply) for context, reply in islice(extra, MAX_EXTRA_PAIRS)],
    )


def _sweep(evaluation: Evaluation) -> Iterable[SweepPoint]:
    for name, system in evaluation.systems.items():
        if match := _SWEEP_NAME.fullmatch(name):
            keys = ("bleu", "chrf", "distinct2", "repeat_rate")
            yield SweepPoint(match[1], float(match[2]), *(system.estimates[k].value for k in keys))
