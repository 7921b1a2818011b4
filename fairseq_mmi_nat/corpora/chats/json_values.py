"""The values of a JSON file, whether it has one a line or is one document."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.corpora.inputs import numbered_lines
from fairseq_mmi_nat.errors import UserError

_BLANK = re.compile(r"[\s,]*")


def _not_json(path: Path, number: int, error: Exception) -> UserError:
    return UserError(
        f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}): "
        "write one object a line, or one array of them"
    )


def _document(path: Path, text: str, number: int) -> Iterator[Any]:
    """Values that run over lines. `jq` writes several in a row."""
    decoder, start = json.JSONDecoder(), 0
    while (end := _BLANK.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, start = decoder.raw_decode(text, end)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, number - 1 + getattr(error, "lineno", 1), error) from error
        yield value


def read_values(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Each value of the file, with its place in it."""
    lines = numbered_lines(path, encoding, limit=None)
    is_first = True
    for number, line in lines:
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            if not is_first:
                raise _not_json(path, number, error) from error
            text = "\n".join([line, *(rest for _, rest in lines)])
            for count, value in enumerate(_document(path, text, number), 1):
                yield f"value {count}", value
            return
        is_first = False
        yield f"line {number}", value
