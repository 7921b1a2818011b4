"""Plain text: a turn a line, or an interview, a meeting or a chat that labels its speakers."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice, pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import regex

from fairseq_mmi_nat.common.files import LONGEST_LINE
from fairseq_mmi_nat.common.writing import join_text
from fairseq_mmi_nat.corpora.captions import DIRECTION_MARKS, has_dash, without_dash
from fairseq_mmi_nat.corpora.chats.content import PLACEHOLDER
from fairseq_mmi_nat.corpora.chats.marks import DELETED_TEXT
from fairseq_mmi_nat.corpora.inputs import numbered_lines
from fairseq_mmi_nat.corpora.speakers import (
    NEARLY_ALL,
    SMALL_TALK,
    Label,
    Speakers,
    Style,
    find_speakers,
    identity,
    is_proper_name,
    labels_each_change,
    parse_label,
    split_stamp,
)
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading, Turn

LINES_TO_JUDGE = 500
"""The first lines of a file show whether it labels its speakers."""
TURNS_PER_GROUP = 1000
"""OPUS's plain text does not mark its films, so a split treats this many lines as one."""

_HOUR = re.compile(r"\d+:\d+\s")
_APP_MARK = "\u200e"
"""WhatsApp on iOS puts this before what it writes itself, in any language."""
_LOST_MESSAGE = re.compile(
    r"<[^\W\d][^<>]*>|null|POLL:|location: https:\S+|\S+\.\w{3,4} \([^\W\d][^()]*\)"
    r"|(?:image|video|audio|sticker|GIF|document|Contact card) omitted"
    r"|(?:Missed (?:voice|video) call|Verpasster (?:Sprach|Video)anruf|Appel (?:vocal|vidéo) manqué"
    r"|(?:Llamada(?: de voz)?|Videollamada|Chamada de (?:voz|vídeo)) perdida"
    r"|(?:Chiamata vocale|Videochiamata) persa|Cevapsız (?:sesli|görüntülü) arama"
    r"|Пропущенный (?:аудио|видео)звонок|Gemiste (?:spraak|video)-?oproep"
    r"|Panggilan (?:suara|video) tak terjawab)\.?"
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
_BARE_NAME = r"(?P<name>\p{L}[\p{L}\p{M}\p{N}_#.' ]{0,40}?)"
_NAME_BEFORE_SPEECH = [
    regex.compile(pattern)
    for pattern in (
        rf"(?:[\[(]?[\d:.]+(?: ?[AP]M)?[\])]?\t)?{_BARE_NAME}\t+(?=\S)",  # as LINE exports it
        rf"{_BARE_NAME} [-–—] +",
        r"\s*(?:\d{1,2} +)?(?P<name>[QA]|\p{Lu}{2,4}\. \p{Lu}{2,20}|THE \p{Lu}{2,20})[.:]\s+",
    )
]
_NAME_ALONE = regex.compile(rf"(?P<stamp>\[\d[^\[\]]{{5,30}}\] )?{_BARE_NAME}(?<!\.)\s*$")

Lines = Iterable[tuple[int, str]]
"""Lines of text, each after its number in the file."""


class Layout(NamedTuple):
    speakers: Speakers
    spaced: bool
    """Empty lines lie between speeches, so they do not end a conversation."""


class _SpokenLine(NamedTuple):
    number: int
    text: str
    speaker: str | None
    """None marks the end of a conversation."""


def _plain(line: str) -> str:
    return DIRECTION_MARKS.sub("", line).strip()


def _label(line: str, speakers: Speakers) -> Label | None:
    label = parse_label(without_dash(line))
    return label if label and speakers.accepts(label) else None


def _take_turns(names: list[str]) -> bool:
    counts = Counter(names)
    changes = sum(before != name for before, name in pairwise(names))
    is_exchange = 2 <= len(counts) <= len(names) * 2 / 3 and 2 * changes >= len(names)
    return is_exchange and not any(map(SMALL_TALK.fullmatch, counts))


def _lone_name(line: str) -> str | None:
    match = _NAME_ALONE.match(line)
    return match["name"] if match and (match["stamp"] or is_proper_name(match["name"])) else None


def _colon_after(label: regex.Pattern[str], line: str) -> str:
    match = label.match(line)
    return f"{match['name']}: {line[match.end() :]}" if match else line


def _colon_at_end(known: set[str], line: str) -> str:
    name = _lone_name(line)
    return f"{line.rstrip()}:" if name and (name in known or line.startswith("[")) else line


def _with_colons(first_lines: Sequence[str]) -> Callable[[str], str] | None:
    """If the file's labels lack colons, return a function that rewrites a line as `Ann: Hello`.

    Only their regularity tells such names from text.
    """
    written = [line for line in first_lines if line.strip()]
    paragraphs = [b for a, b in pairwise(["", *first_lines]) if b.strip() and not a.strip()]
    for pattern in _NAME_BEFORE_SPEECH:
        for starts in (written, paragraphs):
            names = [match["name"] for match in map(pattern.match, starts) if match]
            if len(names) >= NEARLY_ALL * len(starts) and _take_turns(names):
                return partial(_colon_after, pattern)
    for starts in (paragraphs, written[::2]):
        names = list(filter(None, map(_lone_name, starts)))
        if len(names) >= NEARLY_ALL * len(starts) and _take_turns(names):
            return partial(_colon_at_end, set(names))
    return None


def _find_layout(first_lines: Sequence[str]) -> Layout | None:
    """Return how the speakers are labelled, or None if they are not."""
    lines = [_plain(line) for line in first_lines]
    lines = [line for line in lines if not _SEPARATOR.fullmatch(line)]
    written = [(line, not before) for before, line in pairwise(["", *lines]) if line]
    readings = (
        find_speakers([without_dash(line) for line, _ in written]),
        find_speakers([line for line, after_empty in written if after_empty]),
    )
    speakers = max(filter(None, readings), key=lambda speakers: speakers.share, default=None)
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
    """Whether a line without a label was written by the program, as when somebody joins."""
    if speakers.style is Style.IRC:
        return True
    return (speakers.dated and split_stamp(line).dated) or bool(_TOOL_NOTICE.fullmatch(line))


def _is_lost(raw: str, label: Label) -> bool:
    """Whether a message stands for a picture, a file, a call or deleted words."""
    has_attachment = raw.startswith(_APP_MARK) and _APP_MARK in raw[1:]
    return has_attachment or bool(_LOST_MESSAGE.fullmatch(label.speech))


def _without_stamp(line: str, speakers: Speakers) -> str:
    text = split_stamp(line).text
    is_stamp = speakers.timed or not text or line.startswith(("[", "("))
    return text if is_stamp and not speakers.dated else line


def _spoken_lines(lines: Lines, layout: Layout, reading: Reading) -> Iterator[_SpokenLine]:
    """Yield what people say, without notices. A line without a label is the last speaker's."""
    speakers = layout.speakers
    speaker = None
    awaits_speech = False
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
        speech = label.speech if label else line
        lost = lost or bool(PLACEHOLDER.fullmatch(speech) or DELETED_TEXT.fullmatch(speech))
        if lost or not line:
            reading.skipped[Expected("pictures, files and deleted messages")] += lost
            speaker = None
            yield _SpokenLine(number, "", speaker)
        elif (label.dated and f": {_APP_MARK}" in raw) if label else _is_notice(line, speakers):
            reading.skipped[Expected("system notices")] += 1
        elif label:
            speaker = identity(label.name)
            yield _SpokenLine(number, label.speech, speaker)
        elif speaker is None:
            reading.skipped["lines without a speaker"] += 1
        else:
            text = line if awaits_speech else _without_stamp(line, speakers)
            yield _SpokenLine(number, text, speaker)
        awaits_speech = label is not None and not label.speech


def _line_a_turn(lines: Iterable[_SpokenLine]) -> Lines:
    """Join what one speaker says in a row into one line. An empty line ends a conversation."""
    for speaker, run in groupby(lines, attrgetter("speaker")):
        first = next(run)
        parts, length = [], 0
        for line in chain([first], run):
            if length > LONGEST_LINE:  # never paired, so the rest would only fill memory
                break
            parts.append(_EDITED.sub("", line.text))
            length += len(parts[-1])
        if length or speaker is None:
            yield first.number, join_text(parts)


def _is_timed(first_lines: list[str]) -> bool:
    """Whether a time stands before or above nearly every line."""
    stamped = [(line, split_stamp(line)) for line in map(str.strip, first_lines) if line]
    # "10:30 suits me" is text, so a bare time before text must have seconds.
    times = sum(rest.timed and not (rest.text and _HOUR.match(line)) for line, rest in stamped)
    texts = sum(bool(rest.text) for _, rest in stamped)
    return times > 1 and times >= NEARLY_ALL * texts


def _without_times(lines: Lines) -> Lines:
    for number, line in lines:
        text, timed, _ = split_stamp(line.strip())
        if text or not timed:
            yield number, text


def _turns(lines: Lines, origin: str, clean: Callable[[str], str] = without_dash) -> Iterator[Turn]:
    turns, group, conversation = 0, "", ""
    for number, line in lines:
        if not line.strip():
            turns = 0
            continue
        if turns == 0:
            conversation = f"{origin} {number}"
        if turns % TURNS_PER_GROUP == 0:
            group = f"{number} {line.strip()}"
        yield Turn(clean(line), group, opens=turns == 0, conversation=conversation)
        turns += 1


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    rest = numbered_lines(path, reading)
    first = list(islice(rest, LINES_TO_JUDGE))
    lines: Lines = chain(first, rest)
    if reading.keep_labels:
        return _turns(lines, reading.origin)
    texts = [line for _, line in first]
    if (respell := _with_colons(texts)) and (layout := _find_layout(list(map(respell, texts)))):
        lines = ((number, respell(line)) for number, line in lines)
    else:
        layout = _find_layout(texts)
    if layout:
        return _turns(
            _line_a_turn(_spoken_lines(lines, layout, reading)), reading.origin, clean=str
        )
    return _turns(_without_times(lines) if _is_timed(texts) else lines, reading.origin)
