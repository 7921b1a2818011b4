"""mmi-nat reorder: learn, apply and score syntax-based pre-ordering."""

import io
import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_actions, check_outputs, positive
from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.common.progress import progress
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


def add_reorder(parser: ArgumentParser) -> None:
    train, apply, score = add_actions(
        parser,
        train="learn a reordering model from aligned, parsed text",
        apply="reorder parsed text, line by line",
        score="measure Kendall's tau against the target order",
    )
    _add_inputs(train, *_CORPUS)
    add = train.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the model to write")
    add(
        "--binarization",
        choices=BINARIZATIONS,
        default="em",
        help="how to split nodes of three or more children; em learns it",
    )
    add(
        "--orientation",
        choices=list(ORIENTATION_MODELS),
        default="maxent",
        help="the model of whether a node is inverted: rule frequencies, or maximum entropy",
    )
    add(
        "--em-iterations",
        type=positive,
        default=EM_ITERATIONS,
        metavar="N",
        help="rounds of EM for --binarization em",
    )

    _add_inputs(apply, "model", "source", "trees")
    add = apply.add_argument
    add("--out", type=Path, metavar="FILE", help="the likeliest orders (default: standard output)")
    add("--orders", type=Path, metavar="FILE", help="also write the n best orders, for decoding")
    add(
        "--nbest",
        type=positive,
        default=8,
        metavar="N",
        help="orders to keep in --orders, of each clause and of a sentence's clauses",
    )
    add(
        "--split-above",
        type=positive,
        default=30,
        metavar="WORDS",
        help="in --orders, split longer sentences into clauses",
    )
    for action in (train, apply):
        action.add_argument("--overwrite", action="store_true", help="replace existing output")

    _add_inputs(score, "model", *_CORPUS)
    score.add_argument("--json", action="store_true", help="print the figures as JSON")


def _add_inputs(parser: ArgumentParser, *names: str) -> None:
    for name in names:
        parser.add_argument(
            f"--{name}", type=Path, required=True, metavar="FILE", help=_INPUTS[name]
        )


def run_reorder(args: Namespace) -> None:
    {"train": _train, "apply": _apply, "score": _score}[args.action](args)


def _train(args: Namespace) -> None:
    _check_outputs(args, args.out)
    pairs = list(_read_pairs(args))
    binarizer = train_binarizer(pairs, args.binarization, args.em_iterations)
    train_reorderer(pairs, binarizer, args.orientation).save(args.out)


def _apply(args: Namespace) -> None:
    _check_outputs(args, *filter(None, (args.out, args.orders)))
    reorderer = Reorderer.load(args.model)
    sentences = read_sentences(args.source, args.trees, args.encoding)
    nbest = args.nbest if args.orders else 1
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # the same bytes as --out, whatever the locale
    with write_text(args.out) if args.out else nullcontext(sys.stdout) as stream:

        def print_and_plan() -> Iterator[list[Plan]]:
            for sentence in progress(sentences, "reordering", "lines"):
                plans = reorderer.plans(sentence, nbest, args.split_above)
                print(*(clause[0].text for clause in plans[0].clauses), file=stream)
                yield plans

        if args.orders:
            write_orders(args.orders, print_and_plan())
        else:
            for _ in print_and_plan():
                pass


def _score(args: Namespace) -> None:
    figures = kendall.score(_read_pairs(args), Reorderer.load(args.model))
    if args.json:
        print(json.dumps(figures))
        return
    for name, value in figures.items():
        print(f"{name:<18} {'-' if value is None else round(value, 3)}")


def _read_pairs(args: Namespace) -> Iterator[Pair]:
    pairs = read_pairs(args.source, args.trees, args.target, args.alignments, args.encoding)
    yield from progress(pairs, "reading", "pairs")


def _check_outputs(args: Namespace, *outputs: Path) -> None:
    if gzipped := [path for path in outputs if path.suffix.lower() == ".gz"]:
        raise UserError(f"{gzipped[0]} names a gzip file: name a plain file to write")
    check_outputs(outputs, [getattr(args, name, None) for name in _INPUTS], args.overwrite)
