"""What scripts differ in: how words are told apart, and which text is in which."""

from collections.abc import Iterable

import regex

UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\u30fc\uff70\uff9e\uff9f"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
"""The characters of scripts that put no spaces between words, as a class for `regex`."""

_WIDE_PUNCTUATION = r"[\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff5b-\uff65]"
_TIGHT = regex.compile(rf"{_WIDE_PUNCTUATION}.|.{_WIDE_PUNCTUATION}|{UNSPACED}{{2}}")


def join_text(parts: Iterable[str]) -> str:
    """Join with a space, but with none inside text that has no spaces."""
    joined: list[str] = []
    for part in filter(None, map(str.strip, parts)):
        if joined and not _TIGHT.fullmatch(joined[-1][-1] + part[0]):
            joined.append(" ")
        joined.append(part)
    return "".join(joined)
