"""The back end of a run: its checkpoints, run by PyTorch on any device."""

import ctypes
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.backends.torch import beam, graph
from fairseq_mmi_nat.backends.torch.ar_scores import ArScorer
from fairseq_mmi_nat.backends.torch.chain import LatticeBuilder
from fairseq_mmi_nat.backends.torch.ensemble import Ensemble
from fairseq_mmi_nat.common.forks import Lineage, at_fork
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.backend import Backend, BackwardScores, Batch, Placed
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest, Tokens
from fairseq_mmi_nat.decoding.chain_lattice import ChainLattice, given_lengths, likeliest_lengths
from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, Constraints
from fairseq_mmi_nat.decoding.graph import needs_token_gains
from fairseq_mmi_nat.decoding.options import CONTRASTIVE, COUNTS, DecodingOptions
from fairseq_mmi_nat.decoding.search_setup import SearchSetup
from fairseq_mmi_nat.decoding.vocabulary import Vocabulary
from fairseq_mmi_nat.models.backward import BackwardScorer
from fairseq_mmi_nat.models.model1 import Model1Backward
from fairseq_mmi_nat.search.graph.best_texts import GraphScores
from fairseq_mmi_nat.search.graph.lattice import GraphLattice
from fairseq_mmi_nat.tensors import PLACEHOLDER, Sentences, Slots, default_budget, mean, mean_if_all

DEFAULT_BATCH_SIZE = 32
DEFAULT_BATCH_TOKENS = 4096
OMP_PAUSE_SOFT = 1


@cache
def _prepare_for_forks() -> None:
    """A forked process would wait for ever for the threads of its parent's two pools."""
    # OpenMP 5 can end its threads, and each side starts new ones. With an older one, a child
    # does without.
    if pause := getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None):
        at_fork(before=partial(pause, OMP_PAUSE_SOFT))
    # Setting even the same number makes torch drop its own pool, which it would join at exit.
    at_fork(after_in_child=lambda: torch.set_num_threads(torch.get_num_threads() if pause else 1))


