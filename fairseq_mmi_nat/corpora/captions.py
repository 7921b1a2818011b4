"""Telling speech from the other things that subtitles show."""

import re

_DASH = r"[-\u2010\u2013\u2014]"
_LEADING_DASH = re.compile(rf"^\s*{_DASH}(?!{_DASH}|\d)\s*")
_SOUND = re.compile(r"\[[^\]]*\]|\([^)]*\)")
_SPEAKER = re.compile(r"^\s*[A-Z][A-Z.' ]+(?:#? ?\d)? ?:(?:\s+|$)")
_SONG_OR_CREDIT = re.compile(
    r"[♪♫¶]|^\s*#\s|\bwww ?\.|https? ?: ?/|opensubtitles"
    r"|\b(?:subtitles?|subtitled|subs|synced|sync|ripped|captioning)\b[\w ,&]{0,20}\bby\b",
    re.IGNORECASE,
)
_DOUBLED_ELLIPSIS = re.compile(r"(?:\.\.\.|…) ?(?:\.\.\.|…)")


def without_dash(text: str) -> str:
    return _LEADING_DASH.sub("", text)


def marks_new_speaker(line: str) -> bool:
    return bool(_LEADING_DASH.match(line) or _SPEAKER.match(line))


def join_ellipses(text: str) -> str:
    """A sentence that runs over two cues has an ellipsis on both sides of the cut."""
    return _DOUBLED_ELLIPSIS.sub("...", text)


def spoken(text: str) -> str:
    """Return what is said, without dash, speaker or sounds. Songs and credits give nothing."""
    if _SONG_OR_CREDIT.search(text):
        return ""
    text = _SPEAKER.sub("", without_dash(_SOUND.sub(" ", text)))
    return join_ellipses(" ".join(text.split())) if any(map(str.isalnum, text)) else ""
