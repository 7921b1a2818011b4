"""Signs that a conversation's only day or hour is not the one that is meant.

They are lists of words, mostly English, and lean towards doubt: that only leaves a blank.
"""

from collections.abc import Sequence

import regex

from fairseq_mmi_nat.placeholders.details import (
    CODE,
    DATE,
    DAY,
    NUMBER,
    TIME,
    Detail,
    find_details,
)
from fairseq_mmi_nat.placeholders.patterns import SECRET_CUE

REACH = 40  # characters on either side of a detail, in which its neighbouring words are sought

_NOT = (
    r"(?:\b(?:not|never|cannot|cant|dont|doesnt|wont|busy|cancel\w*|nicht|kein\w*|pas)|n['’]t)\b"
    r"|[不没]"
)
_EXCEPT = (
    r"\b(?:no|except|any\w*(?: \w+)? but|than|instead|unless|after|before|last|was there"
    r"|außer|sauf|menos)\b"
)
_CLAUSE = r"[^.!?,;。，]*"
_DENIAL_BEFORE = regex.compile(rf"(?i)(?<word>{_NOT}|{_EXCEPT}){_CLAUSE}$")
_DENIAL_AFTER = regex.compile(rf"(?i){_CLAUSE}(?<word>{_NOT})")
_REFUSAL = regex.compile(rf"(?i){_NOT}")
_CHANGE = regex.compile(r"(?i)\b(?:(?:an)?other|different|instead|rather|change|actually)\b")
_OTHER_DAYS = regex.compile(
    r"(?i)\b(?:today|tonight|tomorrow|weekend|(?:next|other) day|day (?:after|before)"
    r"|mon|tues?|weds?|thu(?:rs?)?|fri|sat|sun|heute|(?<!guten )(?:über)?morgen)\b"
)
_OTHER_HOURS = regex.compile(r"(?i)\b(?:noon|midnight|earlier|later|half past|quarter)\b")
_COUNTS_THINGS = regex.compile(r"(?i) ?(?!(?:is|or|then|please|would|works|instead)\b)\p{L}")
_AFTER_AT = regex.compile(r"(?i)\b(?:at|um) $")


def is_secret(detail: Detail, turn: str) -> bool:
    """A PIN or a password is never said back."""
    start = max(0, detail.start - REACH)
    return detail.kind == CODE and SECRET_CUE.search(turn, start, detail.start) is not None


def denial_of(detail: Detail, turn: str) -> str | None:
    """The word that denies it, as in "any day but Friday" and "Friday doesn't suit me"."""
    denied = _DENIAL_BEFORE.search(turn, max(0, detail.start - REACH), detail.start)
    denied = denied or _DENIAL_AFTER.match(turn, detail.end, detail.end + REACH)
    return denied["word"].split()[-1].casefold() if denied else None


def may_be_replaced(detail: Detail, turns: Sequence[str], place: int) -> bool:
    """Whether something may stand for another day or hour than this last mention of one."""
    if detail.kind not in (DAY, DATE, TIME):
        return False
    if any(map((_OTHER_HOURS if detail.kind == TIME else _OTHER_DAYS).search, turns[place:])):
        return True
    later = turns[place + 1 :]
    if any(map(_CHANGE.search, [turns[place][detail.end :], *later])):
        return True
    if any(map(_REFUSAL.search, later)):
        return True
    if detail.kind == TIME:
        rest = [turns[place][detail.end :], *later]
        return any(_may_be_an_hour(text, x) for text in rest for x in find_details(text))
    return any(x.kind in (DAY, DATE) for text in later for x in find_details(text))


def _may_be_an_hour(text: str, detail: Detail) -> bool:
    """As 8 may in "make it 8", but not in "8 people" or "for 8"."""
    if detail.kind != NUMBER or not detail.value.isdecimal() or len(detail.value) > 2:
        return False
    if _AFTER_AT.search(text, max(0, detail.start - REACH), detail.start):
        return True
    return not (_COUNTS_THINGS.match(text, detail.end) or text.endswith("for ", 0, detail.start))
