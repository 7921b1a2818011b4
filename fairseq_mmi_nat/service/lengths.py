"""Texts against a model's count of tokens."""

from fairseq_mmi_nat.decoding.requests import Request
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.service.refusals import Refusal
from fairseq_mmi_nat.text.history import as_source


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
    starts = (text[:end].rstrip() for end in range(len(text), 0, -1))
    return next((start for start in starts if len(vocabulary.reply_ids(start)) <= tokens), "")
