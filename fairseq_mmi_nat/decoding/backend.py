"""What the decoder asks of a back end: to run the networks, and hand over lattices and gains.

A token's gain is its pointwise mutual information (PMI) with the source, in nats: how much it
raises log p(x | y_t) above a token that says nothing about x.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, lru_cache
from pathlib import Path
from threading import get_ident
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.candidate import NBest, Tokens
from fairseq_mmi_nat.decoding.chain_lattice import ChainBuilder, ChainLattice
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions
from fairseq_mmi_nat.decoding.resolve import Capabilities
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.best_texts import BestTexts, GraphScores, Shape
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.search.graph.lengths import LengthWeights
from fairseq_mmi_nat.search.model1.table import Model1Table

Result = TypeVar("Result")
KEPT_SEARCHERS = 64


class Placed(NamedTuple):
    """The P tokens of some replies to one source, each with all that Eq. 7 knows of its place."""

    tokens: np.ndarray  # [P]
    positions: np.ndarray  # [P]
    lengths: np.ndarray  # [P] of the reply that holds it

    @classmethod
    def of(cls, tokens: np.ndarray, lengths: np.ndarray) -> "Placed":
        """From padded replies [N, T] and their lengths [N]."""
        rows, positions = (np.arange(tokens.shape[1]) < lengths[:, None]).nonzero()
        return cls(tokens[rows, positions], positions.copy(), lengths[rows])


class BackwardScores(NamedTuple):
    log_probs: np.ndarray  # [P] log p(x | y_t)
    gains: np.ndarray  # [P]


class Backend(ABC):
    """A set of loaded models. It holds no text of any one call: that is in a `Batch`."""

    parallel_batches = 1
    """How many batches the decoder may work on at once, each in a thread."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        capabilities: Capabilities,
        lm: NgramModel | None = None,
        table: Model1Table | str | None = None,
    ) -> None:
        """`lm` and `table`, which may be a file's name, serve where no flag names others."""
        self.vocabulary = vocabulary
        self.capabilities = capabilities
        self._lm = lm
        self._table = table
        self._read = lru_cache(lambda kind, path: kind.load(Path(path), vocabulary.symbols))
        self._searchers = lru_cache(KEPT_SEARCHERS)(self._new_searcher)

    @property
    def hands_over_scores(self) -> bool:
        """Whether it has one graph, whose scores of all tokens lie in the CPU's memory."""
        return True

    def language_model(self, options: DecodingOptions) -> NgramModel | None:
        return self._read(NgramModel, options.ngram_lm) if options.ngram_lm else self._lm

    def table(self, options: DecodingOptions) -> Model1Table | None:
        """IBM model 1's table, if the options or the models have one."""
        return self._table_at(options.counts_path)

    def _table_at(self, path: str | None) -> Model1Table | None:
        table = path or self._table
        return self._read(Model1Table, table) if isinstance(table, str) else table

    def searcher(self, *settings: Any) -> BestTexts:
        """`_new_searcher`'s result, kept for this thread, since allocating is slow."""
        return self._searchers(get_ident(), *settings)

    def _new_searcher(
        self,
        thread: int,
        search: GraphSearch,
        weights: LengthWeights,
        shape: Shape,
        lm: NgramModel,
        counts_path: str | None,
    ) -> BestTexts:
        table = self._table_at(counts_path) if search.gain_weight else None
        return BestTexts(search, weights, shape, lm, table, self.vocabulary.bans)

    def read_files(self, options: DecodingOptions) -> None:
        """Read what the options name now, so that a bad file is refused before any work."""
        self.language_model(options)
        if options.backward_model == COUNTS:
            self.table(options)

    def running(self) -> AbstractContextManager[Any]:
        """The context in which the methods of its batches are called."""
        return nullcontext()

    @abstractmethod
    def random(self) -> np.random.Generator:
        """Where the samples of a call come from that has no seed of its own."""

    @abstractmethod
    def batched(self, sizes: dict[int, int], options: DecodingOptions) -> Iterable[list[int]]:
        """Split rows, which are given with their sizes in tokens, into those that run together."""

    @abstractmethod
    def batch(self, sources: Sequence[Tokens]) -> "Batch":
        """Take up sources that the models can read whole."""

    def reply_vectors(self, replies: Sequence[Tokens]) -> np.ndarray:
        """[N, E] by the contrastive backward model. Times a turn's vector, each gives its PMI."""
        raise NotImplementedError


