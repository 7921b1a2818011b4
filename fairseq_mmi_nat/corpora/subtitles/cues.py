"""The cues of a SubRip, WebVTT or SubStation file, as lines of text without markup."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.captions import DIRECTION_MARKS, has_dash
from fairseq_mmi_nat.corpora.inputs import read_document
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading
from fairseq_mmi_nat.errors import import_extra

_WORD_TIMING = re.compile(r"<[\d:.]+>")
_MARKUP = re.compile(r"<rt>[^<]*|< ?/? ?[A-Za-z][^<>]*>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?(?:\s([^<>]*))?>|</v>", re.IGNORECASE)
_VTT_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)[.,](\d{1,3})"
_VTT_TIMING = re.compile(rf"^[ \t]*{_VTT_TIME}[ \t]*-->[ \t]*{_VTT_TIME}.*", re.MULTILINE)
_EMPTY_LINE = re.compile(r"\n[^\S\n]*\n")
_CUE_NUMBER = re.compile(r"\n\d+\n$")


class Line(NamedTuple):
    text: str
    voice: str = ""
    """The speaker, where the markup names one."""


@dataclass
class Cue:
    start: int
    end: int
    """Both in milliseconds."""
    lines: list[Line]
    style: str = ""
    """Only SubStation has styles."""
    rolls: bool = False
    """It begins where the screen's row was full, which need not be where a phrase begins."""
    after_loss: bool = False
    """Speech before it was left out, so it does not answer the cue before."""


def _milliseconds(hours: str | None, minutes: str, seconds: str, fraction: str) -> int:
    return ((int(hours or 0) * 60 + int(minutes)) * 60 + int(seconds)) * 1000 + int(fraction)


def _vtt_events(text: str) -> Iterator[dict[str, Any]]:
    """pysubs2 reads notes and cue names as text, and refuses the times that Teams writes."""
    timings = list(_VTT_TIMING.finditer(text))
    for timing, following in zip(timings, [*timings[1:], None], strict=False):
        blocks = _EMPTY_LINE.split(text[timing.end() : following and following.start()])
        if following and len(blocks) > 1:
            blocks.pop()  # the next cue's name, if it has one
        elif following:
            blocks = [_CUE_NUMBER.sub("", blocks[0])]
        # YouTube puts an empty row above a cue's only line.
        below = (block for block in blocks[1:2] if not block.startswith("NOTE"))
        yield {
            "start": _milliseconds(*timing.groups()[:4]),
            "end": _milliseconds(*timing.groups()[4:]),
            "text": blocks[0].strip() or next(below, ""),
        }


def _lines(text: str, name: str) -> list[Line]:
    """A voice lasts until it is closed, another begins or the cue ends."""
    parts = _VOICE.split(text)
    lines = []
    for voice, part in zip([name, *parts[1::2]], parts[::2], strict=True):
        plain = DIRECTION_MARKS.sub("", html.unescape(_MARKUP.sub("", part)))
        speaker = html.unescape(voice or "").strip()
        rows = (" ".join(row.split()) for row in plain.split("\n"))
        lines += [Line(row, speaker) for row in rows if row]
    return lines


def _forget_placeholder(cues: list[Cue]) -> None:
    """Editors fill in one name on every cue. In WebVTT it takes a dialogue to show that."""
    voices = Counter(cue.lines[0].voice for cue in cues if cue.lines)
    for voice, count in voices.most_common(1):
        own = [cue for cue in cues if cue.lines and cue.lines[0].voice == voice]
        replies = (line for cue in own for line in cue.lines[1:] if has_dash(line.text))
        several = any(line.voice == voice for line in replies)
        if voice and count > 0.9 * voices.total() and (several or own[0].style):
            for cue in own:
                cue.lines = [Line(line.text) for line in cue.lines]


def load_cues(path: Path, reading: Reading) -> list[Cue]:
    """Return the cues that are shown, in the order of their starts."""
    pysubs2 = import_extra("pysubs2", "corpora")
    text = _WORD_TIMING.sub("", read_document(path, reading.encoding))
    if text.lstrip().startswith("WEBVTT"):
        events, styled = [pysubs2.SSAEvent(**event) for event in _vtt_events(text)], False
    else:
        try:
            events = pysubs2.SSAFile.from_string(text, keep_unknown_html_tags=True)
        except (pysubs2.Pysubs2Error, ValueError, LookupError) as error:
            raise DamagedFile(
                f"{path} is not an SRT, VTT or ASS file ({error}): check --format and --encoding"
            ) from error
        styled = events.format in ("ass", "ssa")
    cues = [
        Cue(e.start, e.end, _lines(e.plaintext, e.name), e.style if styled else "")
        for e in events
        if e.end > e.start and not (e.is_comment or e.is_drawing)
    ]
    _forget_placeholder(cues)
    return sorted(cues, key=lambda cue: cue.start)
