"""How text becomes the tokens that are measured."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_mmi_nat.common.tokenizers import AUTO, TOKENIZERS
from fairseq_mmi_nat.errors import UserError, import_extra

Tokens = tuple[str, ...]
References = Sequence[str] | Sequence[Sequence[str]]
"""One reference for each test line or, as in sacrebleu, several such lists."""

_SUBWORD_MARK = re.compile(r"\S@@(?:\s|$)|\u2581")
_COMPOUND_HYPHEN = re.compile(r"(\S)-(\S)")


@dataclass(frozen=True)
class ScoringOptions:
    tokenize: str = AUTO
    """The sacrebleu tokeniser, for BLEU and for every measure that counts tokens.

    "auto" is 13a, but for references in a script without spaces.
    """
    lowercase: bool = False
    """Ignore case in BLEU and chrF. The other measures always do."""
    stopwords: frozenset[str] | None = None
    """None stands for scikit-learn's English list, or for no list if the text is not English."""
    tokenized_bleu: str | None = None
    """Add tokenised BLEU: the language for Moses's tokeniser, or "none" for tokenised text."""
    compound_split: bool = False
    """Split hyphenated words for tokenised BLEU, as WMT En-De papers do."""

    def __post_init__(self) -> None:
        if self.tokenize not in TOKENIZERS:
            raise UserError(f"{self.tokenize} is no tokeniser: choose from {', '.join(TOKENIZERS)}")
        if self.tokenized_bleu is not None and not re.fullmatch(
            "none|[a-z]{2,3}", self.tokenized_bleu
        ):
            raise UserError(
                f"--tokenized-bleu got {self.tokenized_bleu}: give a language code such as de, "
                "or none for text that is tokenised already"
            )
        if self.compound_split and self.tokenized_bleu is None:
            raise UserError("--compound-split applies to tokenised BLEU: add --tokenized-bleu LANG")


def reference_sets(references: References) -> list[list[str]]:
    """One list of lines for each reference, however many were given."""
    lines = [line for line in references if isinstance(line, str)]
    sets = [lines] if lines else [list(own) for own in references]
    if not any(sets):
        raise UserError("the references are empty: give a file with one reference a line")
    is_mixed = 0 < len(lines) < len(references)
    if is_mixed or not all(isinstance(line, str) for own in sets for line in own):
        raise UserError("the references must be a list of lines, or a list of such lists")
    for number, own in enumerate(sets, 1):
        if len(own) != len(sets[0]):
            raise UserError(
                f"reference {number} has {len(own)} lines and the first has {len(sets[0])}: "
                "give each reference one line for each test line"
            )
    return sets


def english_stopwords() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS  # slow to import

    return ENGLISH_STOP_WORDS


def split_compounds(line: str) -> str:
    """The substitution of fairseq's compound_split_bleu.sh."""
    return _COMPOUND_HYPHEN.sub(r"\1 ##AT##-##AT## \2", line)


def tokenized_bleu_preparer(language: str, compound_split: bool) -> Callable[[str], str]:
    """Return what both sides go through before tokenised BLEU splits them at spaces."""
    moses = None
    if language != "none":
        moses = import_extra("sacremoses", "moses").MosesTokenizer(language)

    def prepare(line: str) -> str:
        if moses is not None:
            line = moses.tokenize(line, escape=False, return_str=True)
        return split_compounds(line) if compound_split else line

    return prepare


def count_subword_lines(lines: Sequence[str]) -> int:
    """Count the lines that still hold the marks of BPE or SentencePiece."""
    return sum(_SUBWORD_MARK.search(line) is not None for line in lines)
