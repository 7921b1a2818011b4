"""What each kind of model implements in order to decode: from sources to candidates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from fairseq_mmi_nat.backends.torch.ensemble import Ensemble
from fairseq_mmi_nat.decoding.candidate import Candidate
from fairseq_mmi_nat.decoding.controls import Controller
from fairseq_mmi_nat.decoding.course import Course
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions
from fairseq_mmi_nat.decoding.stages import Stage
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.model1 import Model1Backward
from fairseq_mmi_nat.search import Model1Table, NgramModel
from fairseq_mmi_nat.tensors import Sentences
from fairseq_mmi_nat.text.codec import TextCodec, is_special

BeamSearch = Callable[[list[Any], DecodingOptions], Any]
"""Makes fairseq's generator for the given AR forward models."""
Spell = Callable[[list[str]], str]


class Resources:
    """The models, the vocabulary, and the files that flags name, each of them read once."""

    def __init__(
        self,
        ensemble: Ensemble,
        symbols: Sequence[str],
        beam_search: BeamSearch,
        spell: Spell = " ".join,
        target_size: int | None = None,
        codec: TextCodec | None = None,
    ) -> None:
        """The symbols past `target_size` stand only in sources."""
        self.ensemble, self.beam_search, self.spell = ensemble, beam_search, spell
        self.symbols = list(symbols)  # a copy: fairseq-generate adds words to its dictionary
        size = target_size or len(symbols)
        self.banned = torch.tensor(
            [i for i, symbol in enumerate(symbols) if i >= size or is_special(i, symbol)]
        )
        self.controller = Controller(self.symbols, codec or TextCodec(), target_size)
        self._language_models: dict[str, NgramModel] = {}
        self._tables: dict[str, Model1Table] = {}

    def text(self, tokens: Sequence[int]) -> str:
        return self.spell([self.symbols[token] for token in tokens])

    def language_model(self, options: DecodingOptions) -> NgramModel | None:
        if not (path := options.ngram_lm):
            return None
        if path not in self._language_models:
            self._language_models[path] = NgramModel.load(Path(path), self.symbols)
        return self._language_models[path]

    def backward_models(self, options: DecodingOptions) -> list[BackwardScorer]:
        """Those of single tokens that the settled options choose."""
        trained = self.ensemble.trained_backward_models(options.backward_model)
        if trained or options.backward_model != COUNTS:
            return trained
        return [Model1Backward(self.table(str(options.counts_path)), options.echo_discount)]

    def table(self, path: str) -> Model1Table:
        if path not in self._tables:
            self._tables[path] = Model1Table.load(Path(path), self.symbols)
        return self._tables[path]


class Proposer(ABC):
    def __init__(self, resources: Resources) -> None:
        self.resources, self.ensemble = resources, resources.ensemble

    @abstractmethod
    def stages(
        self, options: DecodingOptions, given: dict[str, Any], courses: Sequence[Course] = ()
    ) -> list[Stage]:
        """From `Sentences` to an `NBest`: the final one, or what the reranker is to weigh.

        `given` holds the keywords of fairseq's call to the generator. `courses`, if any, are one
        for each source.
        """

    @abstractmethod
    def score(
        self, source: Sentences, replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        """One given reply for each source, scored as if the search had found it."""
