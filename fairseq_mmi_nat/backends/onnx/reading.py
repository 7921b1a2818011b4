"""A pack's pretrained encoder and contrastive model, which read each turn or reply alone."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from fairseq_mmi_nat.backends.onnx.archive import coarse
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.text.history import AGES, ages_of_rows, split_turns, turn_marks

RECENT_TEXTS = 256  # whose states are kept: a conversation's turns come again


class Reader:
    """Gives a text its states [S, H]: the encoder's, or without one its tokens' embeddings."""

    def __init__(self, pack: Pack, networks: Networks, vocabulary: Vocabulary) -> None:
        self.networks = networks
        self.vocabulary = vocabulary
        self.longest = pack.about.longest + 1
        self.is_int8 = pack.about.precision == "int8"
        self.marks = turn_marks(pack.symbols)
        self.tokenizer = None
        if pack.tokenizer:
            from tokenizers import Tokenizer  # only here, so that other packs start sooner

            self.tokenizer = Tokenizer.from_buffer(pack.tokenizer)
        stored = () if pack.reply_vectors is None else pack.reply_vectors
        self._stored = dict(zip(pack.replies, stored, strict=False))
        self._encoded = lru_cache(RECENT_TEXTS)(self._encode)

    def graph_inputs(self, source: Tokens) -> dict[str, np.ndarray]:
        """What a graph with a pretrained encoder reads in place of the source's tokens."""
        turns = self._turn_states(source)
        rows = {"states": np.concatenate(turns), "ages": ages_of_rows(turns)}
        return {name: x[-self.longest :] for name, x in rows.items()}

    def turn_vector(self, source: Tokens) -> np.ndarray:
        turns = self._turn_states(source)[::-1][:AGES]
        means = np.zeros((AGES, turns[0].shape[1]), np.float32)
        means[: len(turns)] = [states.mean(0) for states in turns]
        return self.networks.run("turn", means=means[None])[0][0]

    def reply_vector(self, reply: Tokens) -> np.ndarray:
        text = self.vocabulary.whole_text(reply)
        if (stored := self._stored.get(text)) is not None:
            return stored
        states = self._encoded(text) if self.tokenizer else self._embedded(reply)
        vector = self.networks.run("reply", means=states.mean(0, keepdims=True))[0][0]
        return coarse(vector) if self.is_int8 else vector  # as the stored ones are

    def _turn_states(self, source: Tokens) -> list[np.ndarray]:
        if self.tokenizer:
            return list(map(self._encoded, self.vocabulary.turn_texts(source)))
        return list(map(self._embedded, split_turns(source, self.marks)))

    def _encode(self, text: str) -> np.ndarray:
        assert self.tokenizer
        tokens = np.array(self.tokenizer.encode(text).ids or [0], np.int64)
        return self.networks.run("pretrained", tokens=tokens)[0]

    def _embedded(self, tokens: Sequence[int]) -> np.ndarray:
        return self.networks.run("bag", tokens=np.array(list(tokens) or [EOS], np.int64))[0]
