"""Three published dialogue corpora: Cornell's films, DailyDialog and Li et al.'s subtitles."""

import html
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.corpora.inputs import (
    find_beside,
    find_files,
    matches,
    numbered_lines,
    read_document,
)
from fairseq_mmi_nat.corpora.turns import Reading, Turn, conversation, lone_pair, speaker_turns
from fairseq_mmi_nat.errors import UserError

_CORNELL_FILES = ("movie_conversations.txt", "movie_lines.txt")
_CORNELL_SEPARATOR = "+++$+++"
_EMPHASIS = re.compile(r"</?[ubi]>", re.IGNORECASE)

_DAILYDIALOG_WHOLE = "dialogues_text.txt"
_DAILYDIALOG_PARTS = ("dialogues_train.txt", "dialogues_validation.txt", "dialogues_test.txt")
# DailyDialog writes both "I'll" and "I ’ ll".
_SPACED_APOSTROPHE = re.compile(r"(?<=\w)\s’\s(s|t|m|d|ll|re|ve|am|clock)\b", re.IGNORECASE)

LI2016_DICTIONARY = "movie_25000"
LI2016_HINT = "li2016 lines look like 4 81 2|12 11 2"


def find_cornell(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    file_sets: dict[tuple[Path, ...], None] = {}
    for path in find_files(inputs, _CORNELL_FILES):
        conversations, lines = (find_beside(path, name) for name in _CORNELL_FILES)
        if conversations is None or lines is None:
            raise UserError(
                f"{path.parent} lacks {' or '.join(_CORNELL_FILES)}: put both in one folder"
            )
        file_sets[conversations, lines] = None
    return list(file_sets)


def _cornell_rows(path: Path, width: int, reading: Reading) -> Iterator[list[str]]:
    # The release is Windows-1252 and copies are often Unicode. A free guess picks other alphabets.
    text = read_document(path, reading.encoding, among=["utf_8", "utf_16", "cp1252", "latin_1"])
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip() for cell in line.split(_CORNELL_SEPARATOR, width - 1)]
        if len(cells) == width:
            yield cells
        elif line.strip():
            raise UserError(
                f"{path}, line {number}, does not have {width} fields between "
                f"{_CORNELL_SEPARATOR}: use the file as it was released"
            )


def read_cornell(conversations: Path, lines: Path, reading: Reading) -> Iterator[Turn]:
    """The Cornell Movie-Dialogs Corpus lists each conversation as ids into its file of lines."""
    speeches = {
        id_: (speaker, html.unescape(_EMPHASIS.sub("", text)))
        for id_, speaker, _, _, text in _cornell_rows(lines, 5, reading)
    }
    for _, _, film, listed in _cornell_rows(conversations, 4, reading):
        ids = re.findall(r"L\d+", listed)
        reading.skipped[f"ids that {lines.name} lacks"] += sum(id_ not in speeches for id_ in ids)
        yield from speaker_turns((speeches.get(id_, (None, "")) for id_ in ids), film)


def find_dailydialog(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    paths = find_files(inputs, [_DAILYDIALOG_WHOLE, *_DAILYDIALOG_PARTS])
    # The release holds every dialogue twice: in the whole and in one of the parts.
    if any(matches(path, [_DAILYDIALOG_WHOLE]) for path in paths):
        paths = [path for path in paths if path in inputs or not matches(path, _DAILYDIALOG_PARTS)]
    return [(path,) for path in paths]


def read_dailydialog(path: Path, reading: Reading) -> Iterator[Turn]:
    """DailyDialog has one conversation a line, each turn ended by __eou__."""
    for number, line in numbered_lines(path, reading):
        line = _SPACED_APOSTROPHE.sub(lambda match: f"'{match[1].lower()}", line.strip())
        if "__eou__" in line:
            yield from conversation(line.removesuffix("__eou__").split("__eou__"), group=line)
        elif line:
            raise UserError(f"{path}, line {number}, has no __eou__: check --format")


def find_li2016(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    file_sets: list[tuple[Path, ...]] = []
    for path in find_files(inputs, ["t_given_s*.txt"]):
        dictionary = reading.dictionary or find_beside(path, LI2016_DICTIONARY)
        if dictionary is None:
            raise UserError(f"no {LI2016_DICTIONARY} lies beside {path}: name it with --dictionary")
        file_sets.append((path, dictionary))
    return file_sets


def read_li2016(path: Path, dictionary: Path, reading: Reading) -> Iterator[Turn]:
    """The OpenSubtitles of Li et al. (2016) has `source ids|target ids` on each line."""
    # An id is a line number, so the dictionary's one empty line counts too.
    words = {str(id_): word.strip() for id_, word in numbered_lines(dictionary, reading)}
    words["1"] = UNKNOWN_WORD
    for number, line in numbered_lines(path, reading):
        if not line.strip():
            continue
        sides = line.split("|")
        if len(sides) != 2:
            raise UserError(f"{path}, line {number}, does not have exactly one |: {LI2016_HINT}")
        try:
            source, target = (" ".join([words[id_] for id_ in side.split()]) for side in sides)
        except KeyError as error:
            raise UserError(
                f"{path}, line {number}, holds {error}, which is not an id from 1 to {len(words)}: "
                f"check --format, and that {dictionary} is this file's dictionary"
            ) from error
        yield from lone_pair(source, target)
