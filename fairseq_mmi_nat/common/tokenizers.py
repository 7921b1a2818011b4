"""Which of sacrebleu's tokenisers finds the words of a text."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

from fairseq_mmi_nat.common.writing import Writing, has_unspaced, sample_text, unsegmented_writing
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

AUTO = "auto"
TOKENIZERS = ("13a", "none", "intl", "char", "zh", "ja-mecab", "ko-mecab", AUTO)
"""The choices of --tokenize: sacrebleu's tokenisers that need no download."""

USUAL = "13a"
PROPER: dict[Writing, str] = {"chinese": "zh", "japanese": "ja-mecab", "alphabetic": "char"}
_NAMES: dict[Writing, str] = {
    "chinese": "Chinese",
    "japanese": "Japanese",
    "alphabetic": "Thai or a script like it",
}


@cache
def open_tokenizer(name: str) -> Callable[[str], str]:
    """Return sacrebleu's tokeniser of that name, which puts spaces between the tokens."""
    from sacrebleu.metrics import BLEU

    try:
        return BLEU(tokenize=name).tokenizer
    except RuntimeError as error:
        raise UserError(
            f"the tokeniser {name} is not installed: run pip install 'sacrebleu[{name[:2]}]'"
        ) from error


@cache
def proper_tokenizer(writing: Writing) -> str:
    """Name the tokeniser for this writing, or `char` with a warning if that is not installed."""
    try:
        open_tokenizer(PROPER[writing])
    except UserError as error:
        logger.warning(f"warning: characters count as words, since {error}")
        return "char"
    return PROPER[writing]


def choose_tokenizer(asked: str, lines: Sequence[str]) -> str:
    if asked != AUTO:
        return asked
    writing = unsegmented_writing(sample_text(lines))
    return proper_tokenizer(writing) if writing else USUAL


def misfit(tokenizer: str, lines: Sequence[str], name: str) -> str | None:
    """Return a warning if the tokeniser plainly does not suit the script of the lines."""
    text = sample_text(lines)
    writing = unsegmented_writing(text)
    if writing and tokenizer not in (PROPER[writing], "char"):
        return (
            f"{name} is {_NAMES[writing]} without spaces, whose words the tokeniser {tokenizer} "
            f"does not find: give --tokenize {PROPER[writing]}"
        )
    if tokenizer in ("zh", "ja-mecab") and text.strip() and not has_unspaced(text):
        return (
            f"{name} holds no Chinese or Japanese, which the tokeniser {tokenizer} is for: "
            f"give --tokenize {USUAL}"
        )
    return None
