"""Film scripts, as IMSDb pages or text. A turn is all that one speaker says before the next.

Speech is told from action by indentation, by empty lines or by `NAME:`, as the script allows.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

from fairseq_mmi_nat.corpora.inputs import plain_name, read_document
from fairseq_mmi_nat.corpora.screenplay.elements import (
    Action,
    Break,
    Element,
    Line,
    Speech,
    ends_scene,
    is_two_cues,
    page_lines,
    speaker_of,
)
from fairseq_mmi_nat.corpora.screenplay.pdf_text import parse_pdf_text
from fairseq_mmi_nat.corpora.turns import Reading, Turn, speaker_turns
from fairseq_mmi_nat.errors import import_extra

MAX_ACTION_WORDS = 100
"""After this much action, a line seldom answers the one before, even under the same heading."""
MIN_INDENT = 4
"""Speech must start this far right of the action for indentation to tell them apart."""
MAX_DRIFT = 6
"""How far left the cues may move from one page to the next."""

_HTML = re.compile(r"<(?:html|body|pre)\b", re.IGNORECASE)
_DIRECTION = re.compile(r"\([^()]*(?:\)|$)|\[[^\[\]]*\]")
_EMPHASIS = re.compile(r"\*+|(?<!\w)_+|_+(?!\w)")
_LABELLED = re.compile(r"([^:]{1,40}):\s+(\S.*)")


def _script_of_page(page: str) -> str:
    soup = import_extra("bs4", "corpora").BeautifulSoup(page, "html.parser")
    for hidden in soup(["script", "style", "title"]):
        hidden.extract()
    body = soup.find(class_="scrtext") or soup
    blocks = [block for block in body("pre") if not block.find_parent("pre")]
    if not blocks:  # Outside <pre>, only tags end lines.
        for text in body.find_all(string=True):
            text.replace_with(re.sub(r"\s*\n\s*", " ", text.get_text()))
        for paragraph in body(["p", "div"]):
            paragraph.append("\n\n")
    for line_break in body("br"):
        line_break.insert_before("\n")
    return "\n".join(block.get_text() for block in blocks or [body])


def _other(text: str) -> Element:
    return Break() if ends_scene(text) or is_two_cues(text) else Action(text)


def _labelled_speech(text: str) -> Speech | None:
    match = _LABELLED.fullmatch(text)
    speaker = speaker_of(match[1]) if match and not ends_scene(text) else None
    return Speech(speaker, [match[2]]) if match and speaker else None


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


def _parse_labelled(lines: list[Line]) -> list[Element]:
    """Transcripts write `NAME: speech`, which runs on to the next empty line."""
    elements: list[Element] = [Break()]
    for line in lines:
        if speech := _labelled_speech(line.text):
            elements.append(speech)
        elif isinstance(elements[-1], Speech) and line.text and not ends_scene(line.text):
            elements[-1].lines.append(line.text)
        else:
            elements.append(_other(line.text))
    return elements


def _parse(lines: list[Line]) -> Iterable[Element]:
    """Find out from the whole script how it is laid out, and read it that way."""
    prose = [line for line in lines if line.text and not line.text.startswith("(")]
    first_lines = [
        after for cue, after in pairwise(prose) if speaker_of(cue.text) and not after.text.isupper()
    ]
    if sum(_labelled_speech(line.text) is not None for line in prose) > len(first_lines):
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


def _join(lines: list[str]) -> str:
    """Undo the wrapping of a speech, and remove its directions."""
    text = re.sub(r"(?<=[a-z]-)\s(?=[a-z])", "", "\n".join(lines))
    return " ".join(_EMPHASIS.sub("", _DIRECTION.sub(" ", text)).split())


def _speeches(elements: Iterable[Element], reading: Reading) -> Iterator[tuple[str | None, str]]:
    """Yield each speaker and text, and a speaker of None wherever a conversation ends."""
    action_words = 0
    for element in elements:
        if isinstance(element, Break):
            yield None, ""
        elif isinstance(element, Action):
            action_words += len(element.text.split())
            if action_words > MAX_ACTION_WORDS:
                yield None, ""
        elif text := _join(element.lines):
            yield element.speaker, text
            action_words = 0
        elif not element.lines:  # The speech is lost, so its neighbours do not answer each other.
            reading.skipped["speeches that were missing or out of order"] += 1
            yield None, ""


def read(path: Path, reading: Reading) -> Iterator[Turn]:
    text = read_document(path, reading.encoding)
    lines = page_lines(_script_of_page(text) if _HTML.search(text) else text)
    turns = list(speaker_turns(_speeches(_parse(lines), reading), Path(plain_name(path)).stem))
    if not turns:
        reading.skipped["files without dialogue"] += 1
    yield from turns
