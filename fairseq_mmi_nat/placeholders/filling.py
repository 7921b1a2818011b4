"""Filling a reply's slots from the conversation, and blanking the details that it made up.

That the conversation holds just one day is not enough to fill [DAY]: "We are closed on [DAY]"
does not mean the customer's day. So training notes, for the place of each slot, under which cues
the conversation's value was the one that was sent.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from fairseq_mmi_nat.common.writing import plain_words
from fairseq_mmi_nat.placeholders.details import (
    PLACEHOLDER,
    Detail,
    blanked,
    find_details,
    placeholder,
    replaced,
    with_names,
)
from fairseq_mmi_nat.placeholders.offers import ALIKE, ANYWHERE, Conversation

RELIABLE = 0.9  # the share of fillings that must have been right in training
FEWEST_RIGHT = 3

Fills = Mapping[str, Sequence[str]]
"""For the place of each slot that training saw, the cues under which it is filled."""


def _places(reply: str, details: Sequence[Detail], slots: Sequence[Detail]) -> list[str]:
    """Name each slot by the two words before it and the one after, up to the next detail."""
    ends, starts = [0, *(x.end for x in details)], [*(x.start for x in details), len(reply)]
    words = [plain_words(reply[end:start]) for end, start in zip(ends, starts, strict=True)]
    places = (starts.index(slot.start) for slot in slots)
    return [
        " ".join([*words[place][-2:], placeholder(slot.kind), *words[place + 1][:1]])
        for place, slot in zip(places, slots, strict=True)
    ]


class Evidence:
    """Counts how often filling a slot would have given what was sent."""

    def __init__(self) -> None:
        # For each place, the counts of (a cue, whether the value was right).
        self._counts: dict[str, Counter[tuple[str, bool]]] = defaultdict(Counter)

    def add(
        self, reply: str, details: Sequence[Detail], slots: Sequence[Detail], said: Conversation
    ) -> None:
        for slot, place in zip(slots, _places(reply, details, slots), strict=True):
            if not slot.is_blank:
                counts, offer = self._counts[place], said.offer(reply, slot)
                if offer:
                    counts.update((cue, offer.detail.value == slot.value) for cue in offer.cues)

    def fills(self, is_private: Callable[[str], object]) -> dict[str, list[str]]:
        """A cue is a word of a conversation, so one that `is_private` is not kept."""

        def is_reliable(cue: str, counts: Counter[tuple[str, bool]]) -> bool:
            right, wrong = counts[cue, True], counts[cue, False]
            return right >= max(FEWEST_RIGHT, RELIABLE * (right + wrong)) and not is_private(cue)

        return {
            place: sorted({cue for cue, _ in counts if is_reliable(cue, counts)})
            for place, counts in sorted(self._counts.items())
        }


def _unseen(place: str, slot: Detail, fills: Fills) -> set[str]:
    """The cues for a slot that a person wrote, or reworded: those of the places most like it."""
    words = set(place.split())
    shared = {known: len(words & set(known.split())) for known in fills if slot.text in known}
    most = max(shared.values(), default=0)
    if most < 2:  # nothing but its kind, so it stands for the customer's value
        return {ANYWHERE, ALIKE}
    return set.intersection(*(set(fills[known]) for known in shared if shared[known] == most))


def filled(
    reply: str, said: Conversation, fills: Fills, is_listed: bool, banned: Sequence[str] = ()
) -> str:
    """Fill the slots for which the conversation leaves no doubt."""
    if not PLACEHOLDER.search(reply):
        return reply
    details, changes = with_names(reply), []
    slots = [detail for detail in details if detail.is_blank]
    for slot, place in zip(slots, _places(reply, details, slots), strict=True):
        offer = said.offer(reply, slot)
        if not offer or any(word.casefold() in offer.detail.text.casefold() for word in banned):
            continue
        is_new = is_listed and place not in fills
        if offer.cues.intersection(_unseen(place, slot, fills) if is_new else fills.get(place, ())):
            changes.append((slot, offer.detail.text))
    uses = Counter(value for _, value in changes)  # "from [TIME] to [TIME]" are two hours
    return replaced(reply, ((slot, value) for slot, value in changes if uses[value] == 1))


def grounded(reply: str, said: str, typed: int = 0) -> str:
    """Blank each number, time, day, address or code that `said` lacks, past `typed` characters."""
    if not (details := find_details(reply)):
        return reply
    known = {detail.value for detail in find_details(said)}
    return blanked(reply, (x for x in details if x.value not in known and x.start >= typed))
