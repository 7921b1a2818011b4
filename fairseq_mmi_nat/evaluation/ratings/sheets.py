"""Blind, shuffled sheets for judges."""

import csv
import hashlib
import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.escaping import CSV_ENCODING, without_formulas
from fairseq_mmi_nat.evaluation.ratings.key import Key, Origin

QUESTIONS = ("coherence", "content richness")
SCALE = ("strongly disagree", "disagree", "unsure", "agree", "strongly agree")
"""Points 1 to 5."""

INSTRUCTIONS = f"""\
In each row, B replies to A. Say how far you agree with two statements.

coherence:         B's reply is coherent with what A said.
content richness:  B's reply adds new information to the conversation.

Type the number or the words: {", ".join(f"{n} {words}" for n, words in enumerate(SCALE, 1))}.

Judge each row by itself. Leave the id column as it is, and save the sheet as CSV in UTF-8.
"""


class Row(NamedTuple):
    id: str
    context: str
    reply: str


def draw_sheets(
    systems: Mapping[str, Sequence[str]], sources: Sequence[str], items: int, judges: int, seed: int
) -> tuple[list[list[Row]], Key]:
    """Sample contexts, and give all the replies to one context to the same judge.

    A strict or a mild judge then weighs on every system alike.
    """
    items = min(items, len(sources))
    if not 1 <= judges <= items:
        raise UserError(
            f"{items} contexts cannot be shared among {judges} judges: "
            "give --judges from 1 to the number of contexts"
        )
    draw = random.Random(seed)
    lines = draw.sample(range(len(sources)), items)
    # Ids begin with a letter, so that no spreadsheet takes them for numbers, and hold a digest of
    # the study, so that another study's key fits none of them.
    study = json.dumps([list(systems.items()), sources, lines, judges, seed])
    prefix = f"r{hashlib.sha256(study.encode()).hexdigest()[:6]}"
    sheets = []
    origins: dict[str, Origin] = {}
    for judge in range(judges):
        authors: dict[tuple[int, str], list[str]] = {}
        for line in lines[judge::judges]:
            for name, replies in systems.items():
                authors.setdefault((line, _cell("B", replies[line])), []).append(name)
        sheet = []
        for line, reply in draw.sample(list(authors), len(authors)):
            row_id = f"{prefix}n{len(origins) + 1}"
            origins[row_id] = Origin(line + 1, authors[line, reply])
            sheet.append(Row(row_id, _cell("A", sources[line]), reply))
        sheets.append(sheet)
    return sheets, Key(list(systems), origins)


def _cell(speaker: str, text: str) -> str:
    """Behind a speaker's label, no text is read as a formula, a number or a date."""
    return without_formulas(f"{speaker}: {text}")


def write_sheet(path: Path, rows: Sequence[Row], separator: str) -> None:
    with path.open("w", encoding=CSV_ENCODING, newline="") as stream:
        writer = csv.writer(stream, delimiter=separator)
        writer.writerow([*Row._fields, *QUESTIONS])
        writer.writerows([*row, *[""] * len(QUESTIONS)] for row in rows)
