"""Texts against a model's count of tokens."""

from bisect import bisect_left
from itertools import filterfalse

from fairseq_mmi_nat.decoding.requests import Request
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.service.refusals import Refusal
from fairseq_mmi_nat.text.history import as_source

LONGEST_WORD = 64  # characters to look ahead: a whole word may take fewer tokens than its start


def check_fits(tokens: int, vocabulary: Vocabulary, param: str) -> None:
    """The model would cut the text, and only its log would tell."""
    if tokens > (most := vocabulary.longest_source):
        message = f"{param} has {tokens} tokens, and the model reads at most {most}: shorten it"
        raise Refusal(message, param, code="context_length_exceeded")


def tokens_read(request: Request, vocabulary: Vocabulary, param: str, splits: bool = False) -> int:
    """How many tokens the model reads. Unless it `splits` it, the last turn `param` must fit."""
    said = request.said
    source = said if isinstance(said, str) else as_source(said, vocabulary.context_turns)
    tokens = len(vocabulary.source_ids(source))
    if not splits:
        check_fits(tokens, vocabulary, param)
    return tokens


def opening(text: str, tokens: int, vocabulary: Vocabulary) -> str:
    """The longest start of a text within so many tokens. Decoding its ids might respell it."""

    def is_too_long(end: int) -> bool:
        return len(vocabulary.reply_ids(text[:end].rstrip())) > tokens

    near = bisect_left(range(len(text)), True, key=is_too_long)
    ends = range(min(near + LONGEST_WORD, len(text)), 0, -1)
    return text[: next(filterfalse(is_too_long, ends), 0)].rstrip()
