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
        """The lattice's tokens are the union of its vertices' best, and those that are needed."""
        vocabulary, bias = self.vocabulary, self.networks.bans[self.vocabulary]
        if backward and (weight := gain_weight(options)):
            bias += weight * backward.unplaced(vocabulary)
        width = min(constraints.top_tokens(options) or len(vocabulary), len(vocabulary))
        if width < len(vocabulary) or options.search_threshold:
            chosen = np.zeros(len(vocabulary) + 1, bool)  # with a place for the column -1
            chosen[best_columns(self.log_probs[1:], bias, width, options.threshold)] = True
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
