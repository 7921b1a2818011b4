"""Candidates from graph models: one pass of the network, a lattice, and a search."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.backends.torch.backward_terms import token_terms
from fairseq_mmi_nat.backends.torch.proposer import Proposer
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding import graph_paths
from fairseq_mmi_nat.decoding.candidate import Candidate, NBest
from fairseq_mmi_nat.decoding.controls import Control
from fairseq_mmi_nat.decoding.course import PLAIN, Course, memo_key, shared_control
from fairseq_mmi_nat.decoding.graph_paths import Hypotheses, Texts
from fairseq_mmi_nat.decoding.lengths import length_limit
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.decoding.stages import Stage, search_options
from fairseq_mmi_nat.models.dag_forward import DagForward, Vertices
from fairseq_mmi_nat.search.graph import GraphLattice, mixture
from fairseq_mmi_nat.tensors import Sentences, chunks, mean_if_all, top_k


class Pass(NamedTuple):
    """As many sources as fit the budget, with each model's vertices."""

    source: Sentences
    graphs: list[Vertices]


class Emitter(NamedTuple):
    """One model's graph of one source."""

    model: DagForward
    links: Tensor  # [G, G]
    log_probs: Tensor  # [G, W]

    def best_tokens(self, bias: Tensor, count: int) -> Tensor:
        """The `count` best of each vertex once `bias` [V] is added, without those it bans."""
        ids = self.model.output_layer()[0]
        scores, columns = top_k(self.log_probs[1:] + bias[ids], min(count, len(ids)))
        return ids[columns[scores > -math.inf]]

    def lattice(self, tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
        ids = self.model.output_layer()[0]
        wanted = self.model.known(torch.from_numpy(np.append(tokens, EOS)).to(ids.device))
        emitted = self.log_probs.index_select(1, torch.searchsorted(ids, wanted))
        return graph_paths.as_lattice(
            self.links.cpu().numpy(), emitted.cpu().numpy(), tokens, gains
        )


class GraphProposer(Proposer):
    def stages(
        self, options: DecodingOptions, given: dict[str, Any], courses: Sequence[Course] = ()
    ) -> list[Stage]:
        o, control = options, shared_control(courses)

        def search(parts: Iterable[tuple[Sentences, list[GraphLattice]]]) -> Iterator[Any]:
            each = chain(courses, repeat(PLAIN))
            return ((x, self._search(x, own, o, each)) for x, own in parts)

        return [
            Stage(lambda source: self._passes(source, o.budget), "networks"),
            Stage(
                lambda passes: ((x.source, self._lattices(x, o, control)) for x in passes),
                (control, control.width(o), o.eq7_lambda, o.backward_choice),
            ),
            Stage(search, memo_key(courses, search_options(o))),
            Stage(lambda parts: [group for x, own in parts for group in self._rank(x, own, o)]),
        ]

    def score(
        self, source: Sentences, replies: Sequence[Sequence[int]], options: DecodingOptions
    ) -> list[Candidate]:
        lm, texts = self.resources.language_model(options), {}
        # Rival replies share their source, and so its pass.
        rows_of: dict[tuple[int, ...], list[int]] = {}
        for row, ids in enumerate(source.to_lists()):
            rows_of.setdefault(tuple(ids), []).append(row)
        firsts = torch.tensor([rows[0] for rows in rows_of.values()], device=source.tokens.device)
        passes = self._passes(source.select(firsts), options.budget)
        graphs = (emitters for part in passes for emitters in self._rows(part))
        for emitters, rows in zip(graphs, rows_of.values(), strict=True):
            for row in rows:
                tokens = np.unique(np.array(replies[row], np.int64))
                lattice = mixture([e.lattice(tokens, np.zeros(len(tokens))) for e in emitters])
                texts[row] = graph_paths.given_texts(lattice, replies[row], options, lm)
        found = [texts[row] for row in range(len(source))]
        return [group[0] for group in self._with_backward(source, found, options)]

    @property
    def _models(self) -> list[DagForward]:
        return [pair.forward_model for pair in self.ensemble.graphs]

    def _passes(self, source: Sentences, budget: int) -> Iterator[Pass]:
        longest = source.tokens.size(1)
        cost = sum(model.working_bytes(longest, model.sizes(longest)) for model in self._models)
        # A part of the budget, since the allocator holds on to more than is in use.
        for rows in chunks(len(source), cost, budget // 4):
            part = source.select(rows)
            yield Pass(part, [model.vertices(model.encode(part)) for model in self._models])

    def _rows(self, part: Pass) -> Iterator[list[Emitter]]:
        """A source at a time, so that only one's [G, W] scores exist, and stay in the cache."""
        sizes = [graph.sizes.tolist() for graph in part.graphs]
        for row, own in enumerate(zip(*sizes, strict=True)):
            yield [
                Emitter(model, graph.links[row, :g, :g], model.log_probs(graph.states[row, :g]))
                for model, graph, g in zip(self._models, part.graphs, own, strict=True)
            ]

    def _lattices(
        self, part: Pass, options: DecodingOptions, control: Control
    ) -> list[GraphLattice]:
        """The candidates are the union of each vertex's best tokens, gains included."""
        size, device = len(self.resources.symbols), part.source.tokens.device
        gains = None
        if options.eq7_lambda:
            models = self.resources.backward_models(options)
            gains = mean_if_all([model.word_gains(part.source, options.budget) for model in models])
        if gains is None:
            gains = torch.zeros(size, device=device).expand(len(part.source), -1)
        biases = graph_paths.gain_weight(options) * gains
        biases.index_fill_(1, self.resources.banned.to(device), -math.inf)
        lattices = []
        for emitters, bias, gain in zip(self._rows(part), biases, gains.cpu().numpy(), strict=True):
            best = [e.best_tokens(bias, control.width(options) or size) for e in emitters]
            tokens = np.union1d(torch.cat(best).cpu().numpy(), control.needed)
            own = gain[tokens].astype(np.float64)
            lattices.append(mixture([emitter.lattice(tokens, own) for emitter in emitters]))
        return lattices

    def _search(
        self,
        source: Sentences,
        lattices: Iterable[GraphLattice],
        options: DecodingOptions,
        courses: Iterator[Course],
    ) -> list[Hypotheses]:
        lm, found = self.resources.language_model(options), []
        for lattice, length in zip(lattices, source.lengths.tolist(), strict=True):
            limit = length_limit(options, length, self.ensemble.longest)
            found.append(graph_paths.search_graph(lattice, options, lm, limit, next(courses)))
        return found

    def _rank(self, source: Sentences, found: list[Hypotheses], options: DecodingOptions) -> NBest:
        best = [graph_paths.finalists(own, options, self.resources.text) for own in found]
        return self._with_backward(source, best, options)

    def _with_backward(
        self, source: Sentences, found: list[Texts], options: DecodingOptions
    ) -> NBest:
        """Score every text's tokens where they stand, and sort again."""
        if not options.eq7_lambda or not any(texts.lengths.any() for texts in found):
            return [graph_paths.ranked(texts, options) for texts in found]
        models, placed = (
            self.resources.backward_models(options),
            [np.stack(x.placed()) for x in found],
        )
        terms = zip(found, token_terms(models, source, placed, options.budget), strict=True)
        return [graph_paths.ranked(texts, options, own[0], own[1]) for texts, own in terms]
