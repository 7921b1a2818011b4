"""Encoding text as a run's subword pieces, and decoding pieces as text."""

import logging
import re
import unicodedata
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.common.files import UNKNOWN_WORD
from fairseq_mmi_nat.common.records import from_record, read_record, write_record
from fairseq_mmi_nat.common.symbols import SPECIAL_SYMBOLS, UNKNOWN_SYMBOL
from fairseq_mmi_nat.common.writing import composed, single_spaced
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.normalise import FIRST_NORMALISERS, NORMALISERS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.placeholders.details import PLACEHOLDER, redacted
from fairseq_mmi_nat.placeholders.rare_words import RareWords

logger = logging.getLogger(__name__)

CORPUS_FACTS = "corpus.json"
COUNTS_FILE = "counts.npz"
SENTENCEPIECE_MODEL = "sentencepiece.model"
COMMON_WORDS = "common-words.txt"
WORD_START = "\u2581"
BPE_JOINT = "@@"
FILLER = "madeupword"  # begins the symbols with which fairseq pads a dictionary
LONE_UNKNOWN_WORD = re.compile(f"(?<![^ ]){UNKNOWN_WORD}(?![^ ])")  # elsewhere it is punctuation
NAMED_LINES = 10

FACTS_FORMAT = 3
TEXT_EDITION = 2
"""In edition 1 SentencePiece normalises, by NFKC. In 2 the text keeps its NFC form."""
STAND_INS = {WORD_START: "\ufdd0", "\u2585": "\ufdd1"}
"""The two characters that SentencePiece reserves, and the noncharacters that replace them."""
_TO_STAND_INS = str.maketrans(STAND_INS)
_TO_TEXT = str.maketrans({WORD_START: " "} | {new: old for old, new in STAND_INS.items()})


def with_stand_ins(text: str) -> str:
    return text.translate(_TO_STAND_INS)


def join_pieces(pieces: str) -> str:
    """Turn concatenated SentencePiece pieces into text. A model may put a bare ▁ before a word."""
    return composed(single_spaced(pieces.translate(_TO_TEXT)))


def is_special(index: int, symbol: str) -> bool:
    """Whether a symbol is one of fairseq's four, a dictionary's filler or the turn separator."""
    return index < len(SPECIAL_SYMBOLS) or symbol.startswith(FILLER) or TURN_SEPARATOR in symbol


def warn_of_cuts(sizes: np.ndarray, limit: int, name: str, first_line: int = 1) -> None:
    lines = np.flatnonzero(sizes > limit) + first_line
    if len(lines):
        named = ", ".join(f"line {number}" for number in lines[:NAMED_LINES])
        more = f" and {len(lines) - NAMED_LINES} more" if len(lines) > NAMED_LINES else ""
        logger.warning(f"{name}: cut to the model's {limit - 1} tokens: {named}{more}")


@dataclass(frozen=True)
class CorpusFacts:
    """What `prepare` records beside the binarised data. A stock data-bin has the defaults."""

    source_lang: str | None = None
    target_lang: str | None = None
    normaliser: str | None = None
    context_turns: int = 0
    text_edition: int = 1
    dialogue: bool | None = None
    """None in an older run or an adopted data-bin, from which nothing private was left out."""
    redacted: bool = False
    min_conversations: int = 1
    inherits_text: bool = False  # it began from a run that kept more of its own corpus
    fills: dict[str, list[str]] = field(default_factory=dict)  # see placeholders.filling
    augmented_pairs: int = 0  # which stand after the corpus's own in the training set

    @classmethod
    def of(cls, data_bin: Path) -> "CorpusFacts":
        path = data_bin / CORPUS_FACTS
        return from_record(cls, read_record(path, FACTS_FORMAT), path)

    def known_dialogue(self, context_turns: int, calibration: str | None) -> bool | None:
        """Whether the model is of dialogue, or None if nothing tells.

        `context_turns` is the vocabulary's, which sees them in a stock data-bin too.
        """
        # An older model does not record its kind, but only one of dialogue has either of these.
        if self.dialogue is None and (context_turns or calibration):
            return True
        return self.dialogue

    def save(self, data_bin: Path) -> None:
        write_record(data_bin / CORPUS_FACTS, asdict(self), FACTS_FORMAT)


