"""The flags that `evaluate` shares with `report` and `ratings`, and what they ask for."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli.arguments import add_tokenize, comma_list
from fairseq_mmi_nat.common.files import read_lines, refuse_overwrite, staged
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Evaluation, ScoringOptions, to_csv, to_latex, to_markdown
from fairseq_mmi_nat.evaluation.bootstrap import DEFAULT_RESAMPLES
from fairseq_mmi_nat.evaluation.escaping import CSV_ENCODING
from fairseq_mmi_nat.evaluation.inputs import refuse_inputs, refuse_repeats
from fairseq_mmi_nat.evaluation.results import MEASURES

_FILES = {
    "html": "a report page",
    "markdown": "the table in Markdown",
    "latex": "the table in LaTeX, for booktabs",
    "csv": "the figures for a spreadsheet",
}


class Once(argparse.Action):
    """For a flag without a default, whose first value argparse would drop for a second."""

    def __call__(self, _: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) not in (None, value):
            raise UserError(f"{flag} is given twice, and only one can count: give it once")
        setattr(args, self.dest, value)


def add_file(parser: argparse._ActionsContainer, flag: str, text: str, **more: Any) -> None:
    parser.add_argument(flag, **{"metavar": "FILE", **more}, type=Path, action=Once, help=text)


def add_scoring_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tokens")
    add_tokenize(group)
    group.add_argument("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    add_file(
        group,
        "--stopwords",
        "one stop word a line (default: scikit-learn's list if the text is English)",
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


def _read_stopwords(args: argparse.Namespace) -> frozenset[str] | None:
    if args.stopwords is None:
        return None
    text = " ".join(read_lines(args.stopwords, args.encoding))
    # A comma or semicolon is a stop word where it stands alone, and a separator elsewhere.
    words = frozenset(re.findall(r"(?<!\S)[,;](?!\S)|[^\s,;]+", text))
    if not words:
        raise UserError(f"{args.stopwords} is empty: list one stop word a line")
    return words


def add_comparison_arguments(parser: argparse.ArgumentParser, draws: bool = True) -> None:
    """`report` goes without the flags of the `draws`, since its --seed is fairseq's."""
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add(
        "--baseline",
        action=Once,
        metavar="NAME",
        help="the system that p-values are against (default: the first)",
    )
    if draws:
        add(
            "--resamples", type=int, default=DEFAULT_RESAMPLES, metavar="N", help="of the bootstrap"
        )
        add("--seed", type=int, default=1, metavar="N", help="of every random draw")


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("tables")
    for name, what in _FILES.items():
        add_file(group, f"--{name}", f"also write {what}")
    group.add_argument("--overwrite", action="store_true", help="replace these files")
    group.add_argument("--title", help="what was tested, above the tables and the page")
    group.add_argument(
        "--measures",
        action="extend",
        type=comma_list,
        metavar="KEYS",
        help="the tables' columns by their JSON keys, such as bleu,chrf (default: all)",
    )


def named_outputs(args: argparse.Namespace) -> list[Path]:
    return [path for name in _FILES if (path := getattr(args, name))]


def check_outputs(args: argparse.Namespace, inputs: Sequence[Path | None]) -> None:
    """Before any work is done."""
    keys = [measure.key for measure in MEASURES]
    if strays := [key for key in args.measures or () if key not in keys]:
        raise UserError(f"{strays[0]} is not a measure: choose --measures from {', '.join(keys)}")
    outputs = named_outputs(args)
    refuse_repeats(outputs, "give each format a file of its own")
    refuse_inputs(outputs, [args.stopwords, *inputs])
    refuse_overwrite(*outputs, overwrite=args.overwrite)


def write_tables(args: argparse.Namespace, evaluation: Evaluation) -> None:
    """Write those that the flags ask for, and print the table or the JSON."""
    if args.measures:
        evaluation = evaluation.only(args.measures)
    for path, text, encoding in (
        (args.markdown, lambda: to_markdown(evaluation, args.title), "utf-8"),
        (args.latex, lambda: to_latex(evaluation, args.title), "utf-8"),
        (args.csv, lambda: to_csv(evaluation), CSV_ENCODING),
    ):
        if path is not None:
            with staged(path) as scratch:
                scratch.write_bytes(text().encode(encoding, "replace"))
    heading = f"{args.title}\n\n" if args.title else ""
    print(evaluation.to_json() if args.json else heading + evaluation.table())
