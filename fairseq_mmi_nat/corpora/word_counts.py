"""Counting a turn's words for the bounds of `extract`, also where no spaces stand between them."""

import logging
from collections.abc import Callable, Sequence
from functools import cache

from fairseq_mmi_nat.common.tokenizers import AUTO, misfit, open_tokenizer, proper_tokenizer
from fairseq_mmi_nat.common.writing import (
    Writing,
    has_unspaced,
    is_segmented,
    sample_text,
    unspaced_writing,
)

logger = logging.getLogger(__name__)


def _count(tokenizer: str, text: str) -> int:
    """Punctuation counts only where it stands between spaces, as in any other text."""
    tokenize = open_tokenizer(tokenizer)
    parts = (tokenize(part).split() for part in text.split())
    return sum(sum(any(map(str.isalnum, token)) for token in part) or 1 for part in parts)


def word_counter(tokenizer: str, sample: Sequence[str]) -> Callable[[str], int] | None:
    """None where the spaces give the words. `sample` holds the first turns."""
    if tokenizer != AUTO:
        if warning := misfit(tokenizer, sample, "the input"):
            logger.warning(f"warning: {warning}")
        return lambda text: _count(tokenizer, text)
    if is_segmented(sample_text(sample)):
        return None
    # A short Japanese turn may have no kana, and look like Chinese.
    is_japanese = unspaced_writing(sample_text([*filter(has_unspaced, sample)])) == "japanese"

    @cache
    def announced(writing: Writing) -> str:
        name = proper_tokenizer(writing)
        unit = "" if name == "ja-mecab" else ", for which each character is a word"
        logger.info(f"text without spaces is measured by the tokeniser {name}{unit}")
        return name

    def count(text: str) -> int:
        if not has_unspaced(text):
            return len(text.split())
        writing = unspaced_writing(text) or "chinese"
        return _count(
            announced("japanese" if is_japanese and writing == "chinese" else writing), text
        )

    return count