@dataclass(frozen=True)
class TextCodec:
    """Converts between text and pieces. Without SentencePiece, text is already words or BPE."""

    sentencepiece: Path | bytes | None = None
    normaliser: str | None = None
    edition: int = 1
    redacts: bool = False
    common_words: Path | bytes | None = None  # one a line, if training hid all others

    @classmethod
    def of(cls, data_bin: Path) -> "TextCodec":
        model, facts = data_bin / SENTENCEPIECE_MODEL, CorpusFacts.of(data_bin)
        words = data_bin / COMMON_WORDS
        return cls.with_facts(facts, *(path if path.exists() else None for path in (model, words)))

    @classmethod
    def with_facts(
        cls, facts: CorpusFacts, sentencepiece: Path | bytes | None, words: Path | bytes | None
    ) -> "TextCodec":
        return cls(sentencepiece, facts.normaliser, facts.text_edition, facts.redacted, words)

    @cached_property
    def rare_words(self) -> RareWords:
        if (words := self.common_words) is None:
            return RareWords()
        text = (words.read_bytes() if isinstance(words, Path) else words).decode(errors="replace")
        return RareWords(frozenset(text.splitlines()))

    @property
    def keeps_text(self) -> bool:
        """Whether decoding gives back the NFC form of what was encoded."""
        return self.edition > 1 and self.sentencepiece is not None

    @cached_property
    def _processor(self) -> Any:
        from sentencepiece import SentencePieceProcessor

        if isinstance(self.sentencepiece, bytes):
            return SentencePieceProcessor(model_proto=self.sentencepiece)
        try:
            return SentencePieceProcessor(model_file=str(self.sentencepiece))
        except (OSError, RuntimeError) as error:
            raise UserError(f"{self.sentencepiece} is damaged: copy the run again") from error

    @cached_property
    def _characters(self) -> frozenset[str]:
        pieces = map(self._processor.id_to_piece, range(self._processor.vocab_size()))
        return frozenset([" ", *(piece for piece in pieces if len(piece) == 1)])

    def knows(self, text: str) -> bool:
        """Whether each character is a piece."""
        return self._characters.issuperset(text)

    def _nearest_known(self, character: str) -> str:
        """Drop an unseen character if it is invisible, or give its NFKC form if that was seen."""
        if character in self._characters:
            return character
        if unicodedata.category(character) in ("Cc", "Cf") or "\ufe00" <= character <= "\ufe0f":
            return ""
        plain = " " if character.isspace() else unicodedata.normalize("NFKC", character)
        return plain if self.knows(plain) else character

    def normalise(self, line: str) -> str:
        if self.edition == 1:
            line, normalisers = " ".join(line.split()), FIRST_NORMALISERS
        else:
            line, normalisers = single_spaced(composed(line)), NORMALISERS
        if not self.normaliser:
            return line
        normalise = normalisers[self.normaliser]
        if not (self.redacts and (kept := PLACEHOLDER.findall(line))):
            return normalise(line)
        parts = zip(map(normalise, PLACEHOLDER.split(line)), [*kept, ""], strict=True)
        return " ".join(filter(None, chain(*parts)))

    def redact(self, line: str) -> str:
        """Put placeholders for private details, if the training text had them."""
        return redacted(composed(line)) if self.redacts else line

    def encode(self, line: str) -> list[str]:
        # Unknown control characters are dropped, and a line of them alone is still not blank.
        return self.segment(self.normalise(line)) or [UNKNOWN_SYMBOL] * bool(line.strip())

    def segment(self, normalised: str) -> list[str]:
        """Split text into pieces. Text that spells a special symbol never becomes that symbol."""
        if not self.keeps_text:
            parts = normalised.split(UNKNOWN_WORD)
        else:
            parts = LONE_UNKNOWN_WORD.split(with_stand_ins(normalised))
            if not self.knows("".join(parts)):
                parts = ["".join(map(self._nearest_known, part)) for part in parts]
        pieces: list[str] = []
        for number, part in enumerate(parts):
            if number:
                pieces.append(UNKNOWN_SYMBOL)
            cut = self._processor.encode(part, out_type=str) if self.sentencepiece else part.split()
            pieces += [UNKNOWN_SYMBOL if piece in SPECIAL_SYMBOLS else piece for piece in cut]
        return pieces

    def spaced(self, piece: str) -> str:
        """A piece's text, with the space that `decode` puts before or after it."""
        if self.sentencepiece:
            return f" {UNKNOWN_WORD}" if piece == UNKNOWN_SYMBOL else piece.translate(_TO_TEXT)
        word = UNKNOWN_WORD if piece == UNKNOWN_SYMBOL else piece
        return f"{word} ".removesuffix(f"{BPE_JOINT} ")

    def decode(self, pieces: list[str]) -> str:
        if self.sentencepiece:  # as with `spaced`, but quicker: a search spells many texts
            unknown = f" {UNKNOWN_WORD}"
            return join_pieces("".join(unknown if x == UNKNOWN_SYMBOL else x for x in pieces))
        return "".join(map(self.spaced, pieces)).removesuffix(" ")
