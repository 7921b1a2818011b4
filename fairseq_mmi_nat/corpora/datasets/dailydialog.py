"""DailyDialog: one conversation a line, each turn ended by __eou__."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.inputs import find_files, matches, numbered_lines
from fairseq_mmi_nat.corpora.turns import Reading, Turn, conversation
from fairseq_mmi_nat.errors import UserError

HINT = "dailydialog lines hold several turns, each ended by __eou__"
_WHOLE = "dialogues_text.txt"
_PARTS = ("dialogues_train.txt", "dialogues_validation.txt", "dialogues_test.txt")
# The release writes both "I'll" and "I ’ ll".
_SPACED_APOSTROPHE = re.compile(r"(?<=\w)\s’\s(s|t|m|d|ll|re|ve|am|clock)\b", re.IGNORECASE)


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    paths = find_files(inputs, [_WHOLE, *_PARTS])
    # The release holds every dialogue twice: in the whole and in one of the parts.
    if any(matches(path, [_WHOLE]) for path in paths):
        paths = [path for path in paths if path in inputs or not matches(path, _PARTS)]
    return [(path,) for path in paths]


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    for number, line in numbered_lines(path, reading.stream_encoding):
        line = _SPACED_APOSTROPHE.sub(lambda match: f"'{match[1].lower()}", line.strip())
        if "__eou__" in line:
            yield from conversation(line.removesuffix("__eou__").split("__eou__"), group=line)
        elif line:
            raise UserError(f"{path}, line {number}, has no __eou__: check --format")
