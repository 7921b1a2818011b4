"""A table with tabs between its columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.chats.tables import read_table
from fairseq_mmi_nat.corpora.inputs import find_files
from fairseq_mmi_nat.corpora.turns import Reading, Turn

HINT = "tsv needs a source, a tab and a target on each line, or a speaker and a message"


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.tsv", "*.tab"])]


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    return read_table(files[0], reading, "\t")
