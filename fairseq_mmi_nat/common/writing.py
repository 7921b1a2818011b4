"""What scripts differ in: how words are told apart, and which text is in which."""

import reprlib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal

import regex

from fairseq_mmi_nat.errors import UserError

UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\u30fc\uff70\uff9e\uff9f"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
)
"""The characters of scripts that put no spaces between words, as a class for `regex`."""

WORD_CHARACTER = r"[\p{L}\p{N}\p{M}\u200c\u200d]"
"""With the marks and joiners that stand inside words, such as Hindi's vowel signs."""

Writing = Literal["chinese", "japanese", "alphabetic"]
"""Thai, Lao, Khmer, Burmese and Tibetan are the alphabetic ones."""

JUDGED_LINES = 2000
SEGMENTED_SHARE = 0.2
"""Of the gaps between characters, those with a space. Raw text has few, between its clauses."""

_UNSPACED = regex.compile(UNSPACED)
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_ALPHABETIC = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_SPACED_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--{UNSPACED}]+")
_GAP = regex.compile(rf"(?<={UNSPACED})( ?)(?={UNSPACED})\P{{M}}")
_PLAIN_SPACES = regex.compile(r"[\t-\r\x1c-\x20\x85\u2028\u2029]+")
_WIDE_PUNCTUATION = r"[\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff5b-\uff65]"
_TIGHT = regex.compile(rf"{_WIDE_PUNCTUATION}.|.{_WIDE_PUNCTUATION}|{UNSPACED}{{2}}")


def checked_text(text: object, where: str = "") -> str:
    """What a Python caller gave for a text."""
    if not isinstance(text, str):
        raise UserError(
            f"{where}{reprlib.repr(text)} is not a string: give text, or a list of texts"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"{where}{reprlib.repr(text)} holds half a character: decode it again"
        ) from error
    return text


def join_text(parts: Iterable[str]) -> str:
    """Join with a space, but with none inside text that has no spaces."""
    joined: list[str] = []
    for part in filter(None, map(str.strip, parts)):
        if joined and not _TIGHT.fullmatch(joined[-1][-1] + part[0]):
            joined.append(" ")
        joined.append(part)
    return "".join(joined)


def without_nuls_and_boms(text: str) -> str:
    """They are never text, though JSON can spell them and joined files hold them."""
    return text.replace("\0", "").replace("\ufeff", "")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", without_nuls_and_boms(text))


def single_spaced(text: str) -> str:
    """Tabs and line breaks become spaces too. No-break and ideographic spaces are text."""
    if text.isascii():
        return " ".join(text.split())
    return "" if text.isspace() else _PLAIN_SPACES.sub(" ", text).strip(" ")


def has_unspaced(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def sample_text(lines: Sequence[str]) -> str:
    """Enough to judge the lines by, from all over them."""
    return "\n".join(line[:1000] for line in lines[:: len(lines) // JUDGED_LINES + 1])


def unspaced_writing(text: str) -> Writing | None:
    """How the text is written, if most of it is in a script without spaces."""
    letters = len(_UNSPACED.findall(text))
    # Words of other scripts are counted, not their letters: Chinese is full of Latin names.
    if letters <= len(_SPACED_WORD.findall(text)):
        return None
    if len(_ALPHABETIC.findall(text)) > letters / 2:
        return "alphabetic"
    return "japanese" if len(KANA.findall(text)) > letters / 10 else "chinese"


def is_segmented(text: str) -> bool:
    """Whether a tool has put spaces between the words of a script that has none."""
    gaps = _GAP.findall(text)
    return gaps.count(" ") > SEGMENTED_SHARE * len(gaps)


def unsegmented_writing(text: str) -> Writing | None:
    """How the text is written, if spaces do not give its words."""
    return None if is_segmented(text) else unspaced_writing(text)


def lacks_spaces(lines: Sequence[str]) -> bool:
    return unsegmented_writing(sample_text(lines)) is not None


def characters_and_words(text: str) -> list[str]:
    """Split at spaces, and around each character of a script without them."""
    return _UNSPACED.sub(r" \g<0> ", text).split()
