"""JSON, as lines or as one document."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.corpora.chats.log import Item
from fairseq_mmi_nat.corpora.chats.records import read_records
from fairseq_mmi_nat.corpora.inputs import find_files, plain_name
from fairseq_mmi_nat.corpora.turns import FIRST_RECORDS, Reading
from fairseq_mmi_nat.errors import UserError

_BETWEEN_VALUES = re.compile(r"[\s,]*")


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    """A folder's .json files are skipped if it has JSON lines: they are then usually metadata."""
    paths = find_files(inputs, ["*.jsonl", "*.ndjson", "*.json"])
    documents = [path for path in paths if plain_name(path).lower().endswith(".json")]
    if len(documents) < len(paths) and (aside := set(documents) - set(inputs)):
        reading.skipped[".json files beside JSON lines (name them to read them)"] += len(aside)
        paths = [path for path in paths if path not in aside]
    return [(path,) for path in paths]


def _not_json(path: Path, number: int, error: Exception) -> UserError:
    if isinstance(error, RecursionError):
        return UserError(
            f"{path}, line {number}, is nested too deeply for Python's JSON parser: "
            "write one message a line, with the id of its parent"
        )
    return UserError(
        f"{path}, line {number}, is not JSON ({getattr(error, 'msg', error)}): "
        "write one object a line or one array of them, or check --format"
    )


def _document(path: Path, text: str, number: int) -> Iterator[Any]:
    """Parse values that span several lines. `jq` writes several of them in a row."""
    decoder, start = json.JSONDecoder(), 0
    while (end := _BETWEEN_VALUES.match(text, start).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, start = decoder.raw_decode(text, end)
        except (ValueError, RecursionError) as error:
            raise _not_json(path, number - 1 + getattr(error, "lineno", 1), error) from error
        yield value


def _read_values(path: Path, encoding: str) -> Iterator[tuple[str, Any]]:
    """Yield each value of JSON lines or of a JSON document, after its place for messages."""
    lines = enumerate(read_lines(path, encoding, limit=None), 1)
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
            for place, value in enumerate(_document(path, text, number), 1):
                yield f"value {place}", value
            return
        is_first = False
        yield f"line {number}", value


def _shortened(value: Any, depth: int = 3) -> Any:
    """The first items of a document's outer lists, for a trial."""
    if depth and isinstance(value, list):
        return [_shortened(item, depth - 1) for item in value[:FIRST_RECORDS]]
    if depth and isinstance(value, dict):
        return {key: _shortened(item, depth - 1) for key, item in value.items()}
    return value


def read(path: Path, reading: Reading) -> Iterator[Item]:
    values = _read_values(path, reading.stream_encoding)
    if reading.sample is not None:
        values = ((place, _shortened(value)) for place, value in values)
    return read_records(path, reading.records(values), reading)
