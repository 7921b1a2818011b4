"""mmi-nat ratings: write and read sheets for human judges."""

import logging
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli import evaluate_flags
from fairseq_mmi_nat.cli.arguments import add_actions, add_file, check_outputs
from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.ratings import sheets
from fairseq_mmi_nat.evaluation.ratings.summary import summarise
from fairseq_mmi_nat.evaluation.results import HUMAN

logger = logging.getLogger(__name__)

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t"}
_WRITTEN_FILE = re.compile(r"judge-\d+\.csv|instructions\.txt")


def add_ratings(parser: ArgumentParser) -> None:
    write, read = add_actions(
        parser,
        write="write blind, shuffled sheets and their key",
        read="read the filled sheets and print the table",
    )
    add = write.add_argument
    add("hypotheses", nargs="+", metavar="[NAME=]FILE", help="a system's replies")
    add_file(write, "--src", "the contexts", required=True)
    add_file(write, "--ref", "human replies, to be rated too; give any others as NAME=FILE")
    add_file(write, "--out", "the folder for the judges", required=True, metavar="DIR")
    add_file(write, "--key", "the key to write, outside --out", required=True)
    add("--items", type=int, default=1000, metavar="N", help="contexts to sample")
    add("--judges", type=int, default=1, metavar="N", help="sheets to deal them into")
    add("--separator", choices=_SEPARATORS, default="comma", help="the separator of columns")
    add("--seed", type=int, default=1, metavar="N", help="seed of the sample and order")
    add("--overwrite", action="store_true", help="replace the sheets and the key")

    read.add_argument(
        "sheets", nargs="+", type=Path, metavar="SHEET", help="a CSV file or a folder"
    )
    add_file(read, "--key", "the sheets' key", required=True)
    evaluate_flags.add_comparison_arguments(read)


def run_ratings(args: Namespace) -> None:
    (_write if args.action == "write" else _read)(args)


def _write(args: Namespace) -> None:
    files = evaluate_flags.name_single_files(args.hypotheses, "judges rate one run of each system")
    if args.ref is not None:
        files[HUMAN] = args.ref
    inputs = [args.src, *files.values()]
    _check_folder(args, inputs)
    texts = evaluate_flags.read_columns(inputs, args.encoding)
    systems = {name: texts[path] for name, path in files.items()}
    dealt, key = sheets.draw_sheets(systems, texts[args.src], args.items, args.judges, args.seed)
    with staged(args.out.resolve()) as folder:
        folder.mkdir()
        (folder / "instructions.txt").write_text(sheets.INSTRUCTIONS, encoding="utf-8")
        for judge, rows in enumerate(dealt, 1):
            sheets.write_sheet(folder / f"judge-{judge}.csv", rows, _SEPARATORS[args.separator])
        key.save(args.key)
    logger.info("wrote %d rows to %s; keep %s from the judges", len(key.rows), args.out, args.key)


def _check_folder(args: Namespace, inputs: list[Path]) -> None:
    if args.key.resolve().is_relative_to(args.out.resolve()):
        raise UserError(f"the judges get all of {args.out}: put --key outside it")
    if args.out.is_file():
        raise UserError(f"{args.out} is a file: --out names a folder for the sheets")
    present = list(args.out.iterdir()) if args.out.exists() else []
    if others := [path for path in present if not _WRITTEN_FILE.fullmatch(path.name)]:
        raise UserError(f"{args.out} holds {others[0].name}: give the sheets a folder of their own")
    check_outputs([args.key, *present], inputs, args.overwrite)


def _read(args: Namespace) -> None:
    key = sheets.Key.load(args.key)
    # A sheet that is named twice, or also through its folder, counts once.
    paths = {sheet.resolve(): sheet for path in args.sheets for sheet in _sheets_at(path)}
    answers = [sheets.read_answers(path, key, args.encoding) for path in paths.values()]
    summary = summarise(answers, key, args.baseline or key.systems[0], args.resamples, args.seed)
    cells = len(key.rows) * len(sheets.QUESTIONS)
    if missing := cells - len(set().union(*answers)):
        logger.warning(
            f"warning: {missing} of {cells} ratings are missing; a context counts only where all "
            "its replies are rated"
        )
    print(summary.to_json() if args.json else summary.table())


def _sheets_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [
        file
        for file in sorted(path.iterdir())
        if file.suffix.lower() in (".csv", ".tsv") and not file.name.startswith(".")
    ]
    if not files:
        raise UserError(f"{path} holds no .csv file: save the sheets there as CSV in UTF-8")
    return files
