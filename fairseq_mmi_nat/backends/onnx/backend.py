"""The back end of a packed model: its networks, run by ONNX Runtime on the CPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby, repeat
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.backends.onnx.archive import as_damage
from fairseq_mmi_nat.backends.onnx.chain import LatticeBuilder
from fairseq_mmi_nat.backends.onnx.graph import Graph, score_graphs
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
from fairseq_mmi_nat.search.graph.best_texts import GraphScores
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.search.model1.table import Model1Gains
from fairseq_mmi_nat.text.codec import TextCodec

# A larger batch would not stay in the cache. Scores are those of one vertex in each line.
LINES_AT_ONCE, TOKENS_AT_ONCE, SCORES_AT_ONCE = 12, 160, 2**15


class OnnxBackend(Backend):
    """The networks, language model and backward model of one `.mmi` file, ready to run.

    No reply depends on the lines beside it. A graph's network reads lines together only if its int8
    scales are fixed, and only those of one length. Other networks read each line alone.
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
            self.networks = Networks(pack, vocabulary.bans, threads)
            self.reader = Reader(pack, self.networks, vocabulary)
        super().__init__(vocabulary, about.capabilities, self.lm, pack.counts)

    def random(self) -> np.random.Generator:
        if (path := self._lineage.path()) not in self._random:
            self._random.setdefault(path, self._lineage.generator(self._seed))  # threads may race
        return self._random[path]

    def batched(self, sizes: dict[int, int], options: DecodingOptions) -> Iterator[list[int]]:
        """Rows of one size go together. The longest are first, so that threads finish together."""
        most = 1
        if self.capabilities.kind == "graph" and options.top_tokens:  # or each lattice is large
            most = min(LINES_AT_ONCE, SCORES_AT_ONCE // self.networks.least_scored)
        for size, group in groupby(sorted(sizes, key=lambda row: -sizes[row]), sizes.__getitem__):
            rows, step = list(group), max(1, min(most, TOKENS_AT_ONCE // size))
            yield from (rows[start : start + step] for start in range(0, len(rows), step))

    def batch(self, sources: Sequence[Tokens]) -> Batch:
        return OnnxBatch(self, sources)

    def reply_vectors(self, replies: Sequence[Tokens]) -> np.ndarray:
        return np.stack(list(map(self.reader.reply_vector, replies)))


class OnnxBatch(Batch):
    """Sources of a graph, or one source of a chain."""

    backend: OnnxBackend

    def __init__(self, backend: OnnxBackend, sources: Sequence[Tokens]) -> None:
        super().__init__(backend, sources)
        for source in self.source_arrays:
            backend.lm.check_tokens(source)
        self.networks = backend.networks
        self._lexical: dict[int, LexicalGains] = {}

    def _gains(self, row: int, options: DecodingOptions) -> Gains | None:
        """The per-token backward model that --backward-model selects, for a source."""
        source = self.source_arrays[row]
        if options.backward_model == COUNTS and (table := self.backend.table(options)):
            return Model1Gains(table, source, options.echo_discount)
        unigram, tension = self.backend.lexical_unigram, self.backend.about.lexical_tension
        if row not in self._lexical and unigram is not None and tension is not None:
            (ratios,) = self.networks.run("lexical", source=source)
            self._lexical[row] = LexicalGains(ratios, float(unigram[source].sum()), tension)
        return self._lexical.get(row)

    @cached_property
    def turn_vectors(self) -> np.ndarray:
        return np.stack(list(map(self.backend.reader.turn_vector, self.sources)))

    def backward_scores(
        self, placed: Sequence[Placed], options: DecodingOptions
    ) -> list[BackwardScores]:
        scores = []
        for row, own in enumerate(placed):
            backward = self._gains(row, options)
            assert backward is not None
            gains = backward.placed(*own)
            scores.append(BackwardScores(gains + backward.neutral(), gains))
        return scores

    def _passes(self, rows: range, needed: np.ndarray) -> Iterator[tuple[np.ndarray, GraphScores]]:
        """The sources [B, S] and the scores of each pass. `needed` tokens join the shortlist."""
        networks, reader = self.networks, self.backend.reader
        is_batched = networks.reads_batches and not reader.tokenizer
        for _, group in groupby(rows, lambda row: len(self.sources[row]) if is_batched else row):
            lines = list(group)
            sources = np.array([self.source_arrays[row] for row in lines])
            if reader.tokenizer:
                inputs = reader.graph_inputs(self.sources[lines[0]])
            else:
                inputs = {"source": sources if is_batched else sources[0]}
            lists = [networks.vocabulary(source, needed) for source in sources]
            yield sources, score_graphs(networks, inputs, lists)

    def _graphs(self, rows: range, needed: np.ndarray) -> Iterator[Graph]:
        for _, scores in self._passes(rows, needed):
            yield from Graph.each_of(self.networks, scores)

    def graph_scores(self, options: DecodingOptions) -> Iterator[tuple[np.ndarray, GraphScores]]:
        return self._passes(range(len(self.sources)), UNCONSTRAINED.needed)

    def graph_lattices(
        self, options: DecodingOptions, constraints: Constraints
    ) -> Iterator[GraphLattice]:
        for row, graph in enumerate(self._graphs(range(len(self.sources)), constraints.needed)):
            backward = self._gains(row, options) if needs_token_gains(options) else None
            yield graph.best_lattice(backward, options, constraints)

    def graph_lattices_for(
        self, token_sets: Sequence[Sequence[np.ndarray]], options: DecodingOptions
    ) -> Iterator[Iterator[GraphLattice]]:
        rows = range(len(self.sources))
        graphs = self.cached("graphs", lambda: self._graphs(rows, UNCONSTRAINED.needed))
        return map(self._lattices_for, rows, graphs, token_sets, repeat(options))

    def _lattices_for(
        self, row: int, usual: Graph, token_sets: Sequence[np.ndarray], options: DecodingOptions
    ) -> Iterator[GraphLattice]:
        """Replies within the shortlist share a pass. Each other one has its own, as in a search."""
        tokens = np.unique(np.concatenate([UNCONSTRAINED.needed, *token_sets]))
        is_listed = np.isin(self.networks.known(tokens), usual.vocabulary)
        shared = usual.lattice(tokens[is_listed], np.zeros(is_listed.sum()))
        unlisted = set(tokens[~is_listed].tolist())
        if unlisted and options.replies:
            warn_once("a reply set is slow with this pack's shortlist: pack with --shortlist 0")

        def lattice(tokens: np.ndarray) -> GraphLattice:
            if unlisted.isdisjoint(tokens.tolist()):
                return shared
            (own,) = self._graphs(range(row, row + 1), tokens)
            return own.lattice(tokens, np.zeros(len(tokens)))

        return map(lattice, token_sets)

    def chain_builder(
        self, options: DecodingOptions, bounds: Sequence[tuple[int, int]], needed: np.ndarray
    ) -> LatticeBuilder:
        (source,) = self.source_arrays
        states, log_probs = self.networks.run("encoder", source=source)
        chosen = likeliest_lengths(log_probs, options.length_beam, options.length_shift, bounds)
        backward = self._gains(0, options)
        return LatticeBuilder(self.networks, source, states, backward, chosen, needed)

    def chain_lattices_for(
        self, replies: Sequence[Sequence[Tokens]], options: DecodingOptions
    ) -> Iterator[ChainLattice]:
        (source,) = self.source_arrays
        states, log_probs = self.networks.run("encoder", source=source)
        encoded = (self.networks, source, states, self._gains(0, options))
        for reply in replies[0]:
            chosen = given_lengths(log_probs, options.length_shift, [len(reply)])
            yield LatticeBuilder(*encoded, chosen, np.array(reply or [EOS], np.int64)).as_one_path()
