"""A model's tokens: from text to ids and back."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.text.codec import CorpusFacts, TextCodec, is_special
from fairseq_mmi_nat.text.history import newest_pieces, newest_turns, turn_marks, turns_of


class Misspelt(list[int]):
    """Token ids that hold <unk>, with the text that they stand for.

    A pretrained encoder has a tokeniser of its own, which may know what the dictionary does not.
    """

    def __init__(self, tokens: Iterable[int], text: str) -> None:
        super().__init__(tokens)
        self.text = text


class Vocabulary:
    """The joint dictionary of sources and replies, with its sub-word model. Ids lack </s>."""

    def __init__(
        self,
        symbols: Sequence[str],
        codec: TextCodec,
        longest_source: int,
        context_turns: int = 0,
        target_size: int | None = None,
        source_tokens: Iterable[int] | None = None,
        facts: CorpusFacts | None = None,
    ) -> None:
        """
        Args:
            longest_source: the most tokens of a source that the model reads.
            context_turns: the most turns that stood before a turn in training.
            target_size: where each side has a dictionary, the ids from here on are only read.
            source_tokens: in that case, the ids of the source's dictionary.
        """
        self.symbols = list(symbols)  # a copy: fairseq-generate adds words to its dictionary
        self.codec = codec
        self.facts = facts or CorpusFacts()
        self.longest_source = longest_source
        self.context_turns = context_turns
        self.target_size = target_size or len(symbols)
        readable = range(len(symbols)) if source_tokens is None else source_tokens
        self._source_ids = {symbols[token]: token for token in readable}
        self._reply_ids = {symbols[token]: token for token in range(self.target_size)}
        self._turn_marks = turn_marks(symbols)

    def __len__(self) -> int:
        return len(self.symbols)

    @cached_property
    def writable(self) -> np.ndarray:
        """[V] whether a reply may hold each token."""
        special = np.array([is_special(*entry) for entry in enumerate(self.symbols)])
        return ~special & (np.arange(len(self)) < self.target_size)

    @cached_property
    def bans(self) -> np.ndarray:
        """[V] to add to scores: -inf for each token that is not `writable`."""
        return np.where(self.writable, 0, -np.inf).astype(np.float32)

    def source_ids(self, text: str) -> list[int]:
        """Encode a source as the training data was, without the oldest turns that do not fit."""
        text = self.codec.redact(text)
        pieces = self.codec.encode(text)
        kept = newest_pieces(pieces, self.longest_source) if self.context_turns else pieces
        tokens = [self._source_ids.get(piece, UNK) for piece in kept]
        return self._with_text(tokens, text) if len(kept) == len(pieces) else tokens

    def reply_ids(self, text: str) -> list[int]:
        return self._with_text([self._reply_ids.get(x, UNK) for x in self.codec.encode(text)], text)

    def given_ids(self, reply: str) -> list[int]:
        """Encode a reply that is to be scored, as its like stood among the training targets."""
        return self.reply_ids(self.codec.redact(reply))

    def has_token(self, symbol: str) -> bool:
        return symbol in self._reply_ids

    def _with_text(self, tokens: list[int], text: str) -> list[int]:
        return Misspelt(tokens, self.codec.normalise(text)) if UNK in tokens else tokens

    def newest_turns(self, source: Sequence[int]) -> Sequence[int]:
        """Drop the oldest turns that do not fit. The newest stays, even if it is too long."""
        return newest_turns(source, self.longest_source, self._turn_marks)

    def as_in_training(self, source: Sequence[int]) -> Sequence[int]:
        """With <unk> for each word that was hidden as rare: the model never saw one spelt out."""
        rare = self.codec.rare_words
        turns = self.turn_texts(source) if rare.common is not None else []
        if (hidden := list(map(rare.hidden, turns))) == turns:
            return source
        pieces = self.codec.encode(f" {TURN_SEPARATOR} ".join(hidden))[: self.longest_source]
        return Misspelt((self._source_ids.get(x, UNK) for x in pieces), self.whole_text(source))

    def cut(self, tokens: Sequence[int]) -> Sequence[int]:
        """At most as many tokens as the model reads."""
        return tokens if len(tokens) <= self.longest_source else tokens[: self.longest_source]

    def whole_text(self, tokens: Sequence[int]) -> str:
        """`text`, with the characters that the dictionary lacks where those are known."""
        return tokens.text if isinstance(tokens, Misspelt) else self.text(tokens)

    def turn_texts(self, source: Sequence[int]) -> list[str]:
        """A source's turns, oldest first."""
        return turns_of(self.whole_text(source))

    def reply_text(self, candidate: Candidate, prefix: str | None) -> str:
        """A prefix stands as it was typed, even where the model would spell it otherwise."""
        if candidate.text is not None:
            return candidate.text
        text = candidate.grounded or self.text(candidate.tokens)
        if prefix and text.startswith(spelt := self.text(self.reply_ids(prefix))):
            return " ".join(prefix.strip().splitlines()).replace("\t", " ") + text[len(spelt) :]
        return text

    def text(self, tokens: Iterable[int]) -> str:
        return self.codec.decode([self.symbols[token] for token in tokens])
