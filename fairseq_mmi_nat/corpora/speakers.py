"""Speakers' labels in subtitles and transcripts, and whether a file has any."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

import regex

from fairseq_mmi_nat.common.writing import UNSPACED

NEARLY_ALL = 0.8
SMALL_TALK = regex.compile(
    r"(?i)(?:hi|hello|hey|thanks?|yes|no|ok|okay|good|bye|how|what|hallo|hola|bonjour)(?: .*)?"
    r"|你好|您好|こんにちは|привет"
)
"""Turns that are as short as a name, and open conversations."""


class Style(Enum):
    COLON = auto()
    """Ann: Hello"""
    BRACKETS = auto()
    """[Ann] Hello"""
    IRC = auto()
    """<ann> Hello"""
    HEADING = auto()
    """Ann Oak  0:12, above the speech"""


_TIME = r"\d{1,3}:\d\d?(?:[:.,]\d{1,3}){0,2}(?:\s?(?i:[ap]\.?\s?m\b\.?))?"
_DATE = r"(?P<date>\d{1,4}[-./]\s?\d\d?[-./]\s?\d{1,4}\.?)"
_SECONDS = r"\d{1,5}\.\d{1,3}s?"
_UNTIL = r"\s?(?:-{1,2}>?|–)\s?"
_MOMENT = (
    rf"(?:{_DATE},?\s?(?:\p{{L}}{{1,4}}\s?)?(?:{_TIME}|\d\d?\.\d\d(?:\.\d\d)?)"
    rf"|{_TIME}(?:{_UNTIL}{_TIME}|,\s{_DATE})?|{_SECONDS}{_UNTIL}{_SECONDS})"
)
_BRACKETED_MOMENT = rf"[\[(]{_MOMENT}[\])]"
_STAMP = regex.compile(rf"(?:{_BRACKETED_MOMENT}|{_MOMENT}(?!\S))(?:\s?[-–|]\s|:)?\s*")
_STAMP_AFTER_LABEL = regex.compile(rf"^{_BRACKETED_MOMENT}\s*")

_IN_NAME = r'[^:：()（）\[\]【】<>"“”「*?!？！。，]'
_NAME = rf"(?P<name>(?!\s){_IN_NAME}{{1,48}}?)"
_BRACKETED_NAME = rf"[\[(（【]{_NAME}[\])）】]"
_REMARKS = r"(?:\s?[\[(（][^()（）\[\]]{1,40}[\])）]){0,2}"
_LABELS = {
    Style.IRC: regex.compile(r"<[ @+%~&]?(?P<name>[^\s<>/]{1,32})>(?:\s++|$)(?!.*</)"),
    Style.HEADING: regex.compile(
        rf"(?:{_BRACKETED_NAME}|{_NAME}){_REMARKS}(?:\s[-–|])?"
        rf"(?:\s{{1,8}}{_MOMENT}|\s{{0,8}}{_BRACKETED_MOMENT})$"
    ),
    Style.COLON: regex.compile(
        rf"(?:\*\*)?(?:{_BRACKETED_NAME}|{_NAME})(?:\*\*)?{_REMARKS}(?:\s{{1,8}}{_TIME})?"
        r"\s?(?:：|:(?![\d/:)(])|(?<=\p{L}):(?=\d))(?:\*\*)?\s*"
    ),
    Style.BRACKETS: regex.compile(rf"{_BRACKETED_NAME}\s*"),
}
_ZOOM_CHAT = regex.compile(r"^From\s{1,2}(.{1,48}?)(?:\s{1,2}[Tt]o\s.{1,60}?)?\s?:")

_WORD = r"(?:(?![^\s]*" + UNSPACED + r")[\p{Lu}\p{Lo}]\S*|" + UNSPACED + r"[\w・·]{0,7})"
_FURTHER_WORD = rf"(?:{_WORD}|#?\d+|[-&|/]|d[aeiou]|de[lnr]|dos|v[ao]n|l[ae]|[ae]l|bin|ibn|y)"
_PROPER_NAME = regex.compile(rf"{_WORD}(?:\s{_FURTHER_WORD}){{0,4}}")
_NUMBERED = regex.compile(
    r"(?:speaker|spk|sprecher|说话人|发言人|話者)[ _-]?(?:\d+|[a-z])", regex.I
)
_NO_NAME = regex.compile(
    r"(?:note|nb|p\.?s|warning|caution|tip|hint|example|step|rule|chapter|part|update|edit|reminder"
    r"|remember|listen|look|first|second|title|date|time|subject|topic|location|duration|summary"
    r"|attendees|participants|speakers|music|applause|silence|inaudible|crosstalk"
    r"|(?:laugh|sigh|gasp|groan|grunt|cough|chuckl|scream|whisper|sob|scoff|sniff)(?:e?s|b?ing|ter)?"
    r"|.+ (?:said|says|asked|thought)"
    r"|注意?|笑い?|笑声|拍手|掌声|音[乐樂楽]|ため息|[叹嘆][气氣]|哭|\w+[说說问問是はがを])[.\s\d]*",
    regex.I,
)
"""What often stands where a label would."""


class Stamped(NamedTuple):
    text: str
    """What follows the time at the start of a line, or the whole line."""
    timed: bool = False
    dated: bool = False


class Label(NamedTuple):
    style: Style
    name: str
    speech: str
    timed: bool = False
    dated: bool = False

    @property
    def is_certain(self) -> bool:
        return self.dated or self.style is Style.IRC or bool(_NUMBERED.fullmatch(self.name))


def split_stamp(line: str) -> Stamped:
    stamp = _STAMP.match(line)
    return Stamped(line[stamp.end() :], True, bool(stamp["date"])) if stamp else Stamped(line)


def is_proper_name(text: str) -> bool:
    return len(text) <= 48 and bool(_PROPER_NAME.fullmatch(text)) and not _NO_NAME.fullmatch(text)


def identity(name: str) -> str:
    """What two spellings of one speaker's name have in common."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def parse_label(line: str) -> Label | None:
    """Find what has the form of a label. Only the whole file shows whether it is one."""
    text, timed, dated = split_stamp(line)
    if timed:
        text = _ZOOM_CHAT.sub(r"\1:", text)
    for style, pattern in _LABELS.items():
        label = pattern.match(text)
        if label and (dated or any(map(str.isalpha, label["name"]))):
            speech = _STAMP_AFTER_LABEL.sub("", text[label.end() :])
            return Label(style, label["name"].strip(), speech, timed, dated)
    if timed and not dated and is_proper_name(text) and text[-1].isalnum():
        return Label(Style.HEADING, text, "", timed)
    return None


