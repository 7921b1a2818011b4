"""What a file seems to hold, for the user whose --format does not read it."""

import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.corpora.chats.cells import likeliest_delimiter
from fairseq_mmi_nat.errors import UserError


class Guess(NamedTuple):
    format: str
    content: str
    certain: bool = True


_SIGNS = {
    r'\A\s*(?:\[\s*)*(?:\{\s*"|\[\s*")': Guess("jsonl", "JSON"),
    r"\AWEBVTT|^[\d:.,]+ *--> *\d|^\[Script Info\]": Guess("subtitles", "subtitles"),
    r"<s id=": Guess("opus", "OPUS's XML"),
    r"<seg id=|^<url>": Guess("iwslt", "IWSLT's talks"),
    r"\+\+\+\$\+\+\+": Guess("cornell", "the Cornell corpus"),
    r"__eou__": Guess("dailydialog", "DailyDialog"),
    r"\A\d[\d ]*\|\d[\d ]*$": Guess("li2016", "Li et al.'s word ids"),
    r"\A1 .*\n2 .*\t|\A1 your persona:|^text:.*\t(?:eval_)?labels:": Guess(
        "parlai", "ParlAI's text"
    ),
    r"^ *(?:INT|EXT)\. ": Guess("screenplay", "a screenplay", certain=False),
}


def guess_format(path: Path, encoding: str) -> Guess | None:
    """None for a file that is empty, or no text in this encoding."""
    if not path.is_file():  # a pipe cannot be read twice
        return None
    try:
        lines = [line[:2000] for line in islice(read_lines(path, encoding, limit=None), 100)]
    except UserError:
        return None
    if not (lines := [line for line in lines if line.strip()]):
        return None
    text = "\n".join(lines)
    for sign, guess in _SIGNS.items():
        if re.search(sign, text, re.MULTILINE):
            return guess
    delimiter = likeliest_delimiter(lines)
    if sum(bool(re.search(rf"{re.escape(delimiter)}\S", line)) for line in lines) > len(lines) / 2:
        name, shown = ("tsv", "tabs") if delimiter == "\t" else ("csv", repr(delimiter))
        return Guess(name, f"a table with {shown} between its columns", certain=False)
    return Guess("lines", "a turn on each line", certain=False)
