"""Write blind, shuffled sheets for judges with their key, and read the filled sheets back."""

import csv
import hashlib
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from fairseq_mmi_nat.common.files import read_lines, write_text
from fairseq_mmi_nat.common.records import check_format, from_record
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.tables import CSV_ENCODING, without_formulas

FORMAT_VERSION = 1
QUESTIONS = ("coherence", "content richness")
SCALE = ("strongly disagree", "disagree", "unsure", "agree", "strongly agree")
"""Points 1 to 5."""
_COLUMNS = ("id", *QUESTIONS)
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")

Answers = dict[tuple[str, str], int]
"""The points that one judge gave, by the row's id and the question."""

INSTRUCTIONS = f"""\
In each row, B replies to A. Say how far you agree with two statements.

coherence:         B's reply is coherent with what A said.
content richness:  B's reply adds new information to the conversation.

Type the number or the words: {", ".join(f"{n} {words}" for n, words in enumerate(SCALE, 1))}.

Judge each row by itself. Leave the id column as it is, and save the sheet as CSV in UTF-8.
"""


@dataclass(frozen=True)
class Origin:
    line: int
    """The context's line in the test set, counted from 1."""
    systems: list[str]
    """All the systems that gave this reply: equal replies are rated once."""


@dataclass(frozen=True)
class Key:
    """Tells whose reply each row of the sheets is. It is kept from the judges."""

    systems: list[str]
    rows: dict[str, Origin]
    """The origin of each row of the sheets, by the row's id."""

    def save(self, path: Path) -> None:
        with write_text(path) as stream:
            json.dump({"format_version": FORMAT_VERSION, **asdict(self)}, stream)

    @classmethod
    def load(cls, path: Path) -> "Key":
        try:
            stored = json.loads(path.read_bytes())
            check_format(path, stored["format_version"], FORMAT_VERSION)
            return from_record(cls, stored, path)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} is not a key: give the file that `ratings write --key` wrote"
            ) from error


def draw_sheets(
    systems: Mapping[str, Sequence[str]], sources: Sequence[str], items: int, judges: int, seed: int
) -> tuple[list[list[list[str]]], Key]:
    """Sample contexts, and give all the replies to one context to the same judge.

    A strict or a mild judge then weighs on every system alike. Returns the key, and each
    judge's rows of id, context and reply.
    """
    items = min(items, len(sources))
    if not 1 <= judges <= items:
        raise UserError(
            f"{items} contexts cannot be shared among {judges} judges: "
            "give --judges from 1 to the number of contexts"
        )
    draw = random.Random(seed)
    lines = draw.sample(range(len(sources)), items)
    # Ids begin with a letter, so that no spreadsheet takes them for numbers, and hold a digest of
    # the study, so that another study's key fits none of them.
    study = json.dumps([list(systems.items()), sources, lines, judges, seed])
    prefix = f"r{hashlib.sha256(study.encode()).hexdigest()[:6]}"
    sheets = []
    origins: dict[str, Origin] = {}
    for judge in range(judges):
        authors: dict[tuple[int, str], list[str]] = {}
        for line in lines[judge::judges]:
            for name, replies in systems.items():
                authors.setdefault((line, _cell("B", replies[line])), []).append(name)
        sheet = []
        for line, reply in draw.sample(list(authors), len(authors)):
            row_id = f"{prefix}n{len(origins) + 1}"
            origins[row_id] = Origin(line + 1, authors[line, reply])
            sheet.append([row_id, _cell("A", sources[line]), reply])
        sheets.append(sheet)
    return sheets, Key(list(systems), origins)


def _cell(speaker: str, text: str) -> str:
    """Label text with its speaker, so that no spreadsheet reads a formula, a number or a date."""
    return without_formulas(f"{speaker}: {text}")


def write_sheet(path: Path, rows: Sequence[Sequence[str]], separator: str) -> None:
    with path.open("w", encoding=CSV_ENCODING, newline="") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerow(["id", "context", "reply", *QUESTIONS])
        writer.writerows([*row, *[""] * len(QUESTIONS)] for row in rows)


def read_answers(path: Path, key: Key, encoding: str) -> Answers:
    """Return the ratings in one filled sheet. A cell that is left empty gives none."""
    answers = {}
    seen = set()
    for number, (typed_id, *cells) in _rows(path, encoding):
        place = f"{path}, line {number}"
        row_id = _plain(typed_id)
        if row_id not in key.rows:
            if not any(cell.strip() for cell in cells):
                continue  # an empty row, or a note
            raise UserError(
                f"{place}, has the id {typed_id!r}, which is not in the key: "
                "use the key that was written with this sheet, or correct or delete the row"
            )
        if row_id in seen:
            raise UserError(f"{place}, repeats the id {row_id}: keep one row for each id")
        seen.add(row_id)
        for question, cell in zip(QUESTIONS, cells, strict=True):
            if cell.strip():
                answers[row_id, question] = _points(cell, f"{place}, {question},")
    if not seen:
        raise UserError(f"{path} has no id of this key: give the key that was written with it")
    return answers


def _plain(cell: str) -> str:
    """Fold case and punctuation, so that "Strongly_agree." is a point of the scale."""
    return " ".join(re.sub(r"""[_"'.,]|(?<=\w)-(?=\w)""", " ", cell).lower().split())


def _points(cell: str, place: str) -> int:
    text = _plain(cell)
    if text in SCALE:
        return SCALE.index(text) + 1
    with suppress(ValueError):
        number = float(cell.lstrip("'").replace(",", "."))
        if number in range(1, len(SCALE) + 1):
            return int(number)
    raise UserError(f"{place} is {cell!r}: write 1 to 5, or one of {', '.join(SCALE)}")


def _rows(path: Path, encoding: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number, id and ratings of each row under the header."""
    if path.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path} is a workbook: save it as CSV in UTF-8")
    lines = [line.replace("\r", " ") + "\n" for line in read_lines(path, encoding, limit=None)]
    try:
        start, separator, header = _find_header(lines, path)
        columns = [header.index(column) for column in _COLUMNS]
        reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
        for cells in reader:
            number = start + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(
                    f"{path}, line {number}, has more cells than the header: "
                    f"quote the text that holds {separator!r}, or give every column a title"
                )
            cells += [""] * (len(header) - len(cells))
            chosen = [cells[column] for column in columns]
            if tuple(map(_plain, chosen)) != _COLUMNS:  # sheets pasted together repeat the header
                yield number, chosen
    except csv.Error as error:
        raise UserError(f"{path} is not CSV ({error}): save it again as CSV in UTF-8") from error


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line number, the separator at which `csv` finds it, and its titles."""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            header = [_plain(cell) for cell in next(csv.reader([line], delimiter=separator), [])]
            if all(column in header for column in _COLUMNS):
                if twice := [column for column in _COLUMNS if header.count(column) > 1]:
                    raise UserError(
                        f"{path} has two columns called {twice[0]}: keep one sheet for each judge"
                    )
                return number, separator, header
    raise UserError(f"{path} has no header with the columns {', '.join(_COLUMNS)}: put it back")
