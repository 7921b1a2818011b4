"""One turn a line. An empty line, or the end of a file, ends a conversation."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.captions import without_dash
from fairseq_mmi_nat.corpora.inputs import find_files, numbered_lines
from fairseq_mmi_nat.corpora.turns import Reading, Turn

HINT = "lines pairs neighbouring lines, and an empty line ends a conversation"
TURNS_PER_GROUP = 1000
"""OPUS's plain text does not mark its films, so a split treats this many lines as one."""


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.txt", f"*.{reading.source_lang}"])]


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    turns, group = 0, ""
    for number, line in numbered_lines(path, reading.stream_encoding):
        if not line.strip():
            turns = 0
            continue
        if turns % TURNS_PER_GROUP == 0:
            group = f"{number} {line.strip()}"
        yield Turn(without_dash(line), group, opens=turns == 0)
        turns += 1
