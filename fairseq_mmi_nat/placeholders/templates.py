"""Templates: replies that differ only in their details are one reply with slots."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fairseq_mmi_nat.common.writing import reply_key
from fairseq_mmi_nat.placeholders.details import (
    CODE,
    NAME,
    NUMBER,
    PLACEHOLDER,
    RECENT_TEXTS,
    Detail,
    replaced,
    with_names,
)

USUAL_SHARE = 0.9
"""A value that a reply has this often is part of its wording, as a firm's own name is."""
_MARK = "\u02ad"  # a letter that no language has, since a key would lose brackets


@lru_cache(RECENT_TEXTS)
def skeleton(text: str, details: tuple[Detail, ...]) -> str:
    """What the replies of one template have in common. A long number looks like a code."""
    kinds = (NUMBER if detail.kind == CODE else detail.kind for detail in details)
    marks = (f"{_MARK}{kind}{_MARK}" for kind in kinds)
    return reply_key(replaced(text, zip(details, marks, strict=True)))


@lru_cache(2**14)
def _parsed(text: str) -> tuple[str, str, Sequence[Detail]]:
    details = with_names(text)
    return reply_key(text), skeleton(text, details), details


def says(reply: str, reference: str) -> bool:
    """Whether a reply is the reference, in any spelling, once its placeholders are filled.

    A detail that the reply does give must be right.
    """
    (key, shape, ours), (true_key, true_shape, theirs) = _parsed(reply), _parsed(reference)
    if key == true_key:
        return bool(key)
    return shape == true_shape and all(
        a.is_blank or a.value == b.value for a, b in zip(ours, theirs, strict=False)
    )


def finder_in(listed: Iterable[str]) -> Callable[[str], str | None]:
    """Return a function that gives the listed reply which says a text, if there is one."""
    by_key: dict[str, str] = {}
    by_skeleton: dict[str, list[str]] = {}
    for reply in listed:
        key, shape, _ = _parsed(reply)
        by_key.setdefault(key, reply)
        if PLACEHOLDER.search(reply):
            by_skeleton.setdefault(shape, []).append(reply)

    def find(text: str) -> str | None:
        if (reply := by_key.get(reply_key(text))) or not by_skeleton:
            return reply
        return next((x for x in by_skeleton.get(_parsed(text)[1], ()) if says(x, text)), None)

    return find


class _Use(NamedTuple):
    """What stood at one place of a skeleton."""

    kind: str
    value: str
    is_copy: bool  # the conversation had brought it up


class _Place(NamedTuple):
    """One place of a template."""

    kind: str
    usual: str | None  # the value that is part of the wording, if there is one

    @classmethod
    def of(cls, uses: Counter[_Use]) -> "_Place":
        kinds, values = Counter[str](), Counter[str]()
        for use, count in uses.items():
            kinds[use.kind] += count
            values[use.value] += count
        ((kind, _),), ((value, count),) = kinds.most_common(1), values.most_common(1)
        # Three bookings may all be for Friday, but then the customers asked for it.
        copies = sum(n for use, n in uses.items() if use.value == value and use.is_copy)
        is_usual = count >= USUAL_SHARE * uses.total() and copies < USUAL_SHARE * count
        return cls(kind, value if is_usual else None)


@dataclass(frozen=True)
class Templates:
    """Those of the replies that recur, by their skeletons."""

    places: dict[str, list[_Place]] = field(default_factory=dict)

    def recurs(self, reply: str, details: tuple[Detail, ...]) -> bool:
        return skeleton(reply, details) in self.places

    def slots(self, reply: str, details: tuple[Detail, ...]) -> list[Detail]:
        """Those of a reply's details that its template leaves open, in the template's kinds."""
        places = self.places.get(skeleton(reply, details), ()) if details else ()
        both = zip(details, places, strict=False)
        return [x._replace(kind=place.kind) for x, place in both if x.value != place.usual]


class TemplateFinder:
    """Learns from a corpus's replies which of their details are slots."""

    def __init__(self) -> None:
        self._once: dict[int, list[_Use]] = {}  # most replies never recur, so these are kept small
        self._uses: dict[str, list[Counter[_Use]]] = {}

    def add(self, reply: str, details: tuple[Detail, ...], known: Set[str]) -> None:
        """`details` are the reply's, and `known` the values in the conversation that it answers."""
        key = skeleton(reply, details)
        uses = [_Use(x.kind, x.value, x.kind != NAME and x.value in known) for x in details]
        if key not in self._uses and hash(key) in self._once:
            self._uses[key] = [Counter([use]) for use in self._once.pop(hash(key))]
        if key not in self._uses:
            self._once[hash(key)] = uses
        for counts, use in zip(self._uses.get(key, ()), uses, strict=False):
            counts[use] += 1

    def templates(self) -> Templates:
        return Templates({key: list(map(_Place.of, x)) for key, x in self._uses.items()})
