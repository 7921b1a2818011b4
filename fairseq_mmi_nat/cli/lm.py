"""`mmi-nat lm`."""

import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run, whole
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.folder import Run

ORDER = DEFAULTS.step_flags["lm"]["order"]
MEMORY = DEFAULTS.step_flags["lm"]["memory"]
MODEL_FLAGS = ("order", "memory", "prune", "init", "out", "overwrite")


def size(text: str) -> int:
    """Bytes. The units are powers of 1024, as for SLURM and lmplz."""
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(i?b)?", text.strip().lower())
    if not match or not float(match[1]):
        raise ArgumentTypeError(f"{text!r} is not a size with its unit, such as 4G or 500M")
    return round(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--order", type=int, choices=range(2, 6), help=f"longest n-gram (default: {ORDER})")
    add("--memory", type=size, metavar="SIZE", help=f"most memory to use (default: {MEMORY})")
    add(
        "--prune",
        type=whole,
        nargs="+",
        metavar="COUNT",
        help="for each order, drop the n-grams seen at most so often, as in 0 0 1; the last "
        "number serves the higher orders too (default: the lowest that fit in memory)",
    )
    text = parser.add_mutually_exclusive_group().add_argument
    text("--distilled", action="store_true", help="learn from the distilled training targets")
    text("--text", type=Path, help="learn from this raw text instead of the training targets")
    add("--encoding", default="utf-8", help="encoding of that text")
    add("--init", type=Path, metavar="OLD_RUN", help="mix the model with this run's, to adapt it")
    add("--out", type=Path, help="the ARPA file; .gz compresses it (default: RUN/lm.arpa)")
    add("--overwrite", action="store_true", help="replace an existing model")
    add("--print-pieces", action="store_true", help="only print the text as sub-words, for lmplz")


def _thresholds(given: list[int], order: int) -> list[int]:
    if len(given) > order:
        raise UserError(f"--prune has {len(given)} numbers for {order} orders: raise --order")
    if given[0]:
        raise UserError("single sub-words are never pruned: start --prune with 0, as in 0 0 1")
    if given != sorted(given):
        raise UserError("an n-gram needs its shorter parts: give --prune numbers that never fall")
    return given + given[-1:] * (order - len(given))


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.steps.language_model import LmText, write_model, write_pieces

    text = LmText(folder, args.distilled, args.text, args.encoding)
    if args.print_pieces:
        if unused := [flag_name(name) for name in MODEL_FLAGS if getattr(args, name)]:
            raise UserError(f"--print-pieces makes no model: leave out {' and '.join(unused)}")
        write_pieces(text, sys.stdout.buffer)
        return
    out, order = args.out or folder.language_model, args.order or ORDER
    thresholds = _thresholds(args.prune, order) if args.prune else None
    refuse_overwrite(out, overwrite=args.overwrite)
    init = Run.open(args.init) if args.init else None
    write_model(text, out, order, args.memory or size(MEMORY), thresholds, init)
