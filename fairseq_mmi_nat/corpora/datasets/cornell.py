"""The Cornell Movie-Dialogs Corpus: movie_conversations.txt lists ids from movie_lines.txt."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.corpora.inputs import find_beside, find_files, read_document
from fairseq_mmi_nat.corpora.turns import Reading, Turn
from fairseq_mmi_nat.errors import UserError

HINT = "cornell needs a movie_conversations.txt whose ids stand in movie_lines.txt"
_NAMES = ("movie_conversations.txt", "movie_lines.txt")
_SEPARATOR = "+++$+++"
_EMPHASIS = re.compile(r"</?[ubi]>", re.IGNORECASE)


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    found: dict[tuple[Path, ...], None] = {}
    for path in find_files(inputs, _NAMES):
        conversations, lines = (find_beside(path, name) for name in _NAMES)
        if conversations is None or lines is None:
            raise UserError(f"{path.parent} lacks {' or '.join(_NAMES)}: put both in one folder")
        found[conversations, lines] = None
    return list(found)


def _rows(path: Path, width: int, reading: Reading) -> Iterator[list[str]]:
    # The release is Windows-1252 and copies are often Unicode. A free guess picks other alphabets.
    text = read_document(path, reading.encoding, among=["utf_8", "utf_16", "cp1252", "latin_1"])
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.split(_SEPARATOR, width - 1)]
        if len(cells) == width:
            yield cells
        elif line.strip():
            raise UserError(
                f"{path}, line {number}, does not have {width} fields between {_SEPARATOR}: "
                "use the file as it was released"
            )


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    conversations, lines = files
    speeches = {id_: (speaker, text) for id_, speaker, _, _, text in _rows(lines, 5, reading)}
    for _, _, film, ids in _rows(conversations, 4, reading):
        turns: list[Turn] = []
        last_speaker = None
        for id_ in re.findall(r"L\d+", ids):
            if id_ not in speeches:
                reading.skipped[f"ids that {lines.name} lacks"] += 1
                last_speaker = None
                continue
            speaker, text = speeches[id_]
            text = html.unescape(_EMPHASIS.sub("", text))
            if speaker == last_speaker:
                turns[-1].text += f" {text}"
            else:
                turns.append(Turn(text, film, opens=last_speaker is None))
            last_speaker = speaker
        yield from turns
