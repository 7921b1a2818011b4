"""Reading every kind of space, apostrophe, quote and hyphen as the kind that training had."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from fairseq_mmi_nat.placeholders.patterns import ALNUM, compiled
from fairseq_mmi_nat.text.words import Edit

INVISIBLE = r"[\p{Cc}\u00ad\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069\ufeff--\s]"
_APOSTROPHE = "'’‘‛ʼ´`′＇"
_SINGLE = f"{_APOSTROPHE}‚‹›"
_DOUBLE = '"„“”‟«»″＂'
_DASH = r"\-\u2010-\u2015\u2212"
_AT_START = r"(?<![^\s(\[])"
SIGN = compiled(
    rf"(?=[^\w .,]|ʼ|\.\.| [\s»])(?:"
    rf"(?P<apostrophe>(?<={ALNUM})[{_APOSTROPHE}](?={ALNUM}))"
    rf"|(?P<opening>{_AT_START}(?:«\s+|[{_DOUBLE}](?=\S)))"
    rf"|(?P<closing>\s+»(?!\w)|[{_DOUBLE}])"
    rf"|(?P<single_opening>{_AT_START}[{_SINGLE}](?=\S))"
    rf"|(?P<single_closing>[{_SINGLE}])"
    rf"|(?P<dash>(?<=\s)[{_DASH}]{{1,2}}(?=\s))"
    rf"|(?P<hyphen>[{_DASH}--\u2014\u2015])"
    rf"|(?P<ellipsis>…|\.\.\.)"
    r"|(?P<space>\s+))"
)
"""Each group is a role, in which all its signs mean the same."""


def usual_signs(texts: Iterable[tuple[str, float]]) -> dict[str, str]:
    """The commonest sign in each role, from texts and their weights."""
    counts: Counter[tuple[str, str]] = Counter()
    for text, weight in texts:
        for match in SIGN.finditer(text):
            counts[str(match.lastgroup), match[0]] += weight  # type: ignore[assignment]
    return {role: sign for (role, sign), _ in counts.most_common()[::-1] if role != "space"}


_PLAIN = {"apostrophe": "'", "single_opening": "'", "single_closing": "'", "ellipsis": "..."}
_PLAIN |= {"opening": '"', "closing": '"', "dash": "-", "hyphen": "-", "space": " "}


def sign_edits(text: str, usual: Mapping[str, str]) -> Iterator[Edit]:
    """Put the usual sign in each role, or else ASCII's."""
    for match in SIGN.finditer(text):
        role = str(match.lastgroup)
        if (sign := usual.get(role, _PLAIN[role])) != match[0]:
            yield Edit(match.start(), match.end(), sign)
