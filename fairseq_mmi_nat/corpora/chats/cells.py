"""From the lines of a table to its rows of cells."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from fairseq_mmi_nat.common.files import LONGEST_LINE
from fairseq_mmi_nat.corpora.inputs import numbered_lines
from fairseq_mmi_nat.errors import UserError

DELIMITERS = "\t,;|"
JUDGED_LINES = 50
MOST_LINES_IN_A_CELL = 200
"""Among tabs, where a quotation mark that never closes is ordinary text."""

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)

Line = tuple[int, str]
Row = tuple[int, list[str]]


def likeliest_delimiter(lines: list[str]) -> str:
    """The one that cuts most rows into equally many cells. In prose a space follows a comma."""

    def fit(delimiter: str) -> tuple[float, float]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(csv.reader((f"{line}\n" for line in lines), delimiter=delimiter))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        later = [cell for row in rows for cell in row[1:]]
        in_prose = sum(cell.startswith(" ") for cell in later) / max(len(later), 1)
        return max(widths.values(), default=0) / max(sum(map(bool, rows)), 1), -in_prose

    fits = {delimiter: fit(delimiter) for delimiter in DELIMITERS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][0] else ","


def _csv_rows(lines: Iterable[Line], delimiter: str, path: Path) -> Iterator[Row]:
    padding = re.compile(rf'(?<=[^"]") +(?={re.escape(delimiter)}|$)')
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield (padding.sub("", line) if '" ' in line else line) + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=delimiter, skipinitialspace=True, strict=True):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise UserError(
            f"{path}, line {numbers[0]}, has a quotation mark that does not enclose a cell "
            f'({error}): put such a cell in quotes, and write those inside it twice ("")'
        ) from error


def _unquote(cell: str, all_quoted: bool) -> str:
    quoted = _QUOTED.fullmatch(cell)
    if quoted and (all_quoted or '"' in quoted[1] or "," in quoted[1]):
        return quoted[1].replace('""', '"')
    return cell


def _row_with_breaks(ahead: deque[Line]) -> tuple[list[str], int] | None:
    """The first row and its lines, if a cell of it holds a tab or a line break between quotes."""
    reader = csv.reader((f"{line}\n" for _, line in ahead), delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return None
    widths = [line.count("\t") + 1 for _, line in islice(ahead, reader.line_num) if line.strip()]
    are_rows_themselves = len(widths) > 1 and min(widths) == max(widths) >= len(cells)
    if len(cells) < 2 or are_rows_themselves or not any("\t" in c or "\n" in c for c in cells):
        return None
    return cells, reader.line_num


def _tab_rows(lines: Iterator[Line]) -> Iterator[Row]:
    """Most programs never quote among tabs, so quotes go only where a spreadsheet needs them."""
    ahead = deque(islice(lines, MOST_LINES_IN_A_CELL))
    top = [[cell for cell in line.split("\t") if cell] for _, line in islice(ahead, JUDGED_LINES)]
    rows = [row for row in top if len(row) > 1]
    # Its first row is all quoted if a spreadsheet quotes all text, and seldom otherwise.
    all_quoted = bool(rows) and all(map(_QUOTED.fullmatch, rows[0]))
    all_quoted &= all(row[0].startswith('"') or not row[0][0].isalpha() for row in rows[1:3])
    while ahead:
        (number, line), used = ahead[0], 1
        cells = line.split("\t")
        if line.startswith('"') or '\t"' in line:
            cells = [_unquote(cell, all_quoted) for cell in cells]
            cells, used = _row_with_breaks(ahead) or (cells, 1)
        yield number, cells
        for _ in range(used):
            ahead.popleft()
        ahead.extend(islice(lines, used))


def read_rows(path: Path, encoding: str, delimiter: str | None) -> tuple[Iterator[Row], str]:
    """The rows that are not empty, and the delimiter, which is found if none is given."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = (
        (number, line.replace("\r", " ").replace("\ufeff", ""))
        for number, line in numbered_lines(path, encoding)
    )
    top = list(islice(lines, JUDGED_LINES))
    if top and (hint := _EXCEL_HINT.fullmatch(top[0][1])):
        top, delimiter = top[1:], delimiter or hint[1]
    delimiter = delimiter or likeliest_delimiter([line for _, line in top])
    every = chain(top, lines)
    rows = _tab_rows(every) if delimiter == "\t" else _csv_rows(every, delimiter, path)
    return (row for row in rows if any(map(str.strip, row[1]))), delimiter