@dataclass(frozen=True)
class Speakers:
    """How a file labels its speakers."""

    style: Style
    names: frozenset[str]
    """Those that recur."""
    share: float
    """Of the places where a speech could begin, those with a label."""
    timed: bool
    dated: bool

    def knows(self, label: Label) -> bool:
        return label.is_certain or label.name in self.names

    def accepts(self, label: Label) -> bool:
        if label.style is not self.style or (self.dated and not label.dated):
            return False
        if self.timed and self.style is Style.COLON and not label.timed:
            return False
        if self.knows(label) or is_proper_name(label.name):
            return True
        # Where all else has a label, a guest may be "ann oak". "One thing" starts a sentence.
        first, *others = label.name.split()
        is_phrase = len(others) > 1 or (first.istitle() and "".join(others).islower())
        expected = self.share >= NEARLY_ALL and self.style is not Style.BRACKETS
        return expected and (label.timed or not (is_phrase or _NO_NAME.fullmatch(label.name)))


def _speakers_in_style(style: Style, lines: Sequence[Label | None]) -> Speakers | None:
    labels = [label for label in lines if label and label.style is style]
    # A label alone on its line and the speech below it are one place.
    places = max(len(labels), len(lines) - sum(not label.speech for label in labels))
    counts = Counter(label.name for label in labels)
    everywhere = len(labels) >= NEARLY_ALL * places

    def is_likely(label: Label) -> bool:
        if label.is_certain or is_proper_name(label.name):
            return True
        if style is Style.BRACKETS or _NO_NAME.fullmatch(label.name) or len(counts) == 1:
            return False
        return counts[label.name] > 1 and (everywhere or " " not in label.name)

    likely = list(filter(is_likely, labels))
    names = Counter(label.name for label in likely)
    if len(likely) < 2 or (style is Style.IRC and len(names) < 2):
        return None
    share = len(likely) / places
    recurring = {name: count for name, count in names.items() if count > 1}
    recurrences = sum(recurring.values())
    if 2 * sum(label.is_certain for label in likely) > len(likely):
        convincing = True
    elif share >= NEARLY_ALL or (everywhere and recurring):
        convincing = len(likely) <= 5 or 4 * recurrences >= len(likely)
    else:
        from_the_start = lines[0] is likely[0] or style is Style.HEADING
        exchange = len(recurring) > 1 or (len(names) > 1 and from_the_start)
        # Brackets hold sounds too, so it takes more of them.
        least = 0.2 if style is Style.BRACKETS else 0.02
        convincing = exchange and share >= least and 2 * recurrences >= len(likely)
    if not convincing:
        return None
    timed = sum(label.timed for label in likely) >= NEARLY_ALL * len(likely)
    dated = 2 * sum(label.dated for label in likely) > len(likely)
    share = len(labels) / places if everywhere else share
    return Speakers(style, frozenset(recurring), share, timed or dated, dated)


def find_speakers(lines: Sequence[str]) -> Speakers | None:
    """Judge from the lines at which a speech could begin: names recur, and "Note:" is no name."""
    labels = [parse_label(line) for line in lines]
    found = filter(None, (_speakers_in_style(style, labels) for style in Style))
    return max(found, key=lambda speakers: speakers.share, default=None)


def labels_each_change(names: Sequence[str], dashes: int) -> bool:
    """Whether speech without a name ("") belongs to the speaker named last.

    A film names only those who are out of sight: it starts without a name, marks other changes
    with dashes, and often gives the same name twice running.
    """
    given = list(filter(None, names))
    if len(set(given)) < 2 or 10 * dashes > len(given):
        return False
    repeats = sum(before == name for before, name in pairwise(given))
    established = len(set(given)) < len(given) or 2 * len(given) >= len(names)
    return established and names.index(given[0]) <= len(names) / 20 and repeats <= len(given) / 5
