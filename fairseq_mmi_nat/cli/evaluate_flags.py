"""The flags that `evaluate` shares with `report` and `ratings`, and what they ask for."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import Once, add_file, add_tokenize, comma_list, refuse_repeats
from fairseq_mmi_nat.common.files import read_lines, read_parallel, staged
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import ScoringOptions, tables
from fairseq_mmi_nat.evaluation.bootstrap import DEFAULT_RESAMPLES
from fairseq_mmi_nat.evaluation.results import HUMAN, MEASURES, Evaluation

_FILES = {
    "html": "a report page",
    "markdown": "the table in Markdown",
    "latex": "the table in LaTeX, for booktabs",
    "csv": "the figures for a spreadsheet",
}


def add_table_arguments(parser: ArgumentParser) -> None:
    """Add the flags that say what to measure, and which tables to write."""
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


def scoring_options(args: Namespace) -> ScoringOptions:
    stopwords = None
    if args.stopwords is not None:
        text = " ".join(read_lines(args.stopwords, args.encoding))
        # A comma or semicolon is a stop word where it stands alone, and a separator elsewhere.
        stopwords = frozenset(re.findall(r"(?<!\S)[,;](?!\S)|[^\s,;]+", text))
        if not stopwords:
            raise UserError(f"{args.stopwords} is empty: list one stop word a line")
    return ScoringOptions(
        args.tokenize, args.lowercase, stopwords, args.tokenized_bleu, args.compound_split
    )


def add_comparison_arguments(parser: ArgumentParser, draws: bool = True) -> None:
    """`report` sets `draws` to False, since its --seed is fairseq's and not the bootstrap's."""
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON in place of the table")
    add(
        "--baseline",
        action=Once,
        metavar="NAME",
        help="the system that p-values are against "
        "(default: the first, or retrieval if a report on dialogue has only one)",
    )
    if draws:
        add("--resamples", type=int, default=DEFAULT_RESAMPLES, metavar="N", help="bootstrap draws")
        add("--seed", type=int, default=1, metavar="N", help="seed of every random draw")


def table_files(args: Namespace) -> list[Path]:
    """Return the files that the table flags name, having checked --measures before any work."""
    keys = [measure.key for measure in MEASURES]
    if unknown := [key for key in args.measures or () if key not in keys]:
        raise UserError(f"{unknown[0]} is not a measure: choose --measures from {', '.join(keys)}")
    return [path for name in _FILES if (path := getattr(args, name))]


def write_tables(args: Namespace, evaluation: Evaluation) -> None:
    """Write the tables that the flags ask for, and print the table or the JSON."""
    if args.measures:
        evaluation = evaluation.only(args.measures)
    for path, text, encoding in (
        (args.markdown, tables.to_markdown(evaluation, args.title), "utf-8"),
        (args.latex, tables.to_latex(evaluation, args.title), "utf-8"),
        (args.csv, tables.to_csv(evaluation), tables.CSV_ENCODING),
    ):
        if path is not None:
            with staged(path) as scratch:
                scratch.write_bytes(text.encode(encoding, "replace"))
    heading = f"{args.title}\n\n" if args.title else ""
    print(evaluation.to_json() if args.json else heading + evaluation.table())


def name_files(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Group FILE and NAME=FILE by name. A bare file goes by its name, or its path on a clash."""
    named: list[tuple[str | None, Path]] = []
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        # A file may well be called lambda=0.5.txt.
        if not equals or Path(argument).exists():
            named.append((None, Path(argument)))
        elif name and rest:
            named.append((name, Path(rest).expanduser()))
        else:
            raise UserError(f"{argument} lacks a name or a file: write NAME=FILE")
    short_names = [name or path.name for name, path in named]
    files: dict[str, list[Path]] = {}
    for (given, path), short in zip(named, short_names, strict=True):
        name = given or (short if short_names.count(short) == 1 else str(path))
        if name == HUMAN:
            raise UserError(f"{HUMAN} names the references' row: write another NAME={path}")
        files.setdefault(name, []).append(path)
        refuse_repeats(files[name], f"give each run of {name} once")
    return files


def name_single_files(arguments: Sequence[str], remedy: str) -> dict[str, Path]:
    """Name files as `name_files` does, where a name may have only one."""
    files = name_files(arguments)
    for name, paths in files.items():
        if len(paths) > 1:
            raise UserError(f"{name} has {len(paths)} files: {remedy}")
    return {name: path for name, [path] in files.items()}


def read_columns(paths: Iterable[Path | None], encoding: str) -> dict[Path, list[str]]:
    """Read line-parallel files whole. Blank lines keep their place."""
    unique = [path for path in dict.fromkeys(paths) if path is not None]
    rows = list(read_parallel(*unique, encoding=encoding))
    if not rows:
        raise UserError(f"{unique[0]} is empty: give files with one sentence a line")
    return {path: [row[i] for row in rows] for i, path in enumerate(unique)}