class Batch(ABC):
    """Sources that the networks read together. Every result is in the order of `sources`.

    A back end implements the methods of the kinds of system that its `Capabilities` can name.
    """

    def __init__(self, backend: Backend, sources: Sequence[Tokens]) -> None:
        self.backend = backend
        self.sources = sources
        self.rows = list(range(len(sources)))  # their places in the caller's list
        self.line_numbers: Sequence[int] | None = None  # from 1, where they are known
        self.seeds = [0] * len(sources)  # for sampling
        self.memo: dict[Hashable, Any] | None = None
        """Give it a dictionary before searching the batch again and again, as tuning does."""

    @property
    def source_lengths(self) -> list[int]:
        """The networks read a blank source as the one token </s>."""
        return [max(len(source), 1) for source in self.sources]

    @cached_property
    def source_arrays(self) -> list[np.ndarray]:
        return [np.array(source if len(source) else [EOS], np.int64) for source in self.sources]

    def cached(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Compute a step only once, if there is a memo. `key` holds all that the step depends on.

        Without a memo an iterator stays lazy, so only a part of the batch is in memory.
        """
        if self.memo is None:
            return compute()
        if key not in self.memo:
            result = compute()
            self.memo[key] = list(result) if isinstance(result, Iterator) else result
        return self.memo[key]

    def cached_search(
        self, setups: Sequence[SearchSetup], options: DecodingOptions, search: Callable[[], Result]
    ) -> Result:
        """`cached` for a search. One that samples or has penalties will not come again."""
        if self.memo is None or any(x.sampler or x.penalties is not None for x in setups):
            return search()
        return self.cached(("search", setups[0].constraints, options.search_key), search)

    @cached_property
    def turn_vectors(self) -> np.ndarray:
        """[B, E] the counterparts of `Backend.reply_vectors`."""
        raise NotImplementedError

    @abstractmethod
    def backward_scores(
        self, placed: Sequence[Placed], options: DecodingOptions
    ) -> list[BackwardScores]:
        """Score each source's tokens with the backward model that the options name."""

    @abstractmethod
    def graph_scores(self, options: DecodingOptions) -> Iterable[tuple[np.ndarray, GraphScores]]:
        """The sources [B, S] of each pass with its scores, if the back end `hands_over_scores`."""

    @abstractmethod
    def graph_lattices(
        self, options: DecodingOptions, constraints: Constraints
    ) -> Iterable[GraphLattice]:
        """Each source's graph, over its vertices' best tokens and those that constraints need."""

    @abstractmethod
    def graph_lattices_for(
        self, token_sets: Sequence[Sequence[np.ndarray]], options: DecodingOptions
    ) -> Iterable[Iterable[GraphLattice]]:
        """For each of a source's sets of tokens, a graph over at least those. Gains are 0."""

    def chain_builder(
        self, options: DecodingOptions, bounds: Sequence[tuple[int, int]], needed: np.ndarray
    ) -> ChainBuilder:
        """Encode the sources, and choose their lengths, each within its (shortest, longest)."""
        raise NotImplementedError

    def chain_lattices_for(
        self, replies: Sequence[Sequence[Tokens]], options: DecodingOptions
    ) -> Iterable[ChainLattice]:
        """Lattices whose one path is a reply: all of each source's replies, in their order."""
        raise NotImplementedError

    def beam_search(self, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
        """An autoregressive model has no lattice, so its back end does the search too."""
        raise NotImplementedError

    def with_ar_scores(self, nbest: NBest, options: DecodingOptions, backward: bool) -> NBest:
        """Give each candidate its `ar_forward`, and its `ar_backward` if `backward`."""
        raise NotImplementedError
