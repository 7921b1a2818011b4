"""Subtitles that show a line together with its translation."""

import logging
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path

import regex

from fairseq_mmi_nat.common.writing import KANA, UNSPACED
from fairseq_mmi_nat.corpora import captions
from fairseq_mmi_nat.corpora.speakers import NEARLY_ALL, Speakers, find_speakers, parse_label
from fairseq_mmi_nat.corpora.subtitles.cues import Cue, Line
from fairseq_mmi_nat.corpora.summary import Expected
from fairseq_mmi_nat.corpora.turns import Reading

logger = logging.getLogger(__name__)

LEFT_OUT = Expected("lines in the other language")
ENOUGH_RECURRING_WORDS = 30
NEIGHBOURS = 3

_HAN = {"CJK", "KANA"}
_HANGUL = regex.compile(r"\p{Hangul}")
_OTHER_LETTER = regex.compile(r"(?![\p{Latin}\p{Common}])\p{L}")
_WORD = regex.compile(rf"{UNSPACED}|[\p{{L}}\p{{M}}]+")
_LATIN = r"[\p{Latin}\d][\p{Latin}\x20-\x7e’…]{0,300}"
_IN_ONE_LINE = regex.compile(
    rf"(?P<before>.{{0,200}}(?:\p{{L}}(?<!\p{{Latin}})|[。？！؟])[.?!]?)[\s/|]+(?P<latin>{_LATIN})"
    rf"|(?P<latin>{_LATIN}?)[\s/|]+(?P<after>(?!\p{{Latin}})\p{{L}}.*)"
)

Sides = tuple[list[Line], list[Line]]
"""A cue's lines in the first language and in the second."""


def _said(line: Line) -> str:
    label = parse_label(line.text)
    return captions.tidy(captions.without_sounds(label and label.speech or line.text))


def _script(line: Line, speakers: Speakers | None) -> str:
    """Name a line's script. Latin counts last, and Chinese characters after kana and hangul."""
    label = parse_label(line.text)
    if label and not label.speech and (label.is_certain or (speakers and speakers.knows(label))):
        return ""
    text = _said(line)
    if KANA.search(text):
        return "KANA"
    if letter := _HANGUL.search(text) or _OTHER_LETTER.search(text):
        return unicodedata.name(letter[0], "OTHER").split()[0].replace("IDEOGRAPHIC", "CJK")
    return "LATIN" if any(map(str.isalpha, text)) else ""


def _mark_japanese_styles(cues: list[Cue], scripts: list[list[str]]) -> None:
    """In a style that nearly always has kana, a line without them is Japanese too."""
    lines = Counter(cue.style for cue in cues for _ in cue.lines)
    scripted = list(zip(cues, scripts, strict=True))
    counts = Counter((cue.style, kind) for cue, kinds in scripted for kind in kinds)
    for cue, kinds in scripted:
        if cue.style and counts[cue.style, "KANA"] >= NEARLY_ALL * lines[cue.style]:
            kinds[:] = ["KANA" if script == "CJK" else script for script in kinds]


def _shown_together(one: Cue, other: Cue) -> bool:
    overlap = min(one.end, other.end) - max(one.start, other.start)
    return 2 * overlap > min(one.end - one.start, other.end - other.start)


def _on_screen(cues: list[Cue], index: int) -> list[int]:
    near = range(max(0, index - NEIGHBOURS), min(len(cues), index + NEIGHBOURS + 1))
    return [other for other in near if _shown_together(cues[index], cues[other])]


def _two_kinds(cues: list[Cue], kinds: list[list[str]]) -> tuple[str, str] | None:
    """Find the two scripts or styles that share the screen most of the time, in their order."""
    screens: Counter[tuple[str, ...]] = Counter()
    for index in range(len(cues)):
        if any(kinds[index]):
            shown = (kind for other in _on_screen(cues, index) for kind in kinds[other] if kind)
            screens[tuple(dict.fromkeys(shown))] += 1
    for screen, count in screens.most_common():
        if len(screen) == 2 and count + screens[screen[::-1]] > max(1, screens.total() / 2):
            return screen[0], screen[1]
    return None


def _halves(lines: list[Line]) -> Sides:
    """Split a cue's lines in half. A middle line goes with the sentence that it belongs to."""
    middle = len(lines) // 2
    if len(lines) % 2 and (middle == 0 or not captions.ends_sentence(lines[middle - 1].text)):
        middle += 1
    return lines[:middle], lines[middle:]


def _script_cannot_tell(lines: list[Line], scripts: list[str], pair: tuple[str, str]) -> bool:
    """Whether two lines look alike: a name or number in both, or Japanese without kana."""
    one, other = (_WORD.findall(line.text.lower()) for line in lines)
    return one == other or not (one and other) or (scripts == ["CJK"] * 2 and set(pair) == _HAN)


def _by_script(
    cues: list[Cue], all_scripts: list[list[str]], index: int, pair: tuple[str, str]
) -> Sides:
    cue, scripts, screen = cues[index], all_scripts[index], _on_screen(cues, index)
    lines = [line for other in screen for line in cues[other].lines]
    shown = [script for other in screen for script in all_scripts[other]]
    if len(lines) == 2 and _script_cannot_tell(lines, shown, pair):
        return lines[:1] if index == screen[0] else [], lines[1:] if index == screen[-1] else []
    if "CJK" not in pair:
        scripts = ["KANA" if script == "CJK" else script for script in scripts]
    # A line without letters, or with a label alone, is of use to either side.
    first, second = (
        [line for line, script in zip(cue.lines, scripts, strict=True) if script != other]
        for other in reversed(pair)
    )
    return first, second


