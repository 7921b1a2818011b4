"""Writing systems: cleaning and joining text, and recognising scripts that use no spaces."""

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
"""A letter, a digit, or a mark or joiner inside a word, such as a Hindi vowel sign."""

Writing = Literal["chinese", "japanese", "alphabetic"]
"""The kinds of writing without spaces. Thai, Lao, Khmer, Burmese and Tibetan are alphabetic."""

JUDGED_LINES = 2000
SEGMENTED_SHARE = 0.2
"""Text counts as segmented into words if spaces fill more than this share of its gaps."""

_UNSPACED = regex.compile(UNSPACED)
KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_ALPHABETIC = regex.compile(r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
_SPACED_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--{UNSPACED}]+")
_GAP = regex.compile(rf"(?<={UNSPACED})( ?)(?={UNSPACED})\P{{M}}")
_PLAIN_SPACES = regex.compile(r"[\t-\r\x1c-\x20\x85\u2028\u2029]+")
_WIDE_PUNCTUATION = r"[\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff5b-\uff65]"
_TIGHT = regex.compile(rf"{_WIDE_PUNCTUATION}.|.{_WIDE_PUNCTUATION}|{UNSPACED}{{2}}")


def checked_text(text: object, where: str = "") -> str:
    """Return a Python caller's argument, refusing anything but a string of valid Unicode."""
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
    """Remove NULs and byte-order marks, which JSON strings and joined files may hold."""
    return text.replace("\0", "").replace("\ufeff", "")


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", without_nuls_and_boms(text))


def single_spaced(text: str) -> str:
    """Collapse white space to single spaces, but keep no-break and ideographic spaces."""
    if text.isascii():
        return " ".join(text.split())
    return "" if text.isspace() else _PLAIN_SPACES.sub(" ", text).strip(" ")


def language_code(name: str | None) -> str:
    """From a corpus's suffix or a page's tag, such as de or pt_BR."""
    return regex.split("[-_]", (name or "").lower())[0]


def has_unspaced(text: str) -> bool:
    return not text.isascii() and _UNSPACED.search(text) is not None


def sample_text(lines: Sequence[str]) -> str:
    """Join an evenly spaced sample of the lines, enough to recognise their script."""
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
    """How the text is written, if its script has no spaces and no tool has inserted any."""
    return None if is_segmented(text) else unspaced_writing(text)


def lacks_spaces(lines: Sequence[str]) -> bool:
    return unsegmented_writing(sample_text(lines)) is not None


def characters_and_words(text: str) -> list[str]:
    """Split at spaces, and around each character of a script without them."""
    return _UNSPACED.sub(r" \g<0> ", text).split()


_SIGNS = regex.compile(rf"(?V1)[^\s{WORD_CHARACTER}]+")


def plain_words(text: str) -> list[str]:
    """The words of a text, without its case and punctuation."""
    return characters_and_words(_SIGNS.sub("", composed(text).casefold()))


# Unicode calls these letters or marks: an apostrophe, the joiners, and the selectors of emoji.
_SILENT = regex.compile(r"[\u02bc\u200c\u200d\ufe00-\ufe0f]")
_OF_NUMBERS = regex.compile(
    rf"(?V1)((?<=\d)[^{WORD_CHARACTER}]+(?=\d)|(?<!\S)[\-\u2212.](?=\d)|[\p{{Sc}}%])"
)


def reply_key(text: str) -> str:
    """What two spellings of one reply have in common. Every part that compares replies uses it.

    Case, spacing and punctuation do not count, except for the signs that belong to a number.
    A text without words is known by its signs, so that one emoji is not another.
    """
    text = _SILENT.sub("", composed(text))
    parts = _OF_NUMBERS.split(text)
    words = ["".join(plain_words(part)) for part in parts[::2]]
    if not any(words):
        return "".join(text.split())
    signs = ["".join(part.split()) or " " for part in parts[1::2]]
    return "".join(map(str.__add__, words, [*signs, ""]))
