"""Telling speech from action by indentation, by empty lines or by `NAME:`."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median

from fairseq_mmi_nat.corpora.screenplay.elements import (
    Action,
    Break,
    Element,
    Line,
    Speech,
    ends_scene,
    is_two_cues,
    speaker_of,
)
from fairseq_mmi_nat.corpora.screenplay.pdf_text import parse_pdf_text

MIN_INDENT = 4
"""Speech must start this far right of the action for indentation to tell them apart."""
MAX_DRIFT = 6
"""How far left the cues may move from one page to the next."""

_LABELLED = re.compile(r"([^:]{1,40}):\s+(\S.*)")


def _other(text: str) -> Element:
    return Break() if ends_scene(text) or is_two_cues(text) else Action(text)


def _label(text: str) -> tuple[str, str] | None:
    match = _LABELLED.fullmatch(text)
    speaker = speaker_of(match[1]) if match and not ends_scene(text) else None
    return (speaker, match[2]) if match and speaker else None


@dataclass
class _IndentedSpeech:
    """A speech being read. Margins drift between pages, so it is judged by its own lines."""

    speech: Speech
    cue_indent: int
    indent: int | None = None
    in_direction: bool = False

    def takes(self, line: Line, after_gap: bool) -> bool:
        is_name = speaker_of(line.text) is not None
        if line.text.startswith("(") or (self.in_direction and not (after_gap and is_name)):
            return True
        is_cue = is_name and (line.indent >= self.cue_indent - MAX_DRIFT or "(" in line.text)
        if self.indent is None:
            return not is_cue
        if after_gap:
            return not is_cue and abs(line.indent - self.indent) <= 1
        if is_cue and line.indent > self.indent + 1:
            return False
        return line.indent > self.indent - MIN_INDENT

    def add(self, line: Line) -> None:
        self.speech.lines.append(line.text)
        if self.in_direction or line.text.startswith("("):
            self.in_direction = ")" not in line.text
        elif self.indent is None:
            self.indent = line.indent


def _parse_indented(lines: list[Line], edge: float) -> list[Element]:
    """Speech lies right of `edge`, under its cue."""
    elements: list[Element] = []
    current: _IndentedSpeech | None = None
    action_lines = 0
    for before, line in pairwise([Line(0, ""), *lines]):
        if not line.text:
            continue
        other = _other(line.text)
        may_be_spoken = line.indent >= edge and isinstance(other, Action)
        if may_be_spoken and current and current.takes(line, not before.text or action_lines > 0):
            current.add(line)
            action_lines = 0
        elif may_be_spoken and (speaker := speaker_of(line.text)):
            current, action_lines = _IndentedSpeech(Speech(speaker), line.indent), 0
            elements.append(current.speech)
            if line.text.count("(") > line.text.count(")"):
                current.add(Line(line.indent, "("))
        else:
            elements.append(other)
            action_lines += 1
            # A speech may go on after a little action without a new cue.
            if isinstance(other, Break) or action_lines > 3 or (current and current.indent is None):
                current = None
    return elements


def _parse_blocks(lines: list[Line], cue_stands_apart: bool) -> Iterator[Element]:
    """A speech is the rest of its cue's paragraph, or the paragraph after a cue that is alone."""
    waiting: Speech | None = None
    for filled, group in groupby(lines, lambda line: bool(line.text)):
        block = [line.text for line in group] if filled else []
        while block and ends_scene(block[0]):
            block, waiting = block[1:], None
            yield Break()
        if not block:
            continue
        speaker = None if is_two_cues(block[0]) else speaker_of(block[0])
        if speaker and (len(block) > 1 or cue_stands_apart):
            waiting, block = Speech(speaker), block[1:]
        if waiting is None:
            yield from map(_other, block)
            continue
        end = next((i for i, text in enumerate(block) if ends_scene(text)), len(block))
        waiting.lines += block[:end]
        if waiting.lines and not re.fullmatch(r"\([^)]*\)", " ".join(waiting.lines)):
            yield waiting
            waiting = None
        yield from map(_other, block[end:])


def _parse_labelled(lines: list[Line]) -> Iterator[Element]:
    """Transcripts write `NAME: speech`, which runs on to the next empty line."""
    speech: Speech | None = None
    for line in lines:
        label = _label(line.text)
        if speech and line.text and not label and not ends_scene(line.text):
            speech.lines.append(line.text)
            continue
        if speech:
            yield speech
        speech = Speech(label[0], [label[1]]) if label else None
        if speech is None:
            yield _other(line.text)
    if speech:
        yield speech


def parse(lines: list[Line]) -> Iterable[Element]:
    """Find out from the whole script how it is laid out, and read it that way."""
    prose = [line for line in lines if line.text and not line.text.startswith("(")]
    first_lines = [
        after for cue, after in pairwise(prose) if speaker_of(cue.text) and not after.text.isupper()
    ]
    if sum(_label(line.text) is not None for line in prose) > len(first_lines):
        return _parse_labelled(lines)
    if not first_lines:
        return parse_pdf_text([line.text for line in lines if line.text])

    speech_indent = median(line.indent for line in first_lines)
    left = [
        line.indent
        for line in prose
        if line.indent <= speech_indent - MIN_INDENT
        and (ends_scene(line.text) or not line.text.isupper())
    ]
    if len(left) >= 0.02 * len(prose):
        return _parse_indented(lines, edge=(median(left) + speech_indent) / 2)

    padded = [Line(0, ""), *lines, Line(0, "")]
    cues = [i for i, line in enumerate(padded) if line.text and speaker_of(line.text)]
    if sum(not padded[i - 1].text for i in cues) > len(cues) / 2:
        return _parse_blocks(lines, sum(not padded[i + 1].text for i in cues) > len(cues) / 2)
    return parse_pdf_text([line.text for line in lines if line.text])
