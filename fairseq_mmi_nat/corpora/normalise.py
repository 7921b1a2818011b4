"""Make any text look like a corpus's tokenisers. Each normaliser is idempotent.

They keep the unknown word and the turn separator, so they also serve at decoding time.
"""

import unicodedata
from collections.abc import Callable
from functools import cache

import regex

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.writing import WORD_CHARACTER
from fairseq_mmi_nat.corpora import TURN_SEPARATOR

Normaliser = Callable[[str], str]

_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("‘’`´", "'")
    | dict.fromkeys("“”„", '"')
    | dict.fromkeys("–—", " -- ")
    | dict.fromkeys("\u00ad\u200b\ufeff", "")
    | {"…": "..."}
)
_ENDINGS = "s|t|m|d|ll|re|ve|em|am|all|cause|clock|mon|til|bout|n"
_TITLES = "mr|mrs|ms|dr|st|prof|capt|lt|col|sgt|gen|maj|jr|sr|mme|vs"
_COMMA_BELOW = dict(
    zip("SsTt\u015e\u015f\u0162\u0163", "\u0218\u0219\u021a\u021b" * 2, strict=True)
)
# With a cedilla in one character, or followed by a combining cedilla or comma below.
_ROMANIAN_LETTER = regex.compile("[\u015e\u015f\u0162\u0163]|[SsTt][\u0326\u0327]")
_compiled = cache(regex.compile)  # on first use, since most models need none of the patterns


def _normalisers(letter: str, word: str, kept_mark: str, sign: str) -> dict[str, Normaliser]:
    """The normalisers by name, given patterns for a letter, a word, li2016's marks and signs."""
    # An apostrophe goes with the letters after it, unless a later one shuts its quotation.
    quotation = (
        rf"(?i)(?<!{letter})'(?!(?:{_ENDINGS})\b)(?={letter})"
        rf"((?:[^']|'(?={letter}))*)(?<=\S)'(?!{letter})"
    )
    li2016_token = rf"'?{word}|\.+|{kept_mark}|[{UNKNOWN_WORD}{TURN_SEPARATOR}]"
    opus_token = (
        rf"(?i)(?:{_TITLES})\.(?!\.)|(?:[a-z]\.){{2,}}(?!\.|{letter})"
        rf"|'?{word}(?:(?:-|(?<=\d)[.,:](?=\d)){word})*|\.+|-+|{sign}"
    )

    def plain(text: str) -> str:
        text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))
        return _compiled(quotation).sub(r" ' \1 ' ", text) if "'" in text else text

    def li2016(text: str) -> str:
        """`Mr. Lee, I don't pay $5,000!` becomes `mr . lee i don 't pay 5 000 !`."""
        return " ".join(_compiled(li2016_token).findall(plain(text.lower())))

    def opus(text: str) -> str:
        """`Mr. Lee, I don't pay $5,000!` becomes `Mr. Lee , I don 't pay $ 5,000 !`."""
        return " ".join(map(str.rstrip, _compiled(opus_token).findall(plain(text))))

    def opus_lower(text: str) -> str:
        return opus(text.lower())

    return {"li2016": li2016, "opus": opus, "opus-lower": opus_lower, "romanian": romanian}


def romanian(text: str) -> str:
    """`ş` and `ţ` with a cedilla become `ș` and `ț` with a comma below."""
    return _ROMANIAN_LETTER.sub(lambda letter: _COMMA_BELOW[letter[0][0]], text)


NORMALISERS = _normalisers(
    WORD_CHARACTER,
    rf"[\p{{L}}\p{{N}}]{WORD_CHARACTER}*",
    r"[;\u061b\uff1b\p{Sentence_Terminal}]",
    r"(?=\S)\X",  # an emoji may be several characters
)
FIRST_NORMALISERS = _normalisers(r"[\p{L}\p{N}]", r"[\p{L}\p{N}\u0300-\u036f]+", "[?!;]", r"\S")
"""For runs of text edition 1, which were trained on words that are cut at most marks."""
