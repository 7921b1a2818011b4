"""The stretches of a source that must come through as they are, and the slots that hold them."""

from typing import NamedTuple

from fairseq_mmi_nat.placeholders.patterns import (
    ALNUM,
    DASH,
    EMAIL_ADDRESS,
    END,
    IBAN,
    LETTER,
    PLACEHOLDER,
    WEB_ADDRESS,
    compiled,
)

THING, NUMBER = "thing", "number"
SLOTS = {THING: ("⟦W1⟧", "⟦W2⟧", "⟦W3⟧"), NUMBER: ("⟦N1⟧", "⟦N2⟧", "⟦N3⟧")}
"""Tokens that a new translation model learns to carry from its source to its translation."""
ALL_SLOTS = (*SLOTS[THING], *SLOTS[NUMBER])

_FORMAT = "|".join(
    [
        r"[$%#]?(?P<braces>\{(?:[^{}\n]++|(?&braces)){0,20}\})",  # {name}, {{x}}, ${x}, %{x}
        r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]?\d*(?:\.\d+)?l{0,2}[sdifuxXegr@](?![a-z]{2})",
        r"%\w+%|(?<!\d)%\d+|\$[A-Za-z_]\w*\$?|\[\[[^\]\n]{1,80}\]\]|⟦\w{0,9}⟧|<\w+>",
        rf"{PLACEHOLDER}|&#?\w{{2,10}};|`[^`\s][^`\n]{{0,200}}`{END}|(?:\\[nrt])+",
    ]
)
_FILE_TYPES = "pdf|txt|docx?|xlsx?|pptx?|csv|json|xml|html?|png|jpe?g|gif|zip|exe|py|js|mp[34]"
_IDENTIFIER = "|".join(
    [
        rf"[@#]{LETTER}[{ALNUM}_]*+(?:[.\-][{ALNUM}_]++)*+",  # a handle or a hashtag
        rf"_*+{ALNUM}++(?:_++{ALNUM}++)++_*+(?:\.[a-z]{{2,4}}{END})?",
        rf"[{ALNUM}\-]{{1,80}}+\.(?:{_FILE_TYPES}){END}",
        r"(?:[A-Za-z]:\\|~/|\.{1,2}/|/(?=[\w.\-]++/))[\w.\-/\\]*[\w/\\]",  # a path
    ]
)
# An ordinal's or a decade's ending and a whole word are translated: 3rd, 80er, 20-year-old.
_TRANSLATED = rf"(?:(?i:st|nd|rd|th|ern?|ème)|[se]|\p{{Ll}}{{4,}}+){END}"
_WITH_DIGIT = rf"\p{{N}}++(?={_TRANSLATED})|{LETTER}*+\p{{N}}[{ALNUM}\p{{N}}]*+"
_LETTERS = rf"(?:\p{{Lu}}{{1,4}}|[a-z]{{1,2}}){END}"  # which are too few for a word
_JOINT = rf"[_/{DASH}]"
_LEAD = rf"(?:(?:{_LETTERS}|[a-z]{{3}}){_JOINT}){{0,3}}"
_NUMBER = (
    rf"(?:[\p{{Sc}}#§№]\s?|[+±~]|(?<![^\s(])[\-\u2212.])?{_LEAD}(?:{_WITH_DIGIT})"
    rf"(?:(?:{_JOINT}{_LEAD}|[.,:'’](?=\d))(?:{_WITH_DIGIT})|{_JOINT}{_LETTERS})*+"
    r"(?:%(?![({])|\s?(?:[%‰](?![\w({@.+\-]\w|\w)|\p{Sc}(?!\s?\d|[\w{])|°[CF]?))?"
)
_SPAN = compiled(
    rf"(?P<{THING}>{_FORMAT}|(?<!{ALNUM})(?:{EMAIL_ADDRESS}|{WEB_ADDRESS}|{_IDENTIFIER}))"
    rf"|(?<!{ALNUM})(?P<{NUMBER}>{IBAN}|{_NUMBER})"
)
_MAY_HOLD_ONE = compiled(r"[\p{N}@＠<{%$\[⟦&`\\#_/]|\.\w")  # far quicker, and most lines fail it


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def find_spans(text: str) -> list[Span]:
    """Numbers, dates, prices, codes, links, addresses and format placeholders, in order."""
    matches = _SPAN.finditer(text) if _MAY_HOLD_ONE.search(text) else ()
    return [
        Span(match.start(), match.end(), NUMBER if match[NUMBER] else THING) for match in matches
    ]
