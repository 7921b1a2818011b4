"""The same sentences as people write them: in paragraphs, and in other typography."""

import unicodedata
from collections.abc import Sequence
from itertools import cycle
from random import Random

import regex

from fairseq_mmi_nat.common.writing import UNSPACED

FEWEST_JOINED, MOST_JOINED = 3, 6

_SPACES = "\u00a0\u2009\u202f"  # no-break, thin, and both
_QUOTES = ("\u201c\u201d", "\u201e\u201c", "\u00ab\u00bb", "\u00bb\u00ab")
_APOSTROPHES = "\u2019\u02bc\u00b4"
_HYPHENS = "\u2010\u2011\u2013"
_SOFT_HYPHEN = "\u00ad"
_CHANGED_SHARE = 0.25  # of the spaces, and of the long words

_QUOTE = regex.compile('["\u201c\u201d\u201e\u00ab\u00bb]')
_LONG_WORD = regex.compile(rf"(?V1)([\p{{L}}--{UNSPACED}]\p{{M}}*){{6,}}")
_SPACE_AFTER_WIDE_STOP = regex.compile(r"(?<=\S[\u3002\uff01\uff1f]) ")


def paragraphs(count: int, random: Random) -> list[slice]:
    """Cut so many lines into paragraphs of three to six. Fewer than three make one."""
    cuts, start = [], 0
    while left := count - start:
        sizes = range(FEWEST_JOINED, min(MOST_JOINED, left - FEWEST_JOINED) + 1)
        size = random.choice(sizes) if left > MOST_JOINED else left
        cuts.append(slice(start, start + size))
        start += size
    return cuts


def joined(lines: Sequence[str]) -> str:
    """Make a paragraph. Chinese and Japanese put no space after a sentence, but Thai does."""
    return _SPACE_AFTER_WIDE_STOP.sub("", " ".join(filter(None, map(str.strip, lines))))


def other_typography(line: str, random: Random) -> str:
    """Spell a line as a word processor or a web page might. A reader would hardly notice."""

    def space(_: regex.Match) -> str:
        return random.choice(_SPACES) if random.random() < _CHANGED_SHARE else " "

    def hyphenated(word: regex.Match) -> str:
        if random.random() >= _CHANGED_SHARE:
            return word[0]
        cut = random.choice(word.starts(1)[2:-2]) - word.start()
        return word[0][:cut] + _SOFT_HYPHEN + word[0][cut:]

    quotes = cycle(random.choice([pair for pair in _QUOTES if pair[0] not in line] or _QUOTES))
    line = _QUOTE.sub(lambda _: next(quotes), _LONG_WORD.sub(hyphenated, line))
    line = regex.sub("['\u2019]", random.choice(_APOSTROPHES), line)
    line = line.replace("-", random.choice(_HYPHENS))
    return unicodedata.normalize("NFD", regex.sub(" ", space, line))