def _by_position(cues: list[Cue]) -> tuple[list[Sides], int]:
    """Take two cues of the same time, or else a cue's halves. Also count such cues."""
    sides: list[Sides] = []
    doubled = 0
    for index, cue in enumerate(cues):
        together = _on_screen(cues, index)
        if len(together) == 2 and len({_voices(cues[other]) for other in together}) == 1:
            sides.append((cue.lines, []) if index == together[0] else ([], cue.lines))
            doubled += all(abs(cues[other].start - cue.start) < 100 for other in together)
        else:
            sides.append(_halves(cue.lines))
    return sides, doubled


def _voices(cue: Cue) -> frozenset[str]:
    return frozenset(line.voice for line in cue.lines)


def _words(sides: list[Sides], side: int) -> Counter[str]:
    text = " ".join(_said(line) for both in sides for line in both[side])
    return Counter(_WORD.findall(text.lower()))


def _share_few_words(sides: list[Sides]) -> bool:
    """Whether each side has far more words in common with itself than with the other."""
    half = len(sides) // 2
    early, late = ([_words(part, 0), _words(part, 1)] for part in (sides[:half], sides[half:]))
    within = (early[0] & late[0]).total() + (early[1] & late[1]).total()
    across = (early[0] & late[1]).total() + (early[1] & late[0]).total()
    return within >= ENOUGH_RECURRING_WORDS and across < 0.4 * within


def _is_one_speaker(first: list[Line], second: list[Line]) -> bool:
    if not first or not second or first[0].voice != second[0].voice or not _said(first[0]):
        return False
    two_lines = len(first) == len(second) == 1
    text = second[0].text
    is_reply = (captions.has_dash(text) or captions.has_name_in_capitals(text)) and " -" not in text
    return not (two_lines and is_reply)


def _end_alike(first: list[Line], second: list[Line]) -> bool:
    one, other = first[-1].text, second[-1].text
    return captions.ends_sentence(one) and one[-1] == other[-1]


def _in_one_script(cues: list[Cue], path: Path, reading: Reading) -> list[Sides] | None:
    sides, doubled = _by_position(cues)
    if doubled >= max(4, NEARLY_ALL * len(cues)):
        return sides
    sides = [_halves(cue.lines) for cue in cues] if 2 * doubled < len(cues) else sides
    if reading.cue_language:
        return (
            sides if 2 * sum(bool(second) for _, second in sides) >= len(cues) - doubled else None
        )
    halved = [side for side in sides if _is_one_speaker(*side)]
    nearly_all = sum(all(side) for side in sides) >= NEARLY_ALL * len(cues)
    if not nearly_all or len(halved) < max(3, len(cues) / 2):
        return None
    if _share_few_words(halved):
        return sides
    if sum(_end_alike(*side) for side in halved) > 0.6 * len(halved):
        logger.warning(
            f"the cues of {path} may hold two languages, and are read whole: "
            "pass --cue-language first or second if they do, and all if they do not"
        )
    return None


def _find_sides(cues: list[Cue], path: Path, reading: Reading) -> list[Sides] | None:
    speakers = find_speakers([cue.lines[0].text for cue in cues])
    scripts = [[_script(line, speakers) for line in cue.lines] for cue in cues]
    _mark_japanese_styles(cues, scripts)
    if pair := _two_kinds(cues, scripts):
        return [_by_script(cues, scripts, index, pair) for index in range(len(cues))]
    if styles := _two_kinds(cues, [[cue.style] for cue in cues]):
        first, second = styles
        sides = [
            ([] if cue.style == second else cue.lines, [] if cue.style == first else cue.lines)
            for cue in cues
        ]
        if reading.cue_language or _share_few_words(sides):
            return sides
    return _in_one_script(cues, path, reading)


def _on_two_lines(cues: list[Cue]) -> list[Cue]:
    """Part the languages where nearly every cue has both in one line."""
    matches = [
        _IN_ONE_LINE.fullmatch(cue.lines[0].text) if len(cue.lines) == 1 else None for cue in cues
    ]
    phrases = sum(len(match["latin"].split()) > 1 for match in matches if match)
    if sum(map(bool, matches)) < NEARLY_ALL * len(cues) or 2 * phrases <= len(cues):
        return cues
    return [
        replace(cue, lines=[cue.lines[0]._replace(text=x) for x in filter(None, match.groups())])
        if match
        else cue
        for cue, match in zip(cues, matches, strict=True)
    ]


def one_language(cues: list[Cue], path: Path, reading: Reading) -> list[Cue]:
    """Keep the language that --cue-language names, or the first, if the cues hold two."""
    if reading.cue_language == "all" or not cues:
        return cues
    cues = _on_two_lines(cues)
    sides = _find_sides(cues, path, reading)
    if sides is None:
        if reading.cue_language:
            logger.warning(f"{path} shows one language, so --cue-language does not apply to it")
        return cues
    if not reading.cue_language and not reading.skipped[LEFT_OUT]:
        logger.warning(
            f"{path} holds two languages, and of such files only the first language is read: "
            "choose with --cue-language first, second or all"
        )
    chosen = [side[reading.cue_language == "second"] for side in sides]
    kept, after_loss = [], False
    for index, (cue, lines) in enumerate(zip(cues, chosen, strict=True)):
        reading.skipped[LEFT_OUT] += len(cue.lines) - len(lines)
        if lines:
            kept.append(replace(cue, lines=lines, after_loss=after_loss))
            after_loss = False
        elif not any(chosen[other] for other in _on_screen(cues, index)):
            after_loss = True
    return kept
