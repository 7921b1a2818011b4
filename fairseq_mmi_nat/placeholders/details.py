"""Finding the details in a text, and putting placeholders such as [EMAIL] in their places."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

from fairseq_mmi_nat.placeholders import patterns

EMAIL, LINK, PHONE, CARD, CODE = PRIVATE = ("EMAIL", "LINK", "PHONE", "CARD", "CODE")
"""The kinds of detail that a model never sees."""
NUMBER, TIME, DATE, DAY, NAME = "NUMBER", "TIME", "DATE", "DAY", "NAME"
KINDS = (*PRIVATE, NUMBER, TIME, DATE, DAY, NAME)
PLACEHOLDER = regex.compile(patterns.PLACEHOLDER)

CUE_REACH = 30  # characters before a detail, in which a word such as "PIN" is looked for
RECENT_TEXTS = 256  # whose details are kept: a turn comes again as history


class Detail(NamedTuple):
    """A stretch of a text that may differ from one conversation to the next."""

    kind: str
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_blank(self) -> bool:
        """Whether the text is a placeholder already."""
        return self.text.startswith("[")

    @property
    def value(self) -> str:
        """What its spellings have in common: 7 pm is 19:00, and four is 4."""
        text = unicodedata.normalize("NFKC", self.text).casefold()
        if self.kind == TIME and (clock := patterns.CLOCK.fullmatch(text)):
            hour = int(clock["hour"])
            hour = hour % 12 + 12 * (clock["half"] == "p") if clock["half"] else hour
            return f"{hour}:{clock['minute'] or '00'}"
        if self.kind == DATE and (words := regex.findall(r"\b(?!of)[a-z]{3}", text)):
            return " ".join([*words, *regex.findall(r"\d+", text)])
        if self.kind in (PHONE, CARD, CODE) and not self.is_blank:
            return "".join(filter(str.isalnum, text))
        return patterns.NUMBER_WORDS.get(text, text)


def placeholder(kind: str) -> str:
    return f"[{kind}]"


@lru_cache(RECENT_TEXTS)
def find_details(text: str) -> tuple[Detail, ...]:
    """All but names, from left to right. A placeholder counts as a detail of its kind."""
    matches = patterns.DETAIL.finditer(text) if patterns.may_hold_details(text) else ()
    return tuple(filter(None, map(_detail, matches)))


def _detail(match: regex.Match[str]) -> Detail | None:
    kind, text = str(match.lastgroup), match[0]
    if kind == "blank":
        kind = text[1:-1]
    elif kind == "digits":
        kind = _kind_of_digits(text)
    elif kind == "token":
        return _token(match)
    return Detail(kind, match.start(), text)


def _kind_of_digits(text: str) -> str:
    """Of a long number. Its kind decides only which slots it may fill."""
    digits = [int(digit) for digit in text if digit.isdecimal()]
    # Luhn's check, which every payment card passes.
    total = sum(sum(divmod(digit << place % 2, 10)) for place, digit in enumerate(digits[::-1]))
    if 13 <= len(digits) <= 19 and total % 10 == 0 and text[0] != "+":
        return CARD
    is_dialled = text[0] in "+(0" or not (text.isdecimal() or text.count(".") == 3)
    return PHONE if is_dialled and 7 <= len(digits) <= 15 else CODE


def _token(match: regex.Match[str]) -> Detail | None:
    """A word with a digit in it is a code, a number, or just a word, as mp3 is."""
    text, start, line = match[0], match.start(), match.string
    if len(text) > 2 and patterns.CODE_CUE.search(line, max(0, start - CUE_REACH), start):
        return Detail(CODE, start, text)
    if amount := patterns.AMOUNT.match(line, start):
        return Detail(NUMBER, start, amount[0])
    if text.isdecimal():
        return Detail(_kind_of_digits(text), start, text)
    if patterns.LABEL.fullmatch(text):
        return Detail(NUMBER, start, text)
    return None if patterns.NUMBERED_WORD.fullmatch(text) else Detail(CODE, start, text)


@lru_cache(RECENT_TEXTS)
def with_names(text: str, more: tuple[tuple[int, int], ...] = ()) -> tuple[Detail, ...]:
    """`find_details`, and the names: capitalised words within a sentence, and the spans `more`."""
    others = find_details(text)
    # A filler that is no letter keeps the places, and hides what is a detail already.
    masked = replaced(text, ((detail, "\0" * len(detail.text)) for detail in others))
    spans = sorted([*_capitalised(masked), *(x for x in more if "\0" not in masked[x[0] : x[1]])])
    names: list[Detail] = []
    for start, end in spans:
        if names and text[names[-1].end : start] in ("", " ", "-"):
            last = names.pop()
            start, end = last.start, max(last.end, end)
        names.append(Detail(NAME, start, text[start:end]))
    return tuple(sorted([*others, *names], key=lambda detail: detail.start))


def _capitalised(text: str) -> Iterator[tuple[int, int]]:
    if not text.isupper():
        # German gives every noun a capital, so there a name needs a title or a greeting before it.
        pattern = patterns.ADDRESSED if patterns.GERMAN.search(text) else patterns.CAPITALISED
        yield from (match.span() for match in pattern.finditer(text))


def replaced(text: str, changes: Iterable[tuple[Detail, str]]) -> str:
    """Put each new text in its detail's place. The details stand from left to right."""
    parts, done = [], 0
    for detail, new in changes:
        parts += [text[done : detail.start], new]
        done = detail.end
    return "".join([*parts, text[done:]])


def blanked(text: str, details: Iterable[Detail]) -> str:
    return replaced(text, ((detail, placeholder(detail.kind)) for detail in details))


def redacted(text: str) -> str:
    """The text with a placeholder for each address, link, phone number, card number and code."""
    return blanked(text, (detail for detail in find_details(text) if detail.kind in PRIVATE))
