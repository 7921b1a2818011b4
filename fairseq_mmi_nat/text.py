"""Between users' text and a run's tokens."""

import logging
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import UNKNOWN_WORD
from fairseq_mmi_nat.records import read_record, write_record

logger = logging.getLogger(__name__)

CORPUS_FACTS = "corpus.json"
COUNTS_FILE = "counts.npz"
SENTENCEPIECE_MODEL = "sentencepiece.model"
SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
END_SYMBOL = "</s>"
UNKNOWN_SYMBOL = "<unk>"
WORD_START = "\u2581"
BPE_JOINT = "@@"
NAMED_LINES = 10


def is_special(index: int, symbol: str) -> bool:
    """fairseq's symbols, its fillers that pad a dictionary, and the mark between turns."""
    return (
        index < len(SPECIAL_SYMBOLS) or symbol.startswith("madeupword") or TURN_SEPARATOR in symbol
    )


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

    @classmethod
    def of(cls, data_bin: Path) -> "CorpusFacts":
        stored = read_record(data_bin / CORPUS_FACTS)
        return cls(**{field.name: stored.get(field.name, field.default) for field in fields(cls)})

    def save(self, data_bin: Path) -> None:
        write_record(data_bin / CORPUS_FACTS, asdict(self))


@dataclass(frozen=True)
class TextCodec:
    """With a SentencePiece model, raw text; without one, words or `@@ ` pieces as they stand."""

    sentencepiece: Path | bytes | None = None
    normaliser: str | None = None

    @classmethod
    def of(cls, data_bin: Path) -> "TextCodec":
        model = data_bin / SENTENCEPIECE_MODEL
        return cls(model if model.exists() else None, CorpusFacts.of(data_bin).normaliser)

    @cached_property
    def _processor(self) -> Any:
        from sentencepiece import SentencePieceProcessor

        if isinstance(self.sentencepiece, bytes):
            return SentencePieceProcessor(model_proto=self.sentencepiece)
        try:
            return SentencePieceProcessor(model_file=str(self.sentencepiece))
        except (OSError, RuntimeError) as error:
            raise UserError(f"{self.sentencepiece} is damaged: copy the run again") from error

    def normalise(self, line: str) -> str:
        line = " ".join(line.split())
        return NORMALISERS[self.normaliser](line) if self.normaliser else line

    def encode(self, line: str) -> list[str]:
        # SentencePiece drops control characters, and a line of them alone is still not blank.
        return self.segment(self.normalise(line)) or [UNKNOWN_SYMBOL] * bool(line.strip())

    def segment(self, normalised: str) -> list[str]:
        """Text that spells a special symbol never becomes that symbol."""
        pieces: list[str] = []
        for number, part in enumerate(normalised.split(UNKNOWN_WORD)):
            if number:
                pieces.append(UNKNOWN_SYMBOL)
            found = (
                self._processor.encode(part, out_type=str) if self.sentencepiece else part.split()
            )
            pieces += [UNKNOWN_SYMBOL if piece in SPECIAL_SYMBOLS else piece for piece in found]
        return pieces

    def decode(self, pieces: list[str]) -> str:
        if self.sentencepiece:
            unknown = f" {UNKNOWN_WORD}"
            text = "".join(unknown if piece == UNKNOWN_SYMBOL else piece for piece in pieces)
            return " ".join(text.replace(WORD_START, " ").split())
        words = (UNKNOWN_WORD if piece == UNKNOWN_SYMBOL else piece for piece in pieces)
        return " ".join(words).replace(f"{BPE_JOINT} ", "").removesuffix(BPE_JOINT)
