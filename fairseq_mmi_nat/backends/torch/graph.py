"""From graph models' vertices to lattices."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.decoding.graph import as_lattice, gain_weight
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.models.dag_forward import DagForward, Vertices
from fairseq_mmi_nat.search.graph.best_texts import GraphScores
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, mixture, token_margins
from fairseq_mmi_nat.tensors import Sentences, chunks, top_k


class Graph(NamedTuple):
    """One model's graph of one source."""

    model: DagForward
    links: Tensor  # [G, G]
    log_probs: Tensor  # [G, W]

    def best_tokens(self, bias: Tensor, count: int, threshold: float) -> np.ndarray:
        """The `count` best of each vertex once `bias` [V] is added, within its `token_margins`."""
        ids = self.model.output_layer()[0]
        best, columns = top_k(self.log_probs + bias[ids], min(count, len(ids)))
        ending = self.log_probs[:, torch.searchsorted(ids, EOS)]
        scores, tokens, links, log_ends = map(_on_cpu, (best, ids[columns], self.links, ending))
        floors = scores.max(1) - token_margins(links, log_ends, threshold)
        return tokens[(scores >= floors[:, None]) & (scores > -math.inf)]

    def scores(self) -> GraphScores:
        parts = (self.links, self.log_probs, self.model.output_layer()[0])
        return GraphScores(*(_on_cpu(part)[None] for part in parts))

    def lattice(self, tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
        ids = self.model.output_layer()[0]
        wanted = self.model.known(torch.from_numpy(np.append(tokens, EOS)).to(ids.device))
        emitted = self.log_probs.index_select(1, torch.searchsorted(ids, wanted))
        links, log_probs = map(_on_cpu, (self.links, emitted))
        return as_lattice(links, log_probs, np.arange(len(wanted)), tokens, gains)


def _on_cpu(tensor: Tensor) -> np.ndarray:
    return tensor.cpu().contiguous().numpy()


def mixed_lattice(members: Sequence[Graph], tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
    """An ensemble's lattice over these tokens, from its members' graphs of one source."""
    return mixture([member.lattice(tokens, gains) for member in members])


class GraphPass(NamedTuple):
    """One pass of each model over as many sources as fit the memory budget."""

    source: Sentences
    models: Sequence[DagForward]
    vertices: list[Vertices]

    def rows(self) -> Iterator[list[Graph]]:
        """A source at a time, so that only one's [G, W] scores exist, and stay in the cache."""
        sizes = zip(*(vertices.sizes.tolist() for vertices in self.vertices), strict=True)
        for row, counts in enumerate(sizes):
            yield [
                Graph(model, graph.links[row, :g, :g], model.log_probs(graph.states[row, :g]))
                for model, graph, g in zip(self.models, self.vertices, counts, strict=True)
            ]

    def best_lattices(
        self, gains: Tensor, unwritable: Tensor, options: DecodingOptions, constraints: Constraints
    ) -> list[GraphLattice]:
        """A lattice's tokens are the union of its vertices' best, with `gains` [B, V] counted."""
        biases = (gain_weight(options) * gains).index_fill_(1, unwritable, -math.inf)
        count = constraints.top_tokens(options) or gains.size(1)
        lattices = []
        for members, bias, gain in zip(self.rows(), biases, gains.cpu().numpy(), strict=True):
            best = [member.best_tokens(bias, count, options.threshold) for member in members]
            tokens = np.union1d(np.concatenate(best), constraints.needed)
            lattices.append(mixed_lattice(members, tokens, gain[tokens].astype(np.float64)))
        return lattices


def passes(models: Sequence[DagForward], source: Sentences, budget: int) -> Iterator[GraphPass]:
    longest = source.tokens.size(1)
    cost = sum(model.working_bytes(longest, model.cfg.graph_size(longest)) for model in models)
    # A part of the budget, since the allocator holds on to more than is in use.
    for rows in chunks(len(source), cost, budget // 4):
        part = source.select(rows)
        yield GraphPass(part, models, [model.vertices(model.encode(part)) for model in models])
