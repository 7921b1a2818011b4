"""Splitting cues by speaker, at voices, labels, dashes and ">>"."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import regex

from fairseq_mmi_nat.common.writing import UNSPACED, join_text
from fairseq_mmi_nat.corpora import captions
from fairseq_mmi_nat.corpora.speakers import (
    NEARLY_ALL,
    Label,
    Speakers,
    Style,
    find_speakers,
    identity,
    is_proper_name,
    parse_label,
)
from fairseq_mmi_nat.corpora.subtitles.cues import Cue, Line
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading

_CHEVRONS = regex.compile(r"(?:>{2,3}|＞＞|≫)\s*")
_CHANGE_INSIDE_LINE = regex.compile(
    rf"(?<=[{captions.SENTENCE_ENDS}]) +(?=- ?\w)|(?<=[。？！]) *(?=[-－] ?\w)"
    rf"|(?<={UNSPACED})\s+(?=[-－] ?{UNSPACED})|(?<=\s)(?=>>)"
)
_LEADING_SOUND = regex.compile(r"^(?:\([^()]*\)|\[[^\[\]]*\])\s*")


class Mark(Enum):
    """A change of speaker that gives no name."""

    DASH = auto()
    CHEVRONS = auto()


@dataclass
class Speech:
    cue: Cue
    text: str
    speaker: str = ""
    mark: Mark | None = None
    announces: bool = False
    """A label or ">>" stands alone, without even a sound."""


@dataclass
class _Row:
    text: str
    voice: str
    mark: Mark | None
    speaker: str = ""
    label: str = ""
    """The label as it is written, once it is cut from the text."""
    more: list[str] = field(default_factory=list)
    """The lines below that the same speaker says."""


def _rows(cue: Cue) -> Iterator[_Row]:
    for line in cue.lines:
        for text in filter(None, map(str.strip, _CHANGE_INSIDE_LINE.split(line.text))):
            # Some subtitles have >>quotation marks<< like these.
            if (chevrons := _CHEVRONS.match(text)) and "<<" not in line.text:
                yield _Row(text[chevrons.end() :], line.voice, Mark.CHEVRONS)
            else:
                mark = Mark.DASH if captions.has_dash(text) else None
                yield _Row(captions.without_dash(text), line.voice, mark)


def _possible_starts(cues: list[list[_Row]]) -> Iterator[str]:
    for rows in cues:
        if any(captions.without_sounds(row.text) for row in rows):
            for index, row in enumerate(rows):
                if index == 0 or row.mark or parse_label(row.text):
                    yield row.text


def _label(row: _Row, speakers: Speakers | None, all_capitals: bool) -> Label | None:
    for text in dict.fromkeys((row.text, _LEADING_SOUND.sub("", row.text))):
        label = parse_label(text)
        if label is None or (label.timed and not (speakers and speakers.timed)):
            continue
        if label.is_certain or (speakers and speakers.accepts(label)):
            return label
        if label.style is Style.COLON:
            # Capitals set a name apart only where the speech has none.
            too_long = all_capitals and label.name.count(" ") > 1
            if captions.has_name_in_capitals(captions.without_sounds(text)) and not too_long:
                return label
            if row.mark is Mark.CHEVRONS and is_proper_name(label.name) and not too_long:
                return label
    return None


def _by_speaker(rows: list[_Row]) -> list[_Row]:
    starts: list[_Row] = []
    for row in rows:
        last = starts[-1] if starts else None
        if last is None or row.mark or row.speaker or row.voice != last.voice:
            starts.append(row)
        else:
            last.more.append(row.text)
    return starts


def _speech(cue: Cue, row: _Row, reading: Reading) -> Speech:
    text = join_text([row.text, *row.more])
    # In a meeting people do name web pages. SubStation's names also stand on signs and credits.
    is_named = row.voice or (row.label and not captions.has_name_in_capitals(row.label))
    is_person = not cue.style and is_named
    if not is_person and captions.is_credit(text):
        return Speech(cue, "")
    announces = not text and row.mark is not Mark.DASH
    text = captions.tidy(captions.without_dash(captions.without_sounds(text)))
    if reading.keep_labels:
        return Speech(cue, join_text([row.label, text]), row.voice, row.mark, announces)
    speaker = row.voice if row.voice and not row.mark else row.speaker or row.voice
    return Speech(cue, text, identity(speaker), row.mark, announces)


def _with_text(speeches: list[Speech]) -> Iterator[Speech]:
    """A label or ">>" with no speech beside it is meant for the speech that comes next."""
    waiting = None
    for speech in speeches:
        if not speech.text:
            waiting = speech if speech.announces else waiting
            continue
        if waiting and not speech.speaker and not speech.mark:
            speech.speaker, speech.mark = waiting.speaker, waiting.mark
        waiting = None
        yield speech


def with_bare_names(cues: list[Cue]) -> list[Cue]:
    """Some meeting tools write the name, with no colon, as the first line of every cue."""
    names = Counter(cue.lines[0].text for cue in cues if len(cue.lines) > 1)
    bare = {name for name in names if is_proper_name(name) and name[-1].isalnum()}
    recurring = sum(names[name] for name in bare if names[name] > 1)
    if sum(names[name] for name in bare) < NEARLY_ALL * len(cues) or 2 * recurring < len(cues):
        return cues
    return [
        replace(cue, lines=[Line(line.text, cue.lines[0].text) for line in cue.lines[1:]])
        if len(cue.lines) > 1 and cue.lines[0].text in bare
        else cue
        for cue in cues
    ]


def split_speeches(cues: list[Cue], reading: Reading) -> list[Speech]:
    """Return what each speaker says in each cue."""
    rows_of_cues = [list(_rows(cue)) for cue in cues]
    speakers = find_speakers(list(_possible_starts(rows_of_cues)))
    all_capitals = sum(row.text.isupper() for rows in rows_of_cues for row in rows) > len(cues) / 2
    speeches = []
    for cue, rows in zip(cues, rows_of_cues, strict=True):
        for row in rows:
            if label := _label(row, speakers, all_capitals):
                row.speaker, row.label = label.name, row.text.removesuffix(label.speech)
                row.text = label.speech
        said = [_speech(cue, row, reading) for row in _by_speaker(rows)]
        if not any(speech.text for speech in said):
            reading.skipped[Expected("captions without speech")] += 1
        speeches += said
    return list(_with_text(speeches))
