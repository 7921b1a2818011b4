"""The table of formats."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

from fairseq_mmi_nat.corpora.chats import jsonl, lines, spreadsheet, tsv
from fairseq_mmi_nat.corpora.datasets import (
    cornell,
    dailydialog,
    iwslt,
    li2016,
    opus,
    parallel,
    parlai,
)
from fairseq_mmi_nat.corpora.screenplay import reader as screenplay
from fairseq_mmi_nat.corpora.subtitles import reader as subtitles
from fairseq_mmi_nat.corpora.turns import Reading, Turn


class Format(Protocol):
    """A reader is a module with these three names."""

    HINT: str
    """What the format expects, for the user whose input gave no pair."""

    def find(self, inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
        """List the inputs' files, with those that are read together in one tuple."""

    def read(self, files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
        """Yield the turns of one such tuple. The first opens a conversation."""


FORMATS: dict[str, Format] = {
    "li2016": li2016,
    "opus": opus,
    "lines": lines,
    "subtitles": subtitles,
    "screenplay": screenplay,
    "cornell": cornell,
    "dailydialog": dailydialog,
    "iwslt": iwslt,
    "parallel": parallel,
    "tsv": tsv,
    "csv": spreadsheet,
    "jsonl": jsonl,
    "parlai": parlai,
}
