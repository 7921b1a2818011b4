"""The back end of a packed model: its networks, run by ONNX Runtime on the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.backends.onnx.archive import as_damage
from fairseq_mmi_nat.backends.onnx.chain import LatticeBuilder
from fairseq_mmi_nat.backends.onnx.graph import GraphPass
from fairseq_mmi_nat.backends.onnx.lexical import Gains, LexicalGains
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.backends.onnx.pack import Pack
from fairseq_mmi_nat.backends.onnx.reading import Reader
from fairseq_mmi_nat.common.forks import Lineage
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.backend import Backend, BackwardScores, Batch, Placed
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.chain_lattice import ChainLattice, given_lengths, likeliest_lengths
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, Constraints
from fairseq_mmi_nat.decoding.graph import needs_token_gains
from fairseq_mmi_nat.decoding.options import COUNTS, DecodingOptions
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.errors import warn_once
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.search.model1.table import Model1Gains
from fairseq_mmi_nat.text.codec import TextCodec

LINES_AT_ONCE, TOKENS_AT_ONCE = 16, 1024


class OnnxBackend(Backend):
    """The networks, language model and backward model of one `.mmi` file, ready to run.

    A network reads each line alone, since int8 quantization scales its inputs by their range.
    Beside other lines, a reply would depend on those.
    """

    def __init__(self, path: Path, threads: int = 1, seed: int | None = None) -> None:
        pack = Pack.read(path)
        self.about = about = pack.about
        self.parallel_batches = threads
        self._seed, self._lineage = seed, Lineage()
        self._random: dict[tuple[int, ...], np.random.Generator] = {}  # by process
        self.replies, self.lexicon = pack.replies, pack.lexicon
        self.lexical_unigram = pack.lexical_unigram
        with as_damage(path):
            codec = TextCodec.with_facts(about.facts, pack.sentencepiece, pack.common_words)
            codec.encode("")  # reads the sub-word model
            vocabulary = Vocabulary(
                pack.symbols,
                codec,
                about.longest,
                about.facts.context_turns,
                about.target_size,
                None if pack.inputs is None else pack.inputs.tolist(),
                about.facts,
            )
            # The n-grams go before the networks open, which lowers the peak of memory.
            self.lm = NgramModel.of(pack.lm, len(pack.symbols))
            pack = replace(pack, lm=[])
            self.networks = Networks(pack, vocabulary.writable, threads)
            self.reader = Reader(pack, self.networks, vocabulary)
        super().__init__(vocabulary, about.capabilities, self.lm, pack.counts)

    def random(self) -> np.random.Generator:
        if (path := self._lineage.path()) not in self._random:
            self._random.setdefault(path, self._lineage.generator(self._seed))  # threads may race
        return self._random[path]

    def batched(self, sizes: dict[int, int], options: DecodingOptions) -> list[list[int]]:
        """A graph's lines go in groups, enough for all threads. A chain takes one at a time."""
        rows, most = list(sizes), 1
        if self.capabilities.kind == "graph" and options.top_tokens:  # or each lattice is large
            most = TOKENS_AT_ONCE // max(sizes.values(), default=1)
        step = max(1, min(most, LINES_AT_ONCE, len(rows) // self.parallel_batches))
        return [rows[start : start + step] for start in range(0, len(rows), step)]

    def batch(self, sources: Sequence[Tokens]) -> Batch:
        return OnnxLine(self, sources) if len(sources) == 1 else OnnxLines(self, sources)

    def reply_vectors(self, replies: Sequence[Tokens]) -> np.ndarray:
        return np.stack(list(map(self.reader.reply_vector, replies)))


class OnnxLines(Batch):
    """A graph's sources. Each step is done for all in turn, so its weights stay in the cache."""

    def __init__(self, backend: OnnxBackend, sources: Sequence[Tokens]) -> None:
        super().__init__(backend, sources)
        self.lines = [OnnxLine(backend, [source]) for source in sources]

    @cached_property
    def turn_vectors(self) -> np.ndarray:
        return np.concatenate([line.turn_vectors for line in self.lines])

    def backward_scores(
        self, placed: Sequence[Placed], options: DecodingOptions
    ) -> list[BackwardScores]:
        lines = zip(self.lines, placed, strict=True)
        return [line.backward_scores([own], options)[0] for line, own in lines]

    def graph_lattices(
        self, options: DecodingOptions, constraints: Constraints
    ) -> list[GraphLattice]:
        return [line.graph_lattices(options, constraints)[0] for line in self.lines]

    def graph_lattices_for(
        self, token_sets: Sequence[Sequence[np.ndarray]], options: DecodingOptions
    ) -> Iterator[Iterator[GraphLattice]]:
        lines = zip(self.lines, token_sets, strict=True)
        return (line.graph_lattices_for([own], options)[0] for line, own in lines)


class OnnxLine(Batch):
    """A batch of one source."""

    backend: OnnxBackend

    def __init__(self, backend: OnnxBackend, sources: Sequence[Tokens]) -> None:
        super().__init__(backend, sources)
        (source,) = sources
        self.source = np.array(source if len(source) else [EOS], np.int64)
        backend.lm.check_tokens(self.source)
        self.networks = backend.networks
        self._lexical: LexicalGains | None = None

    def gains(self, options: DecodingOptions) -> Gains | None:
        """The per-token backward model that --backward-model selects, for this source."""
        if options.backward_model == COUNTS and (table := self.backend.table(options)):
            return Model1Gains(table, self.source, options.echo_discount)
        unigram, tension = self.backend.lexical_unigram, self.backend.about.lexical_tension
        if self._lexical is None and unigram is not None and tension is not None:
            (ratios,) = self.networks.run("lexical", source=self.source)
            self._lexical = LexicalGains(ratios, float(unigram[self.source].sum()), tension)
        return self._lexical

    @cached_property
    def turn_vectors(self) -> np.ndarray:
        return self.backend.reader.turn_vector(self.sources[0])[None]

    def _graph_pass(self, needed: np.ndarray) -> GraphPass:
        inputs = self.backend.reader.graph_inputs(self.sources[0])
        return GraphPass(self.networks, self.source, needed, inputs)

    def backward_scores(
        self, placed: Sequence[Placed], options: DecodingOptions
    ) -> list[BackwardScores]:
        backward = self.gains(options)
        assert backward is not None
        gains = backward.placed(*placed[0])
        return [BackwardScores(gains + backward.neutral(), gains)]

    def graph_lattices(
        self, options: DecodingOptions, constraints: Constraints
    ) -> list[GraphLattice]:
        graph = self._graph_pass(constraints.needed)
        backward = self.gains(options) if needs_token_gains(options) else None
        return [graph.best_lattice(backward, options, constraints)]

    def graph_lattices_for(
        self, token_sets: Sequence[Sequence[np.ndarray]], options: DecodingOptions
    ) -> list[Iterator[GraphLattice]]:
        """Replies within the shortlist share a pass. Each other one has its own, as in a search."""
        usual = self.cached("graph", lambda: self._graph_pass(UNCONSTRAINED.needed))
        tokens = np.unique(np.concatenate([UNCONSTRAINED.needed, *token_sets[0]]))
        is_listed = np.isin(self.networks.known(tokens), usual.vocabulary)
        shared = usual.lattice(tokens[is_listed], np.zeros(is_listed.sum()))
        unlisted = set(tokens[~is_listed].tolist())
        if unlisted and options.replies:
            warn_once("a reply set is slow with this pack's shortlist: pack with --shortlist 0")

        def lattice(tokens: np.ndarray) -> GraphLattice:
            if unlisted.isdisjoint(tokens.tolist()):
                return shared
            return self._graph_pass(tokens).lattice(tokens, np.zeros(len(tokens)))

        return [map(lattice, token_sets[0])]

    def chain_builder(
        self, options: DecodingOptions, bounds: Sequence[tuple[int, int]], needed: np.ndarray
    ) -> LatticeBuilder:
        states, log_probs = self.networks.run("encoder", source=self.source)
        chosen = likeliest_lengths(log_probs, options.length_beam, options.length_shift, bounds)
        return LatticeBuilder(
            self.networks, self.source, states, self.gains(options), chosen, needed
        )

    def chain_lattices_for(
        self, replies: Sequence[Sequence[Tokens]], options: DecodingOptions
    ) -> Iterator[ChainLattice]:
        states, log_probs = self.networks.run("encoder", source=self.source)
        encoded = (self.networks, self.source, states, self.gains(options))
        for reply in replies[0]:
            chosen = given_lengths(log_probs, options.length_shift, [len(reply)])
            yield LatticeBuilder(*encoded, chosen, np.array(reply or [EOS], np.int64)).as_one_path()
