"""CSV: a table with commas between its columns, or what a spreadsheet puts in their place."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.chats.tables import read_table
from fairseq_mmi_nat.corpora.inputs import find_files
from fairseq_mmi_nat.corpora.turns import Reading, Turn

HINT = "csv needs a source and a target in each row, or a speaker and a message"


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.csv"])]


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    return read_table(files[0], reading, reading.delimiter)
