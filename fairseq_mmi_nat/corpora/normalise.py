"""Make any text look like a corpus's tokenisers. Each normaliser is idempotent.

They keep the unknown word and the turn separator, so they also serve at decoding time.
"""

import unicodedata
from collections.abc import Callable
from functools import cached_property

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


class _Tokenisers:
    """The tokenising normalisers, given patterns for a letter, a word, li2016's marks and signs."""

    def __init__(self, letter: str, word: str, kept_mark: str, sign: str) -> None:
        self.letter, self.word, self.kept_mark, self.sign = letter, word, kept_mark, sign

    @cached_property
    def _quotation(self) -> regex.Pattern[str]:
        """An apostrophe goes with the letters after it, unless a later one shuts its quotation."""
        return regex.compile(
            rf"(?i)(?<!{self.letter})'(?!(?:{_ENDINGS})\b)(?={self.letter})"
            rf"((?:[^']|'(?={self.letter}))*)(?<=\S)'(?!{self.letter})"
        )

    @cached_property
    def _li2016_token(self) -> regex.Pattern[str]:
        symbols = f"[{UNKNOWN_WORD}{TURN_SEPARATOR}]"
        return regex.compile(rf"'?{self.word}|\.+|{self.kept_mark}|{symbols}")

    @cached_property
    def _opus_token(self) -> regex.Pattern[str]:
        return regex.compile(
            rf"(?i)(?:{_TITLES})\.(?!\.)|(?:[a-z]\.){{2,}}(?!\.|{self.letter})"
            rf"|'?{self.word}(?:(?:-|(?<=\d)[.,:](?=\d)){self.word})*|\.+|-+|{self.sign}"
        )

    def _plain(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))
        return self._quotation.sub(r" ' \1 ' ", text) if "'" in text else text

    def li2016(self, text: str) -> str:
        """`Mr. Lee, I don't pay $5,000!` becomes `mr . lee i don 't pay 5 000 !`."""
        return " ".join(self._li2016_token.findall(self._plain(text.lower())))

    def opus(self, text: str) -> str:
        """`Mr. Lee, I don't pay $5,000!` becomes `Mr. Lee , I don 't pay $ 5,000 !`."""
        return " ".join(map(str.rstrip, self._opus_token.findall(self._plain(text))))

    def opus_lower(self, text: str) -> str:
        return self.opus(text.lower())

    def by_name(self) -> dict[str, Normaliser]:
        tokenisers = {"li2016": self.li2016, "opus": self.opus, "opus-lower": self.opus_lower}
        return {**tokenisers, "romanian": romanian}


def romanian(text: str) -> str:
    """`ş` and `ţ` with a cedilla become `ș` and `ț` with a comma below."""
    return _ROMANIAN_LETTER.sub(lambda letter: _COMMA_BELOW[letter[0][0]], text)


NORMALISERS = _Tokenisers(
    WORD_CHARACTER,
    rf"[\p{{L}}\p{{N}}]{WORD_CHARACTER}*",
    r"[;\u061b\uff1b\p{Sentence_Terminal}]",
    r"(?=\S)\X",  # an emoji may be several characters
).by_name()
FIRST_NORMALISERS = _Tokenisers(
    r"[\p{L}\p{N}]", r"[\p{L}\p{N}\u0300-\u036f]+", "[?!;]", r"\S"
).by_name()
"""For runs of text edition 1, which were trained on words that are cut at most marks."""
