"""The values of --ban-words and --require-words."""

import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.writing import checked_text
from fairseq_mmi_nat.errors import UserError, warn_once

IN_ORDER = "\t"  # between required phrases that must stand in this order
MOST_CHARACTERS = 2_000_000  # of a list: the automaton of bans takes 300 bytes for each
_BETWEEN_TYPED = re.compile(r"(?<!\d),|,(?!\d)|[\t\n\u3001\uff0c]")  # 1,000 is one word
_CELLS = re.compile(r"(?<!\d)[,;]|[,;](?!\d)|[\t\u3001\uff0c]")


class Phrases(tuple[str, ...]):
    """Banned or required phrases that have been checked.

    They need no second check: options are copied at every call, and a list may be long.
    """


def as_phrases(name: str, value: Any, from_file: bool = True) -> Phrases:
    """From a list, or else from the flag's own form: a file of bans, or typed words."""
    if isinstance(value, Phrases):
        return value
    if from_file and name == "ban_words" and isinstance(value, str | os.PathLike):
        value = read_phrases(Path(value))
    elif isinstance(value, str):
        value = _BETWEEN_TYPED.split(value)
    elif not isinstance(value, Iterable) or isinstance(value, Mapping):
        raise UserError(f"{flag_name(name)} {reprlib.repr(value)}: give a list of words")
    flag, texts, size = flag_name(name), [], 0
    for phrase in value:
        texts.append(checked_text(phrase, f"{flag}: ").strip())
        if (size := size + len(texts[-1])) > MOST_CHARACTERS:
            raise UserError(f"{flag} has more than {MOST_CHARACTERS:,} characters: give fewer")
    return Phrases(dict.fromkeys(filter(None, texts)))


def read_phrases(path: Path) -> Iterator[str]:
    """One a line. A spreadsheet's quotes and empty cells are no part of it."""
    if not os.path.exists(path):  # noqa: PTH110, as Path.exists fails on an overlong name
        raise UserError(
            f"--ban-words {path}: there is no such file; give one with a word or phrase on each "
            "line, or in Python a list"
        )
    is_empty = True
    for number, line in enumerate(list_lines(path), 1):
        cell = line.strip().strip(",;").strip()
        if (inner := unquoted(cell)) is not None:
            cell = inner
        elif _CELLS.search(cell):
            raise UserError(
                f"{path}, line {number}, may hold several entries: give each a line, or put a "
                "phrase that has a comma in double quotes"
            )
        is_empty = is_empty and not cell
        yield cell
    if is_empty:
        warn_once(f"--ban-words {path} is empty, so nothing is banned")


def unquoted(cell: str) -> str | None:
    """The text of a cell that a spreadsheet has put in quotes."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else None


def list_lines(path: Path) -> Iterator[str]:
    try:
        yield from read_lines(path)
    except UserError as error:  # --encoding is the input's, and does not apply here
        raise UserError(str(error).partition(" or name its encoding")[0]) from error
