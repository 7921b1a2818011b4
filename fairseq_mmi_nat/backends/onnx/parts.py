"""A pack's networks and tables, ready to run. They never change, so threads share them."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import onnxruntime

from fairseq_mmi_nat.backends.onnx.lexical import LexicalGains
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions
from fairseq_mmi_nat.search import Model1Table, NgramModel
from fairseq_mmi_nat.search.model1.table import Model1Gains
from fairseq_mmi_nat.text.codec import TextCodec, is_special

Gains = Model1Gains | LexicalGains
Search = Callable[[DecodingOptions, Course], list[Candidate]]
"""Of one source's lattice."""


def open_network(onnx: bytes, threads: int) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4  # errors are raised, and need not be printed too
    settings.enable_mem_pattern = False  # planned for each shape, and shapes seldom repeat
    # Idle workers would otherwise spin, on the cores that other lines' searches need.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(onnx, settings, ["CPUExecutionProvider"], enable_fallback=0)


class Parts:
    def __init__(self, pack: Pack, lm: NgramModel, threads: int) -> None:
        self.about, self.symbols = pack.about, pack.symbols
        self.outputs, self.shortlist = pack.outputs, pack.shortlist
        self.counts, self.lexical_unigram = pack.counts, pack.lexical_unigram
        facts = pack.about.facts
        self.codec = TextCodec(pack.sentencepiece, facts.normaliser, facts.text_edition)
        self.networks = {name: open_network(x, threads) for name, x in pack.networks.items()}
        self.lm = lm
        self.bans = np.array([-np.inf if is_special(*x) else 0 for x in enumerate(pack.symbols)])
        self._as_output = np.full(len(pack.symbols), UNK)
        self._as_output[pack.outputs] = pack.outputs
        self._named_lm = lru_cache(lambda path: NgramModel.load(Path(path), self.symbols))
        self._named_table = lru_cache(lambda path: Model1Table.load(Path(path), self.symbols))

    def text(self, tokens: Sequence[int]) -> str:
        return self.codec.decode([self.symbols[token] for token in tokens])

    def language_model(self, options: DecodingOptions) -> NgramModel:
        return self._named_lm(options.ngram_lm) if options.ngram_lm else self.lm

    def table(self, options: DecodingOptions) -> Model1Table | None:
        return self._named_table(options.counts_path) if options.counts_path else self.counts

    def gains(self, source: np.ndarray, options: DecodingOptions) -> Gains | None:
        """Those of the backward model that the settled options choose."""
        if options.backward_model == COUNTS and (table := self.table(options)):
            return Model1Gains(table, source, options.echo_discount)
        if self.lexical_unigram is None or self.about.lexical_tension is None:
            return None
        (ratios,) = self.networks["lexical"].run(None, {"source": source})
        neutral = float(self.lexical_unigram[source].sum())
        return LexicalGains(ratios, neutral, self.about.lexical_tension)

    def known(self, tokens: np.ndarray) -> np.ndarray:
        """<unk> stands for a token that the network cannot emit."""
        return self._as_output[tokens]

    def vocabulary(self, source: np.ndarray, needed: np.ndarray | None = None) -> np.ndarray:
        """[W] the tokens that the network scores for this source, ascending."""
        if self.shortlist is None:
            return self.outputs
        tokens = self.shortlist.tokens(source)
        return tokens if needed is None else np.union1d(tokens, self.known(needed))

    def emit(self, network: str, vocabulary: np.ndarray, **inputs: np.ndarray) -> list[np.ndarray]:
        """Run a network that ends in the output layer."""
        shortlist = {} if self.shortlist is None else {"vocabulary": vocabulary}
        return self.networks[network].run(None, inputs | shortlist)
