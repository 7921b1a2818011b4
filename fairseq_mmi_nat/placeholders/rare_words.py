"""Words that too few conversations hold. Most names are such words, in any language."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import regex

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.writing import UNSPACED
from fairseq_mmi_nat.placeholders.details import KINDS, RECENT_TEXTS
from fairseq_mmi_nat.placeholders.patterns import ALNUM

Span = tuple[int, int]

_WORD = regex.compile(
    rf"\[(?:{'|'.join(KINDS)})\]"  # our own placeholders; other brackets may hold a name
    rf"|(?<unspaced>(?:{UNSPACED}\p{{M}}*)+)"
    rf"|(?<word>{ALNUM}+(?:(?<=\d)[.,:/\-]\d{ALNUM}*)*)",
    regex.V1,
)
# Ann and Lee may be common where Ann Lee is not. A sentence's first word has a capital anyway.
_FULL_NAME = regex.compile(r"(?<=[\w,] )(\p{Lu}\p{Ll}+ \p{Lu}\p{Ll}+)\b")
_CHARACTER = regex.compile(r"\X")
_GAPS = regex.compile(rf" ?{UNKNOWN_WORD}(?: *{UNKNOWN_WORD})* ?")


@lru_cache(RECENT_TEXTS)
def _units(text: str) -> list[tuple[Span, list[str]]]:
    return list(_find_units(text))


def _find_units(text: str) -> Iterator[tuple[Span, list[str]]]:
    """Yield each stretch that can be hidden, with the words of which one must be common to keep it.

    In a script without spaces, a character's words are the pairs that it forms with its neighbours.
    """
    for match in _WORD.finditer(text):
        if match.lastgroup == "word":
            yield match.span(), [match[0].casefold()]
        elif match.lastgroup:
            spans = [x.span() for x in _CHARACTER.finditer(text, *match.span())]
            pairs = [text[a[0] : b[1]] for a, b in pairwise(spans)]
            for place, span in enumerate(spans):
                yield span, pairs[max(0, place - 1) : place + 1] or [match[0]]
    for match in _FULL_NAME.finditer(text, overlapped=True):
        yield match.span(), [match[0].casefold()]


def words_of(text: str) -> set[str]:
    return {word for _, words in _units(text) for word in words}


@dataclass(frozen=True)
class RareWords:
    """Knows the common words, since a list of the rare ones would be the secret itself."""

    common: Set[str] | None = None  # None where every word may stay

    def spans(self, text: str) -> list[Span]:
        """Where the rare words stand, from the left. A full name overlaps its words."""
        if self.common is None:
            return []
        return sorted(span for span, words in _units(text) if self.common.isdisjoint(words))

    def size(self, text: str) -> int:
        """How many of its characters are in rare words."""
        return len({place for span in self.spans(text) for place in range(*span)})

    def hidden(self, text: str) -> str:
        """The text with the sign of an unknown word, which no model writes, for each rare one."""
        parts, done = [], 0
        for start, end in self.spans(text):
            parts += [text[done:start], UNKNOWN_WORD]
            done = max(done, end)
        if not parts:
            return text
        return _GAPS.sub(f" {UNKNOWN_WORD} ", "".join([*parts, text[done:]])).strip()
