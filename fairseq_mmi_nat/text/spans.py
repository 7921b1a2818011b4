"""The stretches of a source that must come through as they are, and the slots that hold them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from fairseq_mmi_nat.common.writing import UNSPACED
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

_BRACES = r"\{(?:[^{}\n]++|\{(?:[^{}\n]++|\{[^{}\n]*+\})*+\})*+\}"
_PRINTF = r"%(?:\d+\$|\(\w+\))?[-+#0]?\d*(?:\.\d+)?[lhz]{0,2}[sdifuxXeEgGcopr@](?![a-z]{2})"
_FORMATS = [
    rf"[$%#]?{_BRACES}",  # {name}, {{x}}, ${x}
    rf"(?<!\d){_PRINTF}|%%",  # %s, %1$d, %(count)d, %.2f
    r"%\w+%|(?<!\d)%\d+|\$[A-Za-z_][\w/]*\$?|(?<!\S):[a-z_]\w+",  # %PATH%, %1, $HOME, :name
    rf"\[\[[^\]\n]{{1,80}}\]\]|{PLACEHOLDER}|<\w+>|⟦\w{{0,9}}⟧",  # [[x]], [NAME], <Enter>
    rf"&#?\w{{2,10}};|(?<!\S)&(?!\S)|`[^`\s][^`\n]{{0,200}}`{END}|(?:\\[nrt])+",  # &amp;, `ls`
    f"<(?:{EMAIL_ADDRESS}|{WEB_ADDRESS})>",
]
_FILE_TYPES = "pdf|txt|docx?|xlsx?|pptx?|csv|json|xml|html?|png|jpe?g|gif|zip|exe|py|js|mp[34]"
_DOTTED = r"[a-z][a-z\d\-]{1,60}+"
_IDENTIFIERS = [
    rf"[@#]{LETTER}[{ALNUM}_]*+(?:[.\-][{ALNUM}_]++)*+",  # @anna, #summer
    # max_len, __init__.py
    rf"(?<!_)(?:_*+{ALNUM}++(?:_++{ALNUM}++)++_*+|__{ALNUM}++__)(?:\.[a-z]{{2,4}}{END})?",
    rf"[{ALNUM}\-]{{1,80}}+\.(?i:{_FILE_TYPES}){END}",
    rf"{_DOTTED}(?:(?:\.{_DOTTED}){{2,9}}|\.[a-z]{{2}}){END}",  # os.path.join, wien.at
    r"(?:[A-Za-z]:\\|~/|\.{1,2}/|/(?=[\w.\-]{1,80}+/))[\w.\-/\\]*[\w/\\]",  # /usr/bin, C:\Temp
    r"(?<!\S)--[a-z][\w\-]++|\p{Lu}{1,4}&\p{Lu}{1,4}",  # --verbose, AT&T
]

# Korean and Russian put words right after a number, so only Latin letters belong to a code.
_LATIN = r"[\p{Latin}\p{M}]"
_HEX = rf"(?=[a-f\-]{{0,36}}\d)[a-f\d]{{6,}}+(?:-[a-f\d]{{4,}}+)*+{END}"  # a hash, a UUID
_TRANSLATED = rf"(?:(?i:st|nd|rd|th|ern?|ème)|[se]|[a-zß-ÿ]{{4,}}+){END}"  # 3rd, 80er, 3fach
_WITH_DIGIT = rf"\p{{N}}++(?={_TRANSLATED})|{_LATIN}*+\p{{N}}[{_LATIN}\p{{N}}]*+"  # 12, A7, 12a
_INITIALS = rf"(?:\p{{Lu}}{{1,4}}|[a-z]{{1,2}}){END}"  # the XK of XK-4821, but no word
_JOINT = rf"[_/{DASH}]"
_LEAD = rf"(?:(?:{_INITIALS}|[a-z]{{3}}){_JOINT}){{0,3}}"
_SIGN = r"[A-Z]{0,2}\p{Sc}\s?|[#§№]\s?|[+±~]|(?<![^\s(])[\-\u2212.]"  # US$5, #5, -5, .5
_UNITS = "km/h|m/s|mph|[kcm]m|m[²³]?|[km]?g|[cm]?l|[kKMGT]B|[kM]?Wh?|[kMG]?Hz|mAh|V|px"
_UNIT = (  # but not the sign with which a placeholder begins
    r"%(?![({])|\s?(?:[%‰](?![({@.+\-]?\w)|\p{Sc}(?!\s?\d|[\w{])|°[CF]?"
    rf"|(?:{_UNITS})(?![\w'’\-]))"
)
_NUMBER = (
    rf"(?:{_SIGN})?{_LEAD}(?:{_WITH_DIGIT})"
    rf"(?:(?:{_JOINT}{_LEAD}|[.,:'’](?=\d))(?:{_WITH_DIGIT})|{_JOINT}{_INITIALS})*+"
    rf"(?:[.,][{DASH}](?!\w))?(?:{_UNIT})?"  # 5,- €
)
_SPAN = compiled(
    rf"{'|'.join(_FORMATS)}"
    rf"|(?<!{ALNUM})(?:{EMAIL_ADDRESS}|(?P<link>{WEB_ADDRESS})|{'|'.join(_IDENTIFIERS)})"
    rf"|(?<![{_LATIN}\d])(?P<{NUMBER}>{IBAN}|(?=\d*+[a-f]){_HEX}|{_NUMBER})"
)
_MAY_HOLD_ONE = compiled(r"[\p{N}@＠<{%$\[⟦&`\\#_/]|[.:]\w|--")  # far quicker, and most lines fail
_WORDS_AFTER_LINK = compiled(rf"(?<=[A-Za-z\d]){UNSPACED}")


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def find_spans(text: str) -> list[Span]:
    """Numbers, dates, prices, codes, links, addresses and format placeholders, in order."""
    return list(_spans(text)) if _MAY_HOLD_ONE.search(text) else []


def _spans(text: str) -> Iterator[Span]:
    end = 0
    while match := _SPAN.search(text, end):
        start, end = match.span()
        if match["link"] and (words := _WORDS_AFTER_LINK.search(text, start, end)):
            end = words.start()
        elif match["link"] and match[0].count("(") > match[0].count(")"):  # as Wikipedia's end
            end += text.startswith(")", end)
        yield Span(start, end, NUMBER if match[NUMBER] else THING)


def covered(spans: Sequence[Span]) -> set[int]:
    return {place for start, end, _ in spans for place in range(start, end)}


def outside(
    pattern: regex.Pattern[str], text: str, spans: Sequence[Span]
) -> list[regex.Match[str]]:
    """The matches between the spans."""
    starts, ends = [0, *(x.end for x in spans)], [*(x.start for x in spans), len(text)]
    return [x for gap in zip(starts, ends, strict=True) for x in pattern.finditer(text, *gap)]
