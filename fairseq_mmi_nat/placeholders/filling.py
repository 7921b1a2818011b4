"""Filling a reply's slots from the conversation, and blanking the details that it made up.

That the conversation holds just one day is not enough to fill [DAY]: "We are closed on [DAY]"
does not mean the customer's day. So training notes, by the words around each slot, whether the
conversation's value was the one that was sent.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from fairseq_mmi_nat.common.writing import plain_words
from fairseq_mmi_nat.placeholders.details import (
    NAME,
    NUMBER,
    PLACEHOLDER,
    Detail,
    blanked,
    find_details,
    placeholder,
    replaced,
    with_names,
)
from fairseq_mmi_nat.placeholders.doubts import REACH, is_in_doubt, may_be_replaced

RELIABLE = 0.9  # the share of fillings that must have been right in training
FEWEST_RIGHT = 3
ALWAYS, IF_CUED, NEVER = "always", "if cued", "never"
"""A value is cued if a word beside it stands beside the slot too, as "Dr." or "people" may."""
BROAD = (NUMBER, NAME)  # kinds that do not say what a value is for


def _neighbours(text: str, detail: Detail) -> tuple[list[str], list[str]]:
    before = plain_words(text[max(0, detail.start - REACH) : detail.start])
    return before, plain_words(text[detail.end : detail.end + REACH])


class Conversation:
    """The details that a conversation offers."""

    def __init__(self, turns: Iterable[str]) -> None:
        self.turns = list(turns)

    @cached_property
    def found(self) -> list[tuple[int, Detail]]:
        """Each detail, with the place of its turn."""
        return [(place, x) for place, turn in enumerate(self.turns) for x in with_names(turn)]

    @property
    def values(self) -> set[str]:
        """Those of its details, but for names."""
        return {x.value for turn in self.turns for x in find_details(turn) if not x.is_blank}

    def offer(self, reply: str, slot: Detail) -> tuple[Detail | None, bool]:
        """The one value that could fill a slot, and whether it is cued."""
        before, after = _neighbours(reply, slot)

        def is_cued(place: int, detail: Detail) -> bool:
            left, right = _neighbours(self.turns[place], detail)
            return bool({*left[-1:]} & {*before[-1:]} or {*right[:1]} & {*after[:1]})

        found = [(place, x) for place, x in self.found if x.kind == slot.kind]
        cued = [mention for mention in found if is_cued(*mention)]
        if slot.kind == NAME:  # a conversation has names of many things, and "Dr." tells which
            found = cued or found
        if len({x.value for _, x in found}) != 1:
            return None, False
        place, last = found[-1]
        if last.is_blank or may_be_replaced(last, self.turns, place):
            return None, False
        if any(is_in_doubt(x, self.turns, place) for place, x in found):
            return None, False
        return last, bool(cued)


def _surroundings(reply: str, details: Sequence[Detail]) -> dict[int, tuple[list[str], list[str]]]:
    """By each detail's start, the two words before it and the one after, up to the next detail."""
    ends, starts = [0, *(x.end for x in details)], [*(x.start for x in details), len(reply)]
    words = [plain_words(reply[end:start]) for end, start in zip(ends, starts, strict=True)]
    return {x.start: (words[place][-2:], words[place + 1][:1]) for place, x in enumerate(details)}


def _places(reply: str, details: Sequence[Detail], slots: Sequence[Detail]) -> list[str]:
    """Name each slot by its surroundings, which outlast most edits of a reply."""
    around = _surroundings(reply, details)
    return [
        " ".join([*around[x.start][0], placeholder(x.kind), *around[x.start][1]]) for x in slots
    ]


class Evidence:
    """Counts how often filling a slot would have given what was sent."""

    def __init__(self) -> None:
        # For each place, the counts of (whether the value was cued, whether it was right).
        self._counts: dict[str, Counter[tuple[bool, bool]]] = defaultdict(Counter)

    def add(
        self, reply: str, details: Sequence[Detail], slots: Sequence[Detail], said: Conversation
    ) -> None:
        for slot, place in zip(slots, _places(reply, details, slots), strict=True):
            if not slot.is_blank:
                counts, (offered, is_cued) = self._counts[place], said.offer(reply, slot)
                if offered:
                    counts[is_cued, offered.value == slot.value] += 1

    def verdicts(self) -> dict[str, str]:
        """When to fill a slot, for each of the places that were seen."""

        def verdict(counts: Counter[tuple[bool, bool]]) -> str:
            for name, cues in ((ALWAYS, (True, False)), (IF_CUED, (True,))):
                right, wrong = (sum(counts[cue, x] for cue in cues) for x in (True, False))
                if right >= max(FEWEST_RIGHT, RELIABLE * (right + wrong)):
                    return name
            return NEVER

        return {place: verdict(self._counts[place]) for place in sorted(self._counts)}


def _unseen(slot: Detail, slots: Sequence[Detail], verdicts: Mapping[str, str]) -> str:
    """The verdict for a slot of a list that training never saw, so that a person has put it there.

    It stands for the customer's value, unless it may be a slot of the desk's own, reworded.
    """
    is_mixed = any(verdict == NEVER and slot.text in place for place, verdict in verdicts.items())
    if is_mixed or sum(other.kind == slot.kind for other in slots) > 1:
        return NEVER
    return IF_CUED if slot.kind in BROAD else ALWAYS


def filled(
    reply: str,
    said: Conversation,
    verdicts: Mapping[str, str],
    is_listed: bool,
    banned: Sequence[str] = (),
) -> str:
    """Fill the slots for which the conversation leaves no doubt."""
    if not PLACEHOLDER.search(reply):
        return reply
    details, changes = with_names(reply), []
    slots = [detail for detail in details if detail.is_blank]
    for slot, place in zip(slots, _places(reply, details, slots), strict=True):
        verdict = verdicts.get(place) or (_unseen(slot, slots, verdicts) if is_listed else NEVER)
        offered, is_cued = said.offer(reply, slot)
        if not offered or any(word.casefold() in offered.text.casefold() for word in banned):
            continue
        if verdict == ALWAYS or (verdict == IF_CUED and is_cued):
            changes.append((slot, offered.text))
    return replaced(reply, changes)


def grounded(reply: str, said: str, typed: int = 0) -> str:
    """Blank each number, time, day, address or code that `said` lacks, past `typed` characters."""
    if not (details := find_details(reply)):
        return reply
    known = {detail.value for detail in find_details(said)}
    return blanked(reply, (x for x in details if x.value not in known and x.start >= typed))
