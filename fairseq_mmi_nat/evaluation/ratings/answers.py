"""Read filled sheets, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.ratings.key import Key
from fairseq_mmi_nat.evaluation.ratings.sheets import QUESTIONS, SCALE

_COLUMNS = ("id", *QUESTIONS)
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Answer:
    row_id: str
    question: str
    points: int


def read_answers(path: Path, key: Key, encoding: str) -> list[Answer]:
    """The ratings in one sheet. A cell that is left empty gives none."""
    answers, seen = [], set()
    for number, (typed_id, *cells) in _rows(path, encoding):
        place = f"{path}, line {number}"
        row_id = _plain(typed_id)
        if row_id not in key.rows:
            if not any(cell.strip() for cell in cells):
                continue  # an empty row, or a note
            raise UserError(
                f"{place}, has the id {typed_id!r}, which is not in the key: "
                "use the key that was written with this sheet, or mend or delete the row"
            )
        if row_id in seen:
            raise UserError(f"{place}, repeats the id {row_id}: keep one row for each id")
        seen.add(row_id)
        for question, cell in zip(QUESTIONS, cells, strict=True):
            if cell.strip():
                answers.append(Answer(row_id, question, _points(cell, f"{place}, {question},")))
    if not seen:
        raise UserError(f"{path} has no id of this key: give the key that was written with it")
    return answers


def _plain(cell: str) -> str:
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
    """The line number, id and ratings of each row under the header."""
    if path.suffix.lower() in _WORKBOOKS:
        raise UserError(f"{path} is a workbook: save it as CSV in UTF-8")
    lines = list(io.StringIO("\n".join(read_lines(path, encoding, limit=None)), newline=None))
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
    """The header's line number, the separator that it shows, and its titles."""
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