class TorchBackend(Backend):
    """The checkpoints of one system, with their vocabulary, ready to run."""

    def __init__(
        self,
        ensemble: Ensemble,
        vocabulary: Vocabulary,
        make_generator: beam.MakeGenerator,
        counts_path: str | None = None,
        cpu_autocast: bool = False,
    ) -> None:
        """`counts_path` names the run's own table of IBM model 1, if it has one."""
        super().__init__(vocabulary, ensemble.capabilities(bool(counts_path)), table=counts_path)
        self.ensemble = ensemble
        self.make_generator = make_generator
        self.cpu_autocast = cpu_autocast
        self.unwritable = torch.from_numpy(np.flatnonzero(~vocabulary.writable))
        self._lineage = Lineage()
        _prepare_for_forks()

    @property
    def hands_over_scores(self) -> bool:
        return len(self.ensemble.graphs) == 1 and self.ensemble.device.type == "cpu"

    def backward_models(self, options: DecodingOptions) -> list[BackwardScorer]:
        """The per-token backward model that --backward-model selects, from each checkpoint."""
        if options.backward_model == CONTRASTIVE:
            return []
        if trained := self.ensemble.backward_models.get(options.backward_model or ""):
            return trained
        table = self.table(options) if options.backward_model == COUNTS else None
        return [Model1Backward(table, options.echo_discount)] if table else []

    @contextmanager
    def running(self) -> Iterator[None]:
        self.ensemble.follow_first_model()
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=self.cpu_autocast):
            yield

    def random(self) -> np.random.Generator:
        """It follows torch's seed, which fairseq's --seed sets too."""
        return self._lineage.generator(int(torch.randint(2**62, ())))

    def batched(self, sizes: dict[int, int], options: DecodingOptions) -> Iterator[list[int]]:
        """Rows of like size go together, so that little is padding."""
        most_rows = options.batch_size or DEFAULT_BATCH_SIZE
        most_tokens = options.max_tokens or max(DEFAULT_BATCH_TOKENS, 32 * most_rows)
        order = sorted(sizes, key=lambda row: -sizes[row])
        start = 0
        while start < len(order):
            count = max(1, min(most_rows, most_tokens // sizes[order[start]]))
            yield order[start : start + count]
            start += count

    def batch(self, sources: Sequence[Tokens]) -> "TorchBatch":
        return TorchBatch(self, sources)

    def reply_vectors(self, replies: Sequence[Tokens]) -> np.ndarray:
        vectors = [model.reply_vectors(replies) for model in self.ensemble.contrastive]
        return torch.cat(vectors, 1).cpu().numpy()


class TorchBatch(Batch):
    """Sources as padded tensors on the models' device."""

    backend: TorchBackend

    def __init__(self, backend: TorchBackend, sources: Sequence[Tokens]) -> None:
        super().__init__(backend, sources)
        self.ensemble = backend.ensemble
        self.source = Sentences.from_lists(sources, self.ensemble.device)
        self.unwritable = backend.unwritable.to(self.ensemble.device)
        self.prefix_tokens: Tensor | None = None  # [B, T] of --prefix-size, for beam search
        self._ar_scorer = ArScorer(self.ensemble.ar, self.source)

    def budget(self, options: DecodingOptions) -> int:
        """The bytes of working memory that the networks' work is chunked to."""
        return (options.memory_budget or 0) * 2**20 or default_budget(self.ensemble.device)

    def word_gains(self, source: Sentences, options: DecodingOptions) -> Tensor | None:
        """[B, V] each token's gain wherever it stands, if the backward model can tell."""
        models = self.backend.backward_models(options)
        return mean_if_all([model.word_gains(source, self.budget(options)) for model in models])

    @cached_property
    def turn_vectors(self) -> np.ndarray:
        """An ensemble's stand end to end, so that its PMI is the mean of its members'."""
        vectors = [model.turn_vectors(self.sources) for model in self.ensemble.contrastive]
        return torch.cat(vectors, 1).cpu().numpy() / len(vectors)

    def backward_scores(
        self, placed: Sequence[Placed], options: DecodingOptions
    ) -> list[BackwardScores]:
        counts = [len(group.tokens) for group in placed]
        if not any(counts):
            return [BackwardScores(np.zeros(0), np.zeros(0))] * len(placed)
        rows = np.arange(len(placed)).repeat(counts)
        table = np.vstack([rows, np.concatenate(placed, axis=1)])
        sentence, tokens, *places = torch.from_numpy(table).to(self.ensemble.device)
        models = self.backend.backward_models(options)

        def score(tokens: Tensor) -> Tensor:
            asked = (self.source, Slots(sentence, *places), tokens[:, None], self.budget(options))
            return mean([model.score(*asked) for model in models])[:, 0]

        log_probs = score(tokens)
        neutral = mean_if_all([model.neutral_score(self.source) for model in models])
        silent = score(tokens * 0 + PLACEHOLDER) if neutral is None else neutral[sentence]
        values = torch.stack([log_probs, log_probs - silent]).cpu().double().numpy()
        return [BackwardScores(*part) for part in np.split(values, np.cumsum(counts)[:-1], 1)]

    def graph_scores(self, options: DecodingOptions) -> Iterator[tuple[np.ndarray, GraphScores]]:
        graphs = (member for part in self._graph_passes(options) for (member,) in part.rows())
        for source, member in zip(self.source_arrays, graphs, strict=True):
            yield source[None], member.scores()

    def graph_lattices(
        self, options: DecodingOptions, constraints: Constraints
    ) -> Iterator[GraphLattice]:
        for part in self._graph_passes(options):
            gains = self.word_gains(part.source, options) if needs_token_gains(options) else None
            if gains is None:
                zeros = torch.zeros(len(self.backend.vocabulary), device=self.ensemble.device)
                gains = zeros.expand(len(part.source), -1)
            yield from part.best_lattices(gains, self.unwritable, options, constraints)

    def graph_lattices_for(
        self, token_sets: Sequence[Sequence[np.ndarray]], options: DecodingOptions
    ) -> Iterator[Iterable[GraphLattice]]:
        graphs = (members for part in self._graph_passes(options) for members in part.rows())
        for members, sets in zip(graphs, token_sets, strict=True):
            tokens = np.unique(np.concatenate([UNCONSTRAINED.needed, *sets]))
            yield [graph.mixed_lattice(members, tokens, np.zeros(len(tokens)))] * len(sets)

    def _graph_passes(self, options: DecodingOptions) -> Iterable[graph.GraphPass]:
        models = [pair.forward_model for pair in self.ensemble.graphs]
        return self.cached(
            "graphs", lambda: graph.passes(models, self.source, self.budget(options))
        )

    def chain_builder(
        self, options: DecodingOptions, bounds: Sequence[tuple[int, int]], needed: np.ndarray
    ) -> LatticeBuilder:
        choose = partial(
            likeliest_lengths, count=options.length_beam, shift=options.length_shift, bounds=bounds
        )
        builder = self._builder(self.source, choose, options)
        builder.needed = needed
        return builder

    def chain_lattices_for(
        self, replies: Sequence[Sequence[Tokens]], options: DecodingOptions
    ) -> list[ChainLattice]:
        rows = [row for row, group in enumerate(replies) for _ in group]
        source = self.source.select(torch.tensor(rows, device=self.ensemble.device))
        flat = [reply for group in replies for reply in group]
        choose = partial(given_lengths, shift=options.length_shift, lengths=list(map(len, flat)))
        builder = self._builder(source, choose, options)
        return [builder.build_for(Sentences.from_lists(flat, self.ensemble.device))]

    def _builder(self, source: Sentences, choose: Any, options: DecodingOptions) -> LatticeBuilder:
        forward = [pair.forward_model for pair in self.ensemble.chains]
        backward = self.backend.backward_models(options)
        limits = (self.ensemble.longest, self.budget(options))
        return LatticeBuilder(forward, backward, source, self.unwritable, choose, *limits)

    def beam_search(self, options: DecodingOptions, setups: Sequence[SearchSetup]) -> NBest:
        """Under --match-source-len each length is searched apart, as fairseq has one limit."""
        lengths = self.source_lengths
        if options.match_source_len and len(set(lengths)) > 1:
            nbest: dict[int, list[Candidate]] = {}
            for length in set(lengths):
                rows = [row for row in range(len(lengths)) if lengths[row] == length]
                part = self.backend.batch([self.sources[row] for row in rows])
                part.prefix_tokens = (
                    None if self.prefix_tokens is None else self.prefix_tokens[rows]
                )
                groups = part.beam_search(options, [setups[row] for row in rows])
                nbest.update(zip(rows, groups, strict=True))
            return [nbest[row] for row in range(len(lengths))]
        # As in fairseq, the limit follows the batch's longest source, with its </s>.
        width = max(lengths) + (not options.match_source_len)
        limit = options.length_limit(width, self.ensemble.longest)
        settings = beam.fairseq_settings(options, limit, len(self.backend.vocabulary))
        generator = self.backend.make_generator(self.ensemble.ar.forward, settings)
        generator.max_len = min(generator.max_len, self.ensemble.longest + 1)
        guidance = beam.Guidance(self.unwritable, self.prefix_tokens, setups, settings)
        if (
            options.token_mmi_weight
            and (gains := self.word_gains(self.source, options)) is not None
        ):
            guidance.bonus = options.token_mmi_weight * gains
            guidance.bonus[:, EOS] = 0
        if options.critic_weight:
            (critic,), model = self.ensemble.critics, self.ensemble.ar.forward[0]
            guidance.lookahead = beam.Lookahead(critic, model, self.source, options.critic_weight)
        return guidance.search(generator, self.source)

    def with_ar_scores(self, nbest: NBest, options: DecodingOptions, backward: bool) -> NBest:
        return self._ar_scorer.score(nbest, backward, self.budget(options))
