"""From a packed graph model's pass over one source to its lattices."""

import numpy as np

from fairseq_mmi_nat.backends.onnx.lexical import Gains
from fairseq_mmi_nat.backends.onnx.networks import Networks, best_columns
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.decoding.constraints import Constraints
from fairseq_mmi_nat.decoding.graph import as_lattice, gain_weight
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search.graph.lattice import GraphLattice


class GraphPass:
    """One pass of the network. `needed` tokens are scored even if the shortlist lacks them."""

    def __init__(
        self,
        networks: Networks,
        source: np.ndarray,
        needed: np.ndarray,
        inputs: dict[str, np.ndarray],
    ) -> None:
        """`inputs` are what the network reads of the source."""
        self.networks = networks
        self.vocabulary = networks.vocabulary(source, needed)
        self.log_links, self.log_probs = networks.run("graph", self.vocabulary, **inputs)

    def best_lattice(
        self, backward: Gains | None, options: DecodingOptions, constraints: Constraints
    ) -> GraphLattice:
        """The lattice's tokens are the union of its vertices' best, with their gains counted."""
        vocabulary = self.vocabulary
        gains = backward.unplaced(vocabulary) if backward else np.zeros(len(vocabulary))
        bias = gain_weight(options) * gains + self.networks.bans[vocabulary]
        chosen = np.isfinite(bias)
        width = constraints.top_tokens(options)
        if 0 < width < len(vocabulary):
            best = best_columns(self.log_probs[1:], bias.astype(np.float32), width)
            chosen = np.bincount(best[best >= 0], minlength=len(vocabulary)) > 0
        if not len(constraints.needed):
            return self.lattice(vocabulary[chosen], gains[chosen])
        tokens = np.union1d(vocabulary[chosen], constraints.needed)
        return self.lattice(
            tokens, backward.unplaced(tokens) if backward else np.zeros(len(tokens))
        )

    def lattice(self, tokens: np.ndarray, gains: np.ndarray) -> GraphLattice:
        columns = self.vocabulary.searchsorted(self.networks.known(np.append(tokens, EOS)))
        return as_lattice(self.log_links, self.log_probs.take(columns, 1), tokens, gains)
