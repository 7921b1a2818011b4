"""Splitting a table into rows and cells, whether or not the program that wrote it quotes them."""

import csv
import logging
from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode

import regex

from fairseq_mmi_nat.common.files import LONGEST_LINE, read_lines
from fairseq_mmi_nat.corpora.turns import Reading
from fairseq_mmi_nat.errors import UserError

DELIMITERS = "\t;|,"
"""Of those that fit equally well the first is taken, since sentences are full of commas."""
JUDGED_LINES = 50  # for the delimiter and the quoting
MOST_LINES_IN_A_CELL = 200
"""Between tabs, a quotation mark that is not closed within so many lines is ordinary text."""

Line = tuple[int, str]
Row = tuple[int, list[str]]

_QUOTED = regex.compile(r'"((?:[^"]|"")*)"')
_EXCEL_HINT = regex.compile(r'"?sep=(.)"?\s*', regex.IGNORECASE)


def _find_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives the largest share of rows of equal width.

    `csv.Sniffer` is misled by quotations in the text, and gives up on a table with a title.
    """

    def fit(delimiter: str) -> float:
        widths = [len(row) for row in csv.reader(lines, delimiter=delimiter) if row]
        counts = Counter(width for width in widths if width > 1)
        return max(counts.values()) / len(widths) if counts else 0

    return max(filter(fit, DELIMITERS), key=fit, default=",")


class _CsvRows:
    """Reads CSV, but takes a quotation mark for text where it would swallow other rows."""

    def __init__(self, lines: Iterator[Line], delimiter: str, path: Path, reading: Reading) -> None:
        self._lines, self._delimiter = lines, delimiter
        self._path, self._reading = path, reading
        self._again: deque[Line] = deque()  # lines that a stray quotation mark had swallowed
        self._taken: list[Line] = []  # the lines of the current row
        self._width = 0  # the usual number of cells
        self._quotes = False  # whether a cell so far has needed its quotes
        self._has_warned = False
        self._reader = self._new_reader()

    def _new_reader(self) -> Iterator[list[str]]:
        lines = iter(self._take, "")
        return csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)

    def _take(self) -> str:
        """Give `csv` its next line. Nothing ends the file, or a cell that goes on too far."""
        # A swallowed line is a row by itself. Reading on again would take quadratic time.
        if self._taken and self._again:
            return ""
        if not (line := self._again.popleft() if self._again else next(self._lines, None)):
            return ""
        self._taken.append(line)
        return f"{line[1]}\n"

    def _is_row(self, line: str) -> bool:
        """Whether a line has a row's cells without any quoting. A wide row may have one more."""
        extra = line.count(self._delimiter) + 1 - self._width
        return 0 <= extra <= (self._width > 3)

    def _swallows_rows(self) -> bool:
        """Whether all the lines of a row look like rows themselves, and not like prose."""
        lines = [line for _, line in self._taken if line]
        if not all(map(self._is_row, lines)):
            return False
        delimiter = self._delimiter
        is_prose = any(
            2 * line.count(f"{delimiter} ") >= line.count(delimiter) for line in lines[1:]
        )
        numbered = {any(map(str.isdigit, line.partition(delimiter)[0])) for line in lines}
        return not is_prose and len(numbered) == 1

    def _warn(self, finding: str) -> None:
        if not self._has_warned:
            place = f"{self._path}, line {self._taken[0][0]},"
            self._reading.tell_once(f"warning: {place} {finding}", logging.WARNING)
        self._has_warned = True

    def _unquoted(self) -> list[str]:
        (_, line), *rest = self._taken
        self._again.extendleft(reversed(rest))
        self._reader = self._new_reader()
        self._warn("has a quotation mark that encloses no cell: such marks are read as text")
        return line.split(self._delimiter)

    def _next_cells(self) -> list[str] | None:
        self._taken.clear()
        try:
            cells = next(self._reader, None)
        except csv.Error as error:
            number, line = self._taken[0]
            if self._is_row(line):
                return self._unquoted()
            raise UserError(
                f"{self._path}, line {number}, has a quotation mark that does not enclose a cell "
                f'({error}): put such a cell in quotes, and write those inside it twice ("")'
            ) from error
        if cells and len(self._taken) > 1 and self._swallows_rows():
            # A valid row stands if the file quotes elsewhere, or a line needs just one delimiter.
            if len(cells) != self._width or (self._width > 2 and not self._quotes):
                return self._unquoted()
            self._warn(
                "opens a cell whose lines look like rows: if they are, put its first line in "
                'quotes, and write its quotation mark twice ("")'
            )
        elif cells and not self._quotes:
            self._quotes = self._delimiter in "".join(cells)
        return cells

    def __iter__(self) -> Iterator[Row]:
        widths: list[int] = []
        while (cells := self._next_cells()) is not None:
            if len(cells) > 1 and len(widths) < JUDGED_LINES:
                widths.append(len(cells))
                self._width = mode(widths)
            yield self._taken[0][0], cells


def _unquote(cell: str, all_quoted: bool) -> str:
    quoted = _QUOTED.fullmatch(cell)
    if quoted and (all_quoted or '"' in quoted[1] or "," in quoted[1]):
        return quoted[1].replace('""', '"')
    return cell


def _row_with_breaks(ahead: deque[Line]) -> tuple[list[str], int] | None:
    """Return the next row and its count of lines, if a quoted cell holds a tab or line break."""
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
    """Split at tabs, and remove quotes only where a spreadsheet would have needed them.

    Most programs never quote between tabs, and `csv` would take their quotations for its own.
    """
    ahead = deque(islice(lines, MOST_LINES_IN_A_CELL))
    top = [[cell for cell in line.split("\t") if cell] for _, line in islice(ahead, JUDGED_LINES)]
    rows = [row for row in top if len(row) > 1]
    # The first row is all quoted if a spreadsheet quotes all text, and seldom otherwise.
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


def read_rows(path: Path, reading: Reading, delimiter: str | None) -> tuple[Iterator[Row], str]:
    """Return the rows that are not empty, and the delimiter, which is found if none is given."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    lines = (
        line.replace("\r", " ").replace("\ufeff", "").rstrip(" ")
        for line in read_lines(path, reading.stream_encoding)
    )
    top = list(islice(lines, JUDGED_LINES))
    if top and (hint := _EXCEL_HINT.fullmatch(top[0])):
        top[0] = ""
        delimiter = delimiter or hint[1]
    delimiter = delimiter or _find_delimiter(top)
    if delimiter == "\t":
        rows = _tab_rows(enumerate(chain(top, lines), 1))
    else:
        rows = iter(_CsvRows(enumerate(chain(top, lines), 1), delimiter, path, reading))
    return (row for row in rows if any(map(str.strip, row[1]))), delimiter
