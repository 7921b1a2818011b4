"""A source and a target on each line, between tabs, under an optional header."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fairseq_mmi_nat.corpora.inputs import find_files, numbered_lines
from fairseq_mmi_nat.corpora.turns import Reading, Turn, lone_pair
from fairseq_mmi_nat.errors import UserError

HINT = "tsv needs a source, a tab and a target on each line"
_HEADERS = [
    ("source", "target"),
    ("src", "tgt"),
    ("input", "output"),
    ("question", "answer"),
    *((a, b) for a in ("context", "prompt", "message") for b in ("response", "reply")),
]
_HEADER_WITHIN_ROWS = 5
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

Row = tuple[int, list[str]]


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.tsv", "*.tab"])]


def _unquote(cell: str, all_quoted: bool) -> str:
    """Remove quotes where a spreadsheet would have put them. Others belong to the text."""
    quoted = _QUOTED.fullmatch(cell)
    if quoted and (all_quoted or '"' in quoted[1] or "," in quoted[1]):
        return quoted[1].replace('""', '"')
    return cell


def _find_header(rows: list[Row], reading: Reading) -> tuple[int, list[int]] | None:
    """Return the header's place among the rows, and its source and target columns."""
    usual = [(reading.source_lang, reading.target_lang), *_HEADERS]
    for place, (_, cells) in enumerate(rows):
        names = [cell.strip(' "').casefold() for cell in cells]
        for wanted in [reading.columns] if reading.columns else usual:
            if all(name.casefold() in names and not name.isdecimal() for name in wanted):
                return place, [names.index(name.casefold()) for name in wanted]
        if sum(map(bool, names)) > 1 and not reading.columns:
            break  # Only a title may stand above a header that was not asked for.
    return None


def _width(cells: list[str]) -> int:
    return max(place for place, cell in enumerate(cells, 1) if cell.strip())


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    lines = numbered_lines(path, reading.stream_encoding)
    rows = ((number, line.split("\t")) for number, line in lines if line.strip())
    top = list(islice(rows, _HEADER_WITHIN_ROWS))
    all_quoted = False
    max_width: int | None = 2
    if header := _find_header(top, reading):
        place, columns = header
        names, top = top[place][1], top[place + 1 :]
        all_quoted, max_width = names[columns[0]].startswith('"'), len(names)
    elif reading.columns is None:
        columns = [0, 1]
    elif all(column.isdecimal() and int(column) > 0 for column in reading.columns):
        columns, max_width = [int(column) - 1 for column in reading.columns], None
    else:
        raise UserError(
            f"{path} has no header with {' and '.join(reading.columns)} between tabs: "
            "give --columns its names, or two numbers counted from 1"
        )
    for number, cells in chain(top, rows):
        if len(cells) <= max(columns):
            raise UserError(
                f"{path}, line {number}, has no column {max(columns) + 1}: "
                "save the file with tabs between the columns and one pair a line"
            )
        if max_width and len(cells) > max_width and _width(cells) > max_width:
            raise UserError(
                f"{path}, line {number}, has {_width(cells)} columns, not {max_width}: "
                "remove the stray tab, or choose two with --columns, such as --columns 1,2"
            )
        source, target = (_unquote(cells[column], all_quoted) for column in columns)
        yield from lone_pair(source, target)
