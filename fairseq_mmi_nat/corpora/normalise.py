"""Make any text look like a corpus's own. Each normaliser is idempotent.

They keep the unknown word and the turn separator, so they also serve at decoding time.
"""

import re
import unicodedata
from collections.abc import Callable

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.files import UNKNOWN_WORD

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’`´", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("–—", " -- ")
    | dict.fromkeys("\u00ad\u200b\ufeff", "")
    | {"…": "..."}
)
_LETTER = r"[^\W_]"
_WORD = rf"(?:{_LETTER}|[\u0300-\u036f])+"
# An apostrophe goes with the letters after it, unless it opens a quotation that a later one shuts.
_ENDINGS = "s|t|m|d|ll|re|ve|em|am|all|cause|clock|mon|til|bout|n"
_QUOTATION = re.compile(
    rf"(?<!{_LETTER})'(?!(?:{_ENDINGS})\b)(?={_LETTER})"
    rf"((?:[^']|'(?={_LETTER}))*)(?<=\S)'(?!{_LETTER})",
    re.IGNORECASE,
)
_LI2016_TOKEN = re.compile(rf"'?{_WORD}|\.+|[?!;{UNKNOWN_WORD}{TURN_SEPARATOR}]")
_TITLES = "mr|mrs|ms|dr|st|prof|capt|lt|col|sgt|gen|maj|jr|sr|mme|vs"
_OPUS_TOKEN = re.compile(
    rf"(?:{_TITLES})\.(?!\.)|(?:[a-z]\.){{2,}}(?!\.|{_LETTER})"
    rf"|'?{_WORD}(?:(?:-|(?<=\d)[.,:](?=\d)){_WORD})*|\.+|-+|\S",
    re.IGNORECASE,
)
_COMMA_BELOW = dict(
    zip("SsTt\u015e\u015f\u0162\u0163", "\u0218\u0219\u021a\u021b" * 2, strict=True)
)
# With a cedilla in one character, or followed by a combining cedilla or comma below.
_ROMANIAN_LETTER = re.compile("[\u015e\u015f\u0162\u0163]|[SsTt][\u0326\u0327]")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))
    return _QUOTATION.sub(r" ' \1 ' ", text)


def li2016(text: str) -> str:
    """`Mr. Lee, I don't pay $5,000!` becomes `mr . lee i don 't pay 5 000 !`."""
    return " ".join(_LI2016_TOKEN.findall(_plain(text.lower())))


def opus(text: str) -> str:
    """`Mr. Lee, I don't pay $5,000!` becomes `Mr. Lee , I don 't pay $ 5,000 !`."""
    return " ".join(_OPUS_TOKEN.findall(_plain(text)))


def opus_lower(text: str) -> str:
    return opus(text.lower())


def romanian(text: str) -> str:
    """`ş` and `ţ` with a cedilla become `ș` and `ț` with a comma below."""
    return _ROMANIAN_LETTER.sub(lambda letter: _COMMA_BELOW[letter[0][0]], text)


NORMALISERS: dict[str, Callable[[str], str]] = {
    "li2016": li2016,
    "opus": opus,
    "opus-lower": opus_lower,
    "romanian": romanian,
}
