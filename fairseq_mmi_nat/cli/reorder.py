"""mmi-nat reorder: learn, apply and score syntax-based pre-ordering."""

import argparse
import io
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from tqdm import tqdm

from fairseq_mmi_nat.cli.main import HelpFormatter
from fairseq_mmi_nat.common.files import refuse_overwrite, write_text
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.syntax import kendall
from fairseq_mmi_nat.syntax.binarize import BINARIZATIONS
from fairseq_mmi_nat.syntax.corpus import Pair, read_pairs, read_sentences
from fairseq_mmi_nat.syntax.orders import Plan, write_orders
from fairseq_mmi_nat.syntax.orientation import ORIENTATION_MODELS
from fairseq_mmi_nat.syntax.reorderer import (
    EM_ITERATIONS,
    Reorderer,
    train_binarizer,
    train_reorderer,
)

_INPUTS = {
    "model": "the file that reorder train wrote",
    "source": "tokenised sentences, one a line",
    "trees": "their Penn-bracket trees, one a line; an empty line is a failed parse",
    "target": "their tokenised translations",
    "alignments": "source-target links counted from 0, as in 0-0 1-2",
}
_CORPUS = ("source", "trees", "target", "alignments")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def add_action(name: str, summary: str, *inputs: str) -> argparse.ArgumentParser:
        action = actions.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=HelpFormatter,
            allow_abbrev=False,
        )
        for flag in inputs:
            action.add_argument(
                f"--{flag}", type=Path, required=True, metavar="FILE", help=_INPUTS[flag]
            )
        action.add_argument("--encoding", default="utf-8", help="encoding of the text files")
        return action

    train = add_action("train", "learn a reordering model from aligned, parsed text", *_CORPUS)
    train.add_argument("--out", type=Path, required=True, metavar="FILE", help="the model to write")
    train.add_argument(
        "--binarization",
        choices=BINARIZATIONS,
        default="em",
        help="how to split nodes of three or more children; em learns it",
    )
    train.add_argument(
        "--orientation",
        choices=list(ORIENTATION_MODELS),
        default="maxent",
        help="the model of whether a node is inverted: rule frequencies, or maximum entropy",
    )
    train.add_argument(
        "--em-iterations",
        type=_positive,
        default=EM_ITERATIONS,
        metavar="N",
        help="rounds of EM for --binarization em",
    )

    apply = add_action("apply", "reorder parsed text, line by line", "model", "source", "trees")
    apply.add_argument(
        "--out", type=Path, metavar="FILE", help="the likeliest orders (default: standard output)"
    )
    apply.add_argument(
        "--orders", type=Path, metavar="FILE", help="also write the n best orders, for decoding"
    )
    apply.add_argument(
        "--nbest",
        type=_positive,
        default=8,
        metavar="N",
        help="orders to keep in --orders, of each clause and of a sentence's clauses",
    )
    apply.add_argument(
        "--split-above",
        type=_positive,
        default=30,
        metavar="WORDS",
        help="in --orders, split longer sentences into clauses",
    )
    for action in (train, apply):
        action.add_argument("--overwrite", action="store_true", help="replace existing output")

    score = add_action("score", "measure Kendall's tau against the target order", "model", *_CORPUS)
    score.add_argument("--json", action="store_true", help="print the figures as JSON")


def run(args: argparse.Namespace) -> None:
    actions: dict[str, Callable[[argparse.Namespace], None]]
    actions = {"train": _train, "apply": _apply, "score": _score}
    actions[args.action](args)


def _train(args: argparse.Namespace) -> None:
    _check_outputs(args, args.out)
    pairs = list(_read_pairs(args))
    binarizer = train_binarizer(pairs, args.binarization, args.em_iterations)
    train_reorderer(pairs, binarizer, args.orientation).save(args.out)


def _apply(args: argparse.Namespace) -> None:
    _check_outputs(args, *filter(None, (args.out, args.orders)))
    reorderer = Reorderer.load(args.model)
    sentences = read_sentences(args.source, args.trees, args.encoding)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the same bytes as --out, whatever the locale
    with write_text(args.out) if args.out else nullcontext(sys.stdout) as stream:

        def print_and_plan() -> Iterator[list[Plan]]:
            for sentence in tqdm(sentences, desc="reordering", unit=" lines", disable=None):
                plans = reorderer.plans(
                    sentence, args.nbest if args.orders else 1, args.split_above
                )
                print(*(clause[0].text for clause in plans[0].clauses), file=stream)
                yield plans

        if args.orders:
            write_orders(args.orders, print_and_plan())
        else:
            for _ in print_and_plan():
                pass


def _score(args: argparse.Namespace) -> None:
    scores = kendall.score(_read_pairs(args), Reorderer.load(args.model))
    figures = {
        **asdict(scores),
        "tree_gap_closed": scores.gap_closed(scores.tree_oracle),
        "target_gap_closed": scores.gap_closed(1.0),
    }
    if args.json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:<18} {'-' if value is None else round(value, 3)}")


def _read_pairs(args: argparse.Namespace) -> Iterator[Pair]:
    pairs = read_pairs(args.source, args.trees, args.target, args.alignments, args.encoding)
    yield from tqdm(pairs, desc="reading", unit=" pairs", disable=None)


def _check_outputs(args: argparse.Namespace, *outputs: Path) -> None:
    taken = {getattr(args, flag).resolve() for flag in _INPUTS if hasattr(args, flag)}
    for path in outputs:
        if path.resolve() in taken:
            raise UserError(f"{path} is named twice: give each output a name of its own")
        if path.is_dir() or path.suffix.lower() == ".gz":
            raise UserError(f"{path} names a folder or a gzip file: name a plain file to write")
        taken.add(path.resolve())
    refuse_overwrite(*outputs, overwrite=args.overwrite)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number of 1 or more")
    return int(text)
