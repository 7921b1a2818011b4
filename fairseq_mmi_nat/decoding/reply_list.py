"""The value of --replies: a list of whole replies, from a file or from Python."""

import csv
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.writing import checked_text, composed, single_spaced
from fairseq_mmi_nat.decoding.phrase_lists import list_lines, unquoted
from fairseq_mmi_nat.errors import UserError

FREELY = "none"
MOST_REPLIES = 1_000_000
_IN_QUOTES = r'"(?:[^"]|"")*+'


class ReplyList(tuple[str, ...]):
    """Distinct replies that have been checked. An empty list stands for free generation."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        """Computed once, since every call looks up what has been prepared for its list."""
        return self._hash


def as_replies(_: str, value: Any) -> ReplyList:
    if isinstance(value, ReplyList):
        return value
    if isinstance(value, str) and value.lower() == FREELY:
        return ReplyList()
    is_file = isinstance(value, str | os.PathLike)
    name = f"--replies {value if is_file else reprlib.repr(value)}"
    if not is_file and (not isinstance(value, Iterable) or isinstance(value, Mapping)):
        raise UserError(f"{name}: give a file, a list of replies or {FREELY}")
    replies: dict[str, None] = {}
    for text in _read(Path(value)) if is_file else value:
        if reply := single_spaced(composed(checked_text(text, "--replies: "))):
            replies[reply] = None
        if len(replies) > MOST_REPLIES:
            raise UserError(f"{name} has more than {MOST_REPLIES:,} replies: give fewer")
    if not replies:
        raise UserError(f"{name} is empty: give some replies, or {FREELY} to generate freely")
    return ReplyList(replies)


def _tabbed(line: str) -> str:
    """A line of a CSV file without its empty cells, and with a tab before any second one.

    Where semicolons part the cells, a comma is not quoted. So only a closing quote ends a cell.
    """
    if re.fullmatch(_IN_QUOTES, line):  # the cell goes on in the next line
        return line
    return re.sub(f'^({_IN_QUOTES}")[,;]', "\\1\t", line.strip(",;"))


def _read(path: Path) -> Iterator[str]:
    """One a line. A spreadsheet's quotes and empty cells are no part of it."""
    if not os.path.isfile(path):  # noqa: PTH113, as Path.is_file fails on an overlong name
        raise UserError(
            f"--replies {path}: there is no such file; give one with a reply on each line, "
            f"in Python a list, or {FREELY}"
        )
    lines = map(str.strip, list_lines(path))
    is_table = ".csv" in map(str.lower, path.suffixes)
    for number, row in enumerate(_rows(path, lines) if is_table else lines, 1):
        if "\t" in row:
            raise UserError(f"{path}, row {number}, has several columns: keep only the replies")
        yield row if is_table or (inner := unquoted(row)) is None else inner


def _rows(path: Path, lines: Iterable[str]) -> Iterator[str]:
    """A CSV file's rows, with tabs between cells. Strictly, or a stray quote would swallow rows."""
    tabbed = (f"{_tabbed(line)}\n" for line in lines if not line.startswith("sep="))
    try:
        for cells in csv.reader(tabbed, delimiter="\t", strict=True):
            yield "\t".join(cells).strip()
    except csv.Error as error:
        raise UserError(f"{path} has a stray quote ({error}): close or remove it") from error
