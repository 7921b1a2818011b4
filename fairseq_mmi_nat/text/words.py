"""Words, and edits to the text that holds them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fairseq_mmi_nat.placeholders.patterns import LETTER, compiled

WORD = compiled(rf"[{LETTER}--ʼ]+")
"""A run of letters. Scripts without spaces have no such words, and no case either."""


def caseless(word: str) -> str:
    """What a word's spellings have in common. Through capitals, so that Fußball is FUSSBALL."""
    return word.upper().casefold().replace("i\u0307", "i")


def capitalised(word: str) -> str:
    return word[:1].title() + word[1:]


class Edit(NamedTuple):
    """A new text for a stretch of an old one."""

    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit], rest: Callable[[str], str] = str) -> str:
    """The edits stand from left to right, and do not overlap. `rest` changes all between them."""
    parts, done = [], 0
    for start, end, new in edits:
        parts += [rest(text[done:start]), new]
        done = end
    return "".join([*parts, rest(text[done:])])


def moved(places: Iterable[int], edits: Sequence[Edit]) -> list[int]:
    """Where these offsets lie after the edits. One inside an edit goes to its end."""
    starts, shifts = [edit.start for edit in edits], [0]
    for start, end, new in edits:
        shifts.append(shifts[-1] + len(new) - (end - start))
    counts = ((place, bisect_left(starts, place)) for place in places)
    return [max(place, edits[n - 1].end if n else 0) + shifts[n] for place, n in counts]
