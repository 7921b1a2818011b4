"""From a packed graph model's pass over sources to their lattices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.backends.onnx.lexical import Gains
from fairseq_mmi_nat.backends.onnx.networks import Networks
from fairseq_mmi_nat.backends.onnx.shortlist import as_columns
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.decoding.graph import as_lattice, gain_weight
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search.best_columns import best_columns
from fairseq_mmi_nat.search.graph.best_texts import GraphScores
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, token_margins

Inputs = dict[str, np.ndarray]


def score_graphs(networks: Networks, inputs: Inputs, lists: Sequence[np.ndarray]) -> GraphScores:
    """One pass over the `inputs`, which scores a list of tokens for each of their lines."""
    if not networks.reads_batches:
        log_links, log_probs = networks.run("graph", lists[0], **inputs)
        return GraphScores(log_links[None], log_probs[None], lists[0][None])
    if networks.shortlist is None:
        vocabulary = np.stack(lists)
    else:
        vocabulary, log_counts = as_columns(lists, len(networks.outputs))
        inputs = inputs | {"log_counts": log_counts}
    log_links, log_probs = networks.run("graph", vocabulary, **inputs)
    return GraphScores(log_links, log_probs, vocabulary)


class Graph(NamedTuple):
    """One line's part of a pass."""

    networks: Networks
    log_links: np.ndarray  # [G, G]
    log_probs: np.ndarray  # [G, W] and perhaps more columns, which stand for no token
    vocabulary: np.ndarray  # [W]

    @classmethod
    def each_of(cls, networks: Networks, scores: GraphScores) -> list["Graph"]:
        lines = zip(*scores, strict=True)
        return [cls(networks, links, probs, tokens[tokens >= 0]) for links, probs, tokens in lines]

    def best_lattice(
        self, backward: Gains | None, options: DecodingOptions, constraints: Constraints
    ) -> GraphLattice:
        """The lattice's tokens are the union of its vertices' best, and those that are needed."""
        vocabulary, bias = self.vocabulary, self.networks.bans[self.vocabulary]
        if backward and (weight := gain_weight(options)):
            bias += weight * backward.unplaced(vocabulary)
        width = min(constraints.top_tokens(options) or len(vocabulary), len(vocabulary))
        if width < len(vocabulary) or options.search_threshold:
            log_ends = self.log_probs[:, vocabulary.searchsorted(EOS)]
            margins = token_margins(self.log_links, log_ends, options.threshold)
            chosen = np.zeros(len(vocabulary) + 1, bool)  # with a place for the column -1
            chosen[best_columns(self.log_probs, bias, width, margins)] = True
            tokens = vocabulary[chosen[:-1]]
        else:
            tokens = vocabulary[np.isfinite(bias)]
        if len(constraints.needed):
            tokens = np.union1d(tokens, constraints.needed)
        if backward and not options.scores_sentences:
            return self.lattice(tokens, backward.unplaced(tokens))
        return self.lattice(tokens, np.zeros(len(tokens)))

    def lattice(self, tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
        scored = np.empty(len(tokens) + 1, np.int64)
        scored[:-1], scored[-1] = self.networks.known(tokens), EOS
        columns = self.vocabulary.searchsorted(scored)
        return as_lattice(self.log_links, self.log_probs, columns, tokens, gains)
