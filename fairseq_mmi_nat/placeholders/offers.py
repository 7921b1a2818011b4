"""The value that a conversation offers for a slot, and the cues under which it stands."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import regex

from fairseq_mmi_nat.common.writing import UNSPACED
from fairseq_mmi_nat.placeholders.details import (
    CODE,
    NAME,
    NUMBER,
    Detail,
    find_details,
    with_names,
)
from fairseq_mmi_nat.placeholders.doubts import REACH, denial_of, is_secret, may_be_replaced
from fairseq_mmi_nat.placeholders.patterns import ALNUM

BROAD = (NUMBER, NAME, CODE)
"""Kinds that do not say what a value is for. Only the words beside it do."""
ANYWHERE = "*"
"""The cue of a value of any other kind, such as a day, that the customer gave."""
ALIKE = "="
"""The cue of a value that has a neighbour of the slot's, such as "Dr." or "people"."""

_WORD = regex.compile(rf"{ALNUM}+|{UNSPACED}|\p{{Sc}}", regex.V1)
_LINKING = {"is", "s", "number", "no", "id", "ist", "是"}  # as in "my order number is"
_CURRENCY = regex.compile(r"\p{Sc}")


class Neighbours(NamedTuple):
    """The words on either side of a detail, or nothing at an end of the text."""

    left: str
    right: str

    @classmethod
    def of(cls, text: str, detail: Detail) -> "Neighbours":
        before = _WORD.findall(text[max(0, detail.start - REACH) : detail.start].casefold())
        after = _WORD.findall(text[detail.end : detail.end + REACH].casefold())
        return cls(next((x for x in before[::-1] if x not in _LINKING), ""), "".join(after[:1]))

    @property
    def currency(self) -> list[str]:
        return _CURRENCY.findall(self.left + self.right)

    def is_like(self, other: "Neighbours") -> bool:
        return any(ours == theirs != "" for ours, theirs in zip(self, other, strict=True))


class Offer(NamedTuple):
    detail: Detail
    cues: frozenset[str]  # besides the two above, the word before it


class _Mention(NamedTuple):
    place: int  # of its turn
    detail: Detail
    neighbours: Neighbours


class Conversation:
    """Its turns, oldest first. The last is the customer's, and the sides take turns."""

    def __init__(self, turns: Iterable[str]) -> None:
        self.turns = list(turns)

    @cached_property
    def _details(self) -> list[tuple[int, Detail]]:
        return [(place, x) for place, turn in enumerate(self.turns) for x in with_names(turn)]

    @property
    def values(self) -> set[str]:
        """Those of its details, but for names."""
        return {x.value for turn in self.turns for x in find_details(turn) if not x.is_blank}

    def offer(self, reply: str, slot: Detail) -> Offer | None:
        """The one value that could fill a slot of the reply."""
        wanted = Neighbours.of(reply, slot)
        found = self._mentions(slot.kind)
        if slot.kind == CODE:  # a short one looks like a number
            found = found or self._mentions(NUMBER)
        if slot.kind == NAME:  # a conversation has names of many things, and "Dr." tells which
            found = [x for x in found if x.neighbours.is_like(wanted)] or found
        if len({x.detail.value for x in found}) != 1 or self._is_unfit(found, wanted):
            return None
        return Offer(found[-1].detail, frozenset(self._cues(found, wanted)))

    def _mentions(self, kind: str) -> list[_Mention]:
        details = ((place, detail) for place, detail in self._details if detail.kind == kind)
        return [_Mention(place, x, Neighbours.of(self.turns[place], x)) for place, x in details]

    def _is_unfit(self, found: list[_Mention], wanted: Neighbours) -> bool:
        place, last, neighbours = found[-1]
        if last.is_blank or may_be_replaced(last, self.turns, place):
            return True
        if last.kind == NUMBER:  # "2 adults and 2 children" are two numbers
            is_repeated = len({x.place for x in found}) < len(found)
            return is_repeated or neighbours.currency != wanted.currency
        return any(is_secret(x.detail, self.turns[x.place]) for x in found)

    def _cues(self, found: list[_Mention], wanted: Neighbours) -> set[str]:
        """A value that is denied, or that only the desk gave, has a cue that says just that."""
        if denials := [word for x in found if (word := denial_of(x.detail, self.turns[x.place]))]:
            return {f"-{denials[-1]}"}
        if not (own := [x for x in found if (len(self.turns) - x.place) % 2]):
            return {f">{found[-1].neighbours.left}"}
        cues = {x.neighbours.left for x in own}
        cues |= {ALIKE for x in own if x.neighbours.is_like(wanted)}
        return cues if own[0].detail.kind in BROAD else cues | {ANYWHERE}
