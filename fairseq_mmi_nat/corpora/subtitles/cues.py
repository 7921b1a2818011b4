"""The cues of a SubRip, WebVTT or SubStation file, as lines of text without markup.

Rolling and paint-on captions repeat what is still on the screen, which `unroll` removes.
"""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

from fairseq_mmi_nat.corpora.captions import DIRECTION_MARKS, ends_sentence, has_dash
from fairseq_mmi_nat.corpora.inputs import read_document
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import DamagedFile, Reading
from fairseq_mmi_nat.errors import import_extra

_WORD_TIMING = re.compile(r"<[\d:.]+>")
_VTT_TAG = re.compile(r"<rt>[^<]*|< ?/? ?[A-Za-z][^<>]*>")
# Other formats cannot escape a "<", so only the tags that players know are markup there.
_KNOWN_TAG = re.compile(
    r"<rt>[^<]*|< ?/? ?(?:[bius]|br|em|strong|ruby|rt|c(?:\.[\w.-]+)?"
    r"|(?:font|span|lang|div|p|center)\b[^<>]*) ?/?>",
    re.IGNORECASE,
)
# SubStation's codes, such as {\an8}, which converters leave in other formats.
_LEFT_BY_CONVERTERS = re.compile(r"\{(?:\\(?:\d?[a-z]+[\dA-Z(&]|r\b)[^{}]*|[Yy]:[bius,]+)\}")
_PATH = re.compile(r"\b[A-Za-z]:\\|\\\\")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?(?:\s([^<>]*))?>|</v>", re.IGNORECASE)
_VTT_TIME = r"(?:(\d{1,4}):)?(\d\d?):(\d\d?)[.,](\d{1,3})"
_VTT_TIMING = re.compile(rf"^[ \t]*{_VTT_TIME}[ \t]*-->[ \t]*{_VTT_TIME}.*", re.MULTILINE)
_EMPTY_LINE = re.compile(r"\n[^\S\n]*\n")
_CUE_NUMBER = re.compile(r"\n\d+\n$")
_SUBSTATION = ("ass", "ssa")
SCREEN_ROWS = 15
LONGEST_FLICKER = 1000
"""After a longer gap, in milliseconds, the same line is taken to be said again."""
LONGEST_FLASH = 50
"""YouTube holds the old line for 10 ms before it scrolls. Nobody speaks that fast."""
STEPS_OF_A_STRETCH = 4
"""So many steps in a row show a live part in a file that does not roll otherwise."""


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


def _vtt_cues(text: str) -> Iterator[Cue]:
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
        start, end = _milliseconds(*timing.groups()[:4]), _milliseconds(*timing.groups()[4:])
        yield Cue(start, end, _lines(blocks[0].strip() or next(below, ""), "", "vtt"))


def _shown_text(text: str, format_: str) -> str:
    """Remove the markup of this format, which is text in another."""
    if format_ in _SUBSTATION:
        return _KNOWN_TAG.sub("", text)
    tag = _VTT_TAG if format_ == "vtt" else _KNOWN_TAG
    return html.unescape(tag.sub("", _LEFT_BY_CONVERTERS.sub("", text)))


def _lines(text: str, name: str, format_: str) -> list[Line]:
    """A voice lasts until it is closed, another begins or the cue ends."""
    parts = _VOICE.split(text)
    lines = []
    for voice, part in zip([name, *parts[1::2]], parts[::2], strict=True):
        plain = DIRECTION_MARKS.sub("", _shown_text(part, format_))
        speaker = html.unescape(voice or "").strip()
        rows = (" ".join(row.split()) for row in plain.split("\n"))
        lines += [Line(row, speaker) for row in rows if row]
    return lines


def _forget_placeholder(cues: list[Cue]) -> None:
    """Drop a name that stands on nearly every cue. In WebVTT, dashes must show two speakers."""
    voices = Counter(cue.lines[0].voice for cue in cues if cue.lines)
    for voice, count in voices.most_common(1):
        named = [cue for cue in cues if cue.lines and cue.lines[0].voice == voice]
        replies = (line for cue in named for line in cue.lines[1:] if has_dash(line.text))
        several = any(line.voice == voice for line in replies)
        if voice and count > 0.9 * voices.total() and (several or named[0].style):
            for cue in named:
                cue.lines = [Line(line.text) for line in cue.lines]


