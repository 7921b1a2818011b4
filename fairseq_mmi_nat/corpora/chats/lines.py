"""One turn a line, or a speaker if they are labelled. An empty line ends a conversation."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from fairseq_mmi_nat.corpora.captions import without_dash
from fairseq_mmi_nat.corpora.chats.bare_labels import with_colons
from fairseq_mmi_nat.corpora.chats.transcripts import Passage, find_layout, passages
from fairseq_mmi_nat.corpora.inputs import find_files, numbered_lines
from fairseq_mmi_nat.corpora.speakers import NEARLY_ALL, split_stamp
from fairseq_mmi_nat.corpora.turns import Reading, Turn

HINT = (
    "lines pairs neighbouring lines, and an empty line ends a conversation; "
    "with labels such as 'Ann:' it pairs speakers, unless --keep-labels is given"
)
LINES_TO_JUDGE = 500
"""The first lines of a file show whether it labels its speakers."""
TURNS_PER_GROUP = 1000
"""OPUS's plain text does not mark its films, so a split treats this many lines as one."""
_HOUR = re.compile(r"\d+:\d+\s")


def find(inputs: Sequence[Path], reading: Reading) -> list[tuple[Path, ...]]:
    return [(path,) for path in find_files(inputs, ["*.txt", f"*.{reading.source_lang}"])]


def _is_timed(first_lines: list[str]) -> bool:
    """Whether a time stands before or above nearly every line."""
    stamped = [(line, split_stamp(line)) for line in map(str.strip, first_lines) if line]
    # "10:30 suits me" is text, so a bare time before text must have seconds.
    times = sum(x.timed and not (x.text and _HOUR.match(line)) for line, x in stamped)
    texts = sum(bool(x.text) for _, x in stamped)
    return times > 1 and times >= NEARLY_ALL * texts


def _without_times(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        text, timed, _ = split_stamp(line.strip())
        if text or not timed:
            yield number, text


def _turn_a_line(lines: Iterable[tuple[int, str]]) -> Iterator[Turn]:
    turns, group = 0, ""
    for number, line in lines:
        if not line.strip():
            turns = 0
            continue
        if turns % TURNS_PER_GROUP == 0:
            group = f"{number} {line.strip()}"
        yield Turn(without_dash(line), group, opens=turns == 0)
        turns += 1


def _turn_a_speaker(said: Iterable[Passage]) -> Iterator[Turn]:
    turns, group = 0, ""
    for passage in said:
        text = passage.text
        turns = 0 if passage.opens else turns + 1
        if turns % TURNS_PER_GROUP == 0:
            group = f"{passage.number} {text}"
        yield Turn(text, group, passage.opens)


def read(files: tuple[Path, ...], reading: Reading) -> Iterator[Turn]:
    (path,) = files
    rest = numbered_lines(path, reading.stream_encoding)
    first = list(islice(rest, LINES_TO_JUDGE))
    lines: Iterable[tuple[int, str]] = chain(first, rest)
    if reading.keep_labels:
        return _turn_a_line(lines)
    texts = [line for _, line in first]
    if (respell := with_colons(texts)) and (layout := find_layout(list(map(respell, texts)))):
        lines = ((number, respell(line)) for number, line in lines)
    else:
        layout = find_layout(texts)
    if not layout and _is_timed(texts):
        lines = _without_times(lines)
    return _turn_a_speaker(passages(lines, layout, reading)) if layout else _turn_a_line(lines)
