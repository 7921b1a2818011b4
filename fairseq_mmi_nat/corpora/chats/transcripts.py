"""Plain text that labels its speakers: interviews, meetings and chats."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from fairseq_mmi_nat.common.files import LONGEST_LINE
from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.captions import DIRECTION_MARKS, has_dash, without_dash
from fairseq_mmi_nat.corpora.chats.content import PLACEHOLDER
from fairseq_mmi_nat.corpora.speakers import (
    Label,
    Speakers,
    Style,
    find_speakers,
    identity,
    labels_each_change,
    parse_label,
    split_stamp,
)
from fairseq_mmi_nat.corpora.turns import Reading

_OWN_WORDS = "\u200e"
"""WhatsApp on iOS puts this before what it writes itself, in any language."""
_LOST_MESSAGE = re.compile(
    r"<[^\W\d][^<>]*>|null|POLL:|location: https:\S+|\S+\.\w{3,4} \([^\W\d][^()]*\)"
    r"|(?:image|video|audio|sticker|GIF|document|Contact card) omitted"
    r"|(?:This message was deleted|You deleted this message|Missed (?:voice|video) call)\.?"
)
_EDITED = re.compile(r"<This message was edited>$")
_TOOL_NOTICE = re.compile(
    r"Transcribed by https?:\S+|.{1,60} (?:(?:started|stopped) transcription"
    r"|(?:joined|left) the meeting)|\d{4}[-/.]\d\d?[-/.]\d\d? ?\(\w{1,3}\)"
)
_SEPARATOR = re.compile(
    r"[-=*_~#]{3,}|[-=*#\[ ]*(?:dialog(?:ue)?|conversation|chat|session) ?#?\d+[-=*#:\] ]*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Layout:
    speakers: Speakers
    spaced: bool
    """Empty lines lie between speeches, so they do not end a conversation."""


@dataclass
class Passage:
    """What one speaker says before another speaks."""

    number: int
    """Of its first line."""
    speaker: str
    opens: bool
    parts: list[str]
    length: int = 0

    def add(self, text: str) -> None:
        # A longer turn is never paired, and the rest would only fill memory.
        if text and self.length <= LONGEST_LINE:
            self.parts.append(text)
            self.length += len(text)

    @property
    def text(self) -> str:
        return join_text(self.parts)


def _plain(line: str) -> str:
    return DIRECTION_MARKS.sub("", line).strip()


def _label(line: str, speakers: Speakers) -> Label | None:
    label = parse_label(without_dash(line))
    return label if label and speakers.accepts(label) else None


def find_layout(first_lines: Sequence[str]) -> Layout | None:
    """Return how the speakers are labelled, or None if they are not."""
    lines = [_plain(line) for line in first_lines]
    lines = [line for line in lines if not _SEPARATOR.fullmatch(line)]
    written = [(line, not before) for before, line in pairwise(["", *lines]) if line]
    found = (
        find_speakers([without_dash(line) for line, _ in written]),
        find_speakers([line for line, after_empty in written if after_empty]),
    )
    speakers = max(filter(None, found), key=lambda speakers: speakers.share, default=None)
    if speakers is None:
        return None
    names = [label.name if (label := _label(line, speakers)) else "" for line, _ in written]
    by_a_tool = speakers.dated or speakers.style in (Style.HEADING, Style.IRC)
    dashes = sum(has_dash(line) for line, _ in written)
    # Subtitles as plain text have a name here and there, and are no transcript.
    wrapped = labels_each_change(names, dashes) or bool(names[0] and not dashes)
    if speakers.share < (0.05 if by_a_tool or wrapped else 0.5):
        return None
    named = [(name, empty) for name, (_, empty) in zip(names, written, strict=True) if name]
    changes = [empty for (before, _), (name, empty) in pairwise(named) if name != before]
    always = speakers.dated or speakers.style is Style.HEADING
    return Layout(speakers, spaced=always or 2 * sum(changes) > len(changes))


def _is_notice(line: str, speakers: Speakers) -> bool:
    """Of a line without a label: whether the program wrote it, as when somebody joins."""
    if speakers.style is Style.IRC:
        return True
    return (speakers.dated and split_stamp(line).dated) or bool(_TOOL_NOTICE.fullmatch(line))


def _is_lost(raw: str, label: Label) -> bool:
    """Whether a message stands for a picture, a file, a call or deleted words."""
    has_attachment = raw.startswith(_OWN_WORDS) and _OWN_WORDS in raw[1:]
    return has_attachment or bool(_LOST_MESSAGE.fullmatch(label.speech))


def _without_stamp(line: str, speakers: Speakers) -> str:
    text = split_stamp(line).text
    is_stamp = speakers.timed or not text or line.startswith(("[", "("))
    return text if is_stamp and not speakers.dated else line


def passages(
    lines: Iterable[tuple[int, str]], layout: Layout, reading: Reading
) -> Iterator[Passage]:
    speakers = layout.speakers
    passage: Passage | None = None
    opens, awaits_speech = True, False
    for number, raw in lines:
        line = _plain(raw)
        if not line and (layout.spaced or awaits_speech):
            continue
        if _SEPARATOR.fullmatch(line):
            line = ""
        label = _label(line, speakers)
        if awaits_speech and label and not (speakers.knows(label) or label.timed or "  " in line):
            label = None  # Under a heading, "At 10:30" is speech.
        lost = label is not None and label.dated and _is_lost(raw, label)
        lost = lost or bool(PLACEHOLDER.fullmatch(label.speech if label else line))
        if lost or not line:
            reading.skipped["pictures, files and deleted messages"] += lost
            if passage and passage.parts:
                yield passage
            passage, opens = None, True
        elif (label.dated and f": {_OWN_WORDS}" in raw) if label else _is_notice(line, speakers):
            reading.skipped["system notices"] += 1
        elif label:
            if passage is None or passage.speaker != identity(label.name):
                if passage and passage.parts:
                    yield passage
                    opens = False
                passage = Passage(number, identity(label.name), opens, [])
            passage.add(_EDITED.sub("", label.speech))
        elif passage:
            passage.add(_EDITED.sub("", line if awaits_speech else _without_stamp(line, speakers)))
        else:
            reading.skipped["lines without a speaker"] += 1
        awaits_speech = label is not None and not label.speech
    if passage and passage.parts:
        yield passage