def _other_cues(text: str) -> Iterator[Cue]:
    pysubs2 = import_extra("pysubs2", "corpora")
    format_ = pysubs2.formats.autodetect_format(text)
    if format_ == "srt":
        # pysubs2 writes line breaks as \N, so a NUL stands in for the text's own backslashes.
        for event in pysubs2.SSAFile.from_string(text.replace("\\", "\0"), keep_html_tags=True):
            shown = event.text.replace("\\N", "\n").replace("\0", "\\")
            # Converters from SubStation leave its line breaks, but D:\New is a folder.
            if not _PATH.search(shown):
                shown = shown.replace("\\N", "\n")
            yield Cue(event.start, event.end, _lines(shown, "", format_))
        return
    for event in pysubs2.SSAFile.from_string(text):
        if not (event.is_comment or event.is_drawing):
            style = event.style if format_ in _SUBSTATION else ""
            yield Cue(event.start, event.end, _lines(event.plaintext, event.name, format_), style)


def load_cues(path: Path, reading: Reading) -> list[Cue]:
    """Return the cues that are shown, in the order of their starts."""
    pysubs2 = import_extra("pysubs2", "corpora")
    text = _WORD_TIMING.sub("", read_document(path, reading.encoding))
    parse = _vtt_cues if text.lstrip().startswith("WEBVTT") else _other_cues
    try:
        cues = [cue for cue in parse(text) if cue.end > cue.start]
    except (pysubs2.Pysubs2Error, ValueError, LookupError) as error:
        raise DamagedFile(
            f"{path} is not an SRT, VTT or ASS file ({error}): check --format and --encoding"
        ) from error
    _forget_placeholder(cues)
    return sorted(cues, key=lambda cue: cue.start)


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


def _grows_into(old: Line, new: Line) -> bool:
    if old.voice != new.voice:
        return False
    if new.text.startswith(old.text):
        return True
    # Live captions correct capitals, commas and the last of several words while a sentence lasts.
    start = _letters(old.text.rpartition(" ")[0] if old.text.count(" ") > 2 else old.text)
    return bool(start) and not ends_sentence(old.text) and _letters(new.text).startswith(start)


def _carried(before: Cue, cue: Cue) -> int:
    """Count the top lines of a cue that end the one before. The last of them may have grown."""
    for count in range(min(len(before.lines), len(cue.lines), SCREEN_ROWS), 0, -1):
        old, new = before.lines[-count:], cue.lines[:count]
        if old[:-1] == new[:-1] and _grows_into(old[-1], new[-1]):
            scrolls = len(cue.lines) > count and old == new
            return count if scrolls or cue.start - before.end <= LONGEST_FLICKER else 0
    return 0


def _is_step(before: Cue, cue: Cue) -> bool:
    """Whether the screen moved on, where a film would merely have "Go!" and "Go! Go!"."""
    old, new = (
        {_letters(word) for line in shown.lines for word in line.text.split()}
        for shown in (before, cue)
    )
    return old != new or cue.end - cue.start <= LONGEST_FLASH


def _repeated_lines(cues: list[Cue]) -> list[int]:
    """For each cue, how many lines it repeats because the captions roll there."""
    carried = [0, *(_carried(before, cue) for before, cue in pairwise(cues))]
    steps = [bool(n) and _is_step(cues[i - 1], cues[i]) for i, n in enumerate(carried)]
    if sum(steps) >= max(2, 0.4 * len(cues)):
        return carried
    repeated = []
    for _, run in groupby(range(len(cues)), lambda index: bool(carried[index])):
        stretch = list(run)
        rolls = sum(steps[index] for index in stretch) >= STEPS_OF_A_STRETCH
        repeated += [carried[index] if rolls else 0 for index in stretch]
    return repeated


def unroll(cues: list[Cue], reading: Reading) -> list[Cue]:
    """Give each line once, in its last form, in the cue that first showed it."""
    kept: list[Cue] = []
    for cue, repeated in zip(cues, _repeated_lines(cues), strict=True):
        if repeated:
            reading.skipped[Expected("lines that rolling captions repeat")] += repeated
            kept[-1].lines[-1] = cue.lines[repeated - 1]
        if repeated and repeated == len(cue.lines):
            kept[-1].end = max(kept[-1].end, cue.end)
        else:
            kept.append(replace(cue, lines=cue.lines[repeated:], rolls=bool(repeated)))
    return kept
