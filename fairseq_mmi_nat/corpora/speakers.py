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
"""The share of a file's lines or cues from which a pattern counts as the file's convention."""
FEW_LABELS = 5
"""Among so few labels no name need recur, if nearly every speech has one."""
RECURRING_IF_DENSE, RECURRING_IF_SPARSE = 0.25, 0.5
"""The share of labels whose name recurs. It is low in a glossary, and in prose with colons."""
LEAST_LABELLED, LEAST_LABELLED_IN_BRACKETS = 0.02, 0.2
"""The share of places with a label. Brackets hold sounds too, so it takes more of them."""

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
"""Words that often stand before a colon or in brackets, and name no speaker."""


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
    """Fold a speaker's name, so that its spellings compare equal."""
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
    """The names that occur more than once."""
    share: float
    """The labelled share of the places where a speech could begin."""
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


def _likely_labels(labels: list[Label], everywhere: bool) -> list[Label]:
    """Keep the labels that look like names, or that recur as nicknames do."""
    counts = Counter(label.name for label in labels)

    def is_likely(label: Label) -> bool:
        if label.is_certain or is_proper_name(label.name):
            return True
        if label.style is Style.BRACKETS or _NO_NAME.fullmatch(label.name) or len(counts) == 1:
            return False
        return counts[label.name] > 1 and (everywhere or " " not in label.name)

    return list(filter(is_likely, labels))


def _name_speakers(likely: list[Label], share: float, everywhere: bool, opens_file: bool) -> bool:
    """Whether the likely labels, which stand at `share` of the places, really name speakers."""
    style = likely[0].style
    counts = Counter(label.name for label in likely)
    recurring = [count for count in counts.values() if count > 1]
    recurring_share = sum(recurring) / len(likely)
    if style is Style.IRC:  # A single <word> is markup.
        return len(counts) > 1
    if sum(label.is_certain for label in likely) > len(likely) / 2:
        return True
    if share >= NEARLY_ALL or (everywhere and recurring):
        return len(likely) <= FEW_LABELS or recurring_share >= RECURRING_IF_DENSE
    is_exchange = len(recurring) > 1 or (len(counts) > 1 and (opens_file or style is Style.HEADING))
    least = LEAST_LABELLED_IN_BRACKETS if style is Style.BRACKETS else LEAST_LABELLED
    return is_exchange and share >= least and recurring_share >= RECURRING_IF_SPARSE


def _speakers_in_style(style: Style, lines: Sequence[Label | None]) -> Speakers | None:
    """Return the speakers that labels of one style name. `lines` has each line's label, if any."""
    labels = [label for label in lines if label and label.style is style]
    # A label alone on its line and the speech below it are one place.
    places = max(len(labels), len(lines) - sum(not label.speech for label in labels))
    everywhere = len(labels) >= NEARLY_ALL * places
    likely = _likely_labels(labels, everywhere)
    if len(likely) < 2:
        return None
    if not _name_speakers(likely, len(likely) / places, everywhere, lines[0] is likely[0]):
        return None
    counts = Counter(label.name for label in likely)
    recurring = frozenset(name for name, count in counts.items() if count > 1)
    timed = sum(label.timed for label in likely) >= NEARLY_ALL * len(likely)
    dated = sum(label.dated for label in likely) > len(likely) / 2
    share = len(labels if everywhere else likely) / places
    return Speakers(style, recurring, share, timed or dated, dated)


def find_speakers(lines: Sequence[str]) -> Speakers | None:
    """Return how a file labels its speakers, if it does, from the lines that may start a speech."""
    labels = [parse_label(line) for line in lines]
    candidates = filter(None, (_speakers_in_style(style, labels) for style in Style))
    return max(candidates, key=lambda speakers: speakers.share, default=None)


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
