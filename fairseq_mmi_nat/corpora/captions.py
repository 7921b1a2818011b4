"""Telling speech from the other things that subtitles show."""

import re

import regex

from fairseq_mmi_nat.common.writing import join_text

FULL_STOPS = ".。．｡।॥۔։።။។"
SENTENCE_ENDS = FULL_STOPS + "?!？！؟"
CLOSING_QUOTES = "\"'”’»」』"
DIRECTION_MARKS = re.compile("[\u200e\u200f\u202a-\u202e\u2066-\u2069]")

_DASH = r"[-\u2010\u2013\u2014\uff0d]"
_LEADING_DASH = re.compile(rf"^\s*{_DASH}(?!{_DASH}|\d)\s*")
_SOUND = re.compile(
    "|".join(
        rf"[{left}][^{right}]{{0,300}}[{right}]"
        for left, right in ((r"\[［", r"\]］"), ("(（", ")）"), ("【", "】"), ("〔", "〕"))
    )
)
_SPEAKER = regex.compile(r"^\s*+\p{Lu}[\p{Lu}\p{M}.' ]{1,60}(?:#? ?\d)? ?:(?:\s+|$)")
_SONG = re.compile(r"[♪♫♬¶]|^\s*#\s")
_CREDIT = re.compile(
    r"\bwww ?\.|https? ?: ?/|opensubtitles|字幕[组組]"
    r"|\b(?:subtitles?|subtitled|subs|synced|sync|ripped|captioning)\b[\w ,&]{0,20}\bby\b",
    re.IGNORECASE,
)
_DOUBLED_ELLIPSIS = re.compile(r"(?:\.\.\.|…) ?\.\.\.|(?:\.\.\. ?|… )…")


def without_dash(text: str) -> str:
    return _LEADING_DASH.sub("", text)


def has_dash(line: str) -> bool:
    return bool(_LEADING_DASH.match(line))


def has_name_in_capitals(line: str) -> bool:
    return bool(_SPEAKER.match(line))


def ends_sentence(text: str) -> bool:
    return text.rstrip(CLOSING_QUOTES).endswith(tuple(SENTENCE_ENDS))


def join_ellipses(text: str) -> str:
    """A sentence that runs over two cues has an ellipsis on both sides of the cut."""
    return _DOUBLED_ELLIPSIS.sub("...", text)


def is_credit(text: str) -> bool:
    return bool(_CREDIT.search(text))


def without_sounds(text: str) -> str:
    """Return the text without what stands in brackets. A song gives nothing."""
    if _SONG.search(text):
        return ""
    parts = _SOUND.split(text)
    return join_text(parts) if len(parts) > 1 else text


def tidy(text: str) -> str:
    """Even out spaces and ellipses. Punctuation alone gives nothing."""
    return join_ellipses(" ".join(text.split())) if any(map(str.isalnum, text)) else ""


def spoken(text: str) -> str:
    """Return what is said, without dash, speaker or sounds. Songs and credits give nothing."""
    return "" if is_credit(text) else tidy(_SPEAKER.sub("", without_dash(without_sounds(text))))
