"""The Python interface that runs and packed models share: strings in, typed N-best lists out."""

import reprlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fairseq_mmi_nat.decoding import stock_flags
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.text import TextCodec, warn_of_cuts


@dataclass(frozen=True)
class Token:
    """What each model gave one sub-word, in nats; None where a model took no part."""

    piece: str
    forward: float
    backward_gain: float | None
    lm: float | None


@dataclass(frozen=True)
class Reply:
    text: str
    score: float
    parts: dict[str, float]
    tokens: tuple[Token, ...]


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise UserError(f"{reprlib.repr(text)} is not a string: give text, or a list of texts")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{reprlib.repr(text)} holds half a character: decode it again") from error
    return text


def _listed(texts: Iterable[str]) -> list[str]:
    """One string is one text, not a text for each of its letters."""
    several = isinstance(texts, Iterable) and not isinstance(texts, str | bytes)
    return [_text(text) for text in (texts if several else [texts])]


class Replier(ABC):
    """Methods take generation flags as keywords, for that call. Token ids lack </s>."""

    codec: TextCodec
    symbols: Sequence[str]
    kind: str  # "graph", "chain" or "beam"
    limit: int  # tokens in a line, </s> included
    loaded_options: DecodingOptions

    @abstractmethod
    def token_ids(self, text: str) -> list[int]:
        """Raw text as the training data was encoded."""

    def reply_ids(self, text: str) -> list[int]:
        """The same for a reply, whose side may have a dictionary of its own."""
        return self.token_ids(text)

    @abstractmethod
    def settle(self, options: DecodingOptions) -> DecodingOptions:
        """Fill in the defaults that depend on the models, and refuse what they cannot do."""

    @abstractmethod
    def candidates(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> NBest:
        """As `replies`, from token ids to token ids."""

    @abstractmethod
    def rescore(
        self, source: Sequence[int], replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        """Each reply in its place, scored as if the search had found it."""

    def generate(self, sentences: Any, **flags: Any) -> Any:
        """For a list of strings, each one's `nbest` best `Reply`s; for one string, its own."""
        if isinstance(sentences, str):
            return self.replies([sentences], **flags)[0]
        return self.replies(sentences, **flags)

    def replies(
        self, sentences: Sequence[str], first_line: int = 1, **flags: Any
    ) -> list[list[Reply]]:
        """`first_line` is the number of the first sentence, for warnings and the side file."""
        found = self.candidates(list(map(self.token_ids, _listed(sentences))), first_line, **flags)
        return [[self.reply(candidate) for candidate in group] for group in found]

    def best_tokens(
        self, sources: Sequence[Sequence[int]], first_line: int = 1, **flags: Any
    ) -> list[tuple[int, ...]]:
        return [group[0].tokens for group in self.candidates(sources, first_line, **flags)]

    def translate(self, sentences: Any, **flags: Any) -> Any:
        """The best reply's text, for a string or for each of a list."""
        if isinstance(sentences, str):
            return self.translate([sentences], **flags)[0]
        sources = [self.token_ids(sentence) for sentence in _listed(sentences)]
        return [self.text(tokens) for tokens in self.best_tokens(sources, **flags)]

    sample = translate

    def rerank(self, source: str, candidates: Sequence[str], **flags: Any) -> list[Reply]:
        """Candidates from anywhere, best first: by Eq. 3 with an AR model, otherwise by Eq. 7."""
        candidates = _listed(candidates)
        options, asked = self.options(**flags), self.token_ids(_text(source))
        warn_of_cuts(np.array([len(asked) + 1]), self.limit, "source")
        scored = self.rescore(asked, [self.reply_ids(text) for text in candidates], options)
        pairs = zip(scored, candidates, strict=True)
        ranked = [replace(self.reply(candidate), text=text) for candidate, text in pairs]
        return sorted(ranked, key=lambda reply: -reply.score)

    def text(self, tokens: Iterable[int]) -> str:
        return self.codec.decode([self.symbols[token] for token in tokens])

    @cached_property
    def changeable(self) -> set[str]:
        """The flags that one call can set."""
        return {field.name for field in fields(DecodingOptions)} - {"backward_path", "lexical_path"}

    def options(self, **flags: Any) -> DecodingOptions:
        if unknown := set(flags) - self.changeable:
            raise UserError(
                f"{', '.join(sorted(unknown))} cannot be set for one call: "
                "check its spelling, or give it to load()"
            )
        options = replace(self.loaded_options, **flags)
        typed = {name: getattr(options, name) for name in flags}
        if typed.keys() & stock_flags.TABLE.keys():
            typed["max_len_a"] = options.max_len_a
            options = replace(
                options, **stock_flags.as_ours(typed, self.kind, False, False, [*flags])
            )
        self.settle(options)
        return options

    def reply(self, candidate: Candidate) -> Reply:
        nat, absent = candidate.nat, [None] * len(candidate.tokens)
        columns = (
            [self.symbols[token] for token in candidate.tokens],
            (nat.forward if nat else candidate.token_log_probs()).tolist(),
            absent if nat is None or nat.gain is None else nat.gain.tolist(),
            absent if nat is None or nat.lm is None else nat.lm.tolist(),
        )
        tokens = tuple(Token(*values) for values in zip(*columns, strict=False))
        return Reply(self.text(candidate.tokens), candidate.score, candidate.parts(), tokens)
