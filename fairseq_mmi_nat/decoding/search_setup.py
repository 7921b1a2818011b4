"""What differs from one search of a line to another: constraints, sampling and penalties."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fairseq_mmi_nat.decoding.constraints import UNCONSTRAINED, Constraints
from fairseq_mmi_nat.decoding.options import DecodingOptions
from fairseq_mmi_nat.search import NgramModel
from fairseq_mmi_nat.search.graph.beam_search import GraphSearch
from fairseq_mmi_nat.search.graph.lattice import GraphLattice, has_text
from fairseq_mmi_nat.search.graph.sampling import Sampler
from fairseq_mmi_nat.search.model1.sentence import SentenceGain


class SearchSetup(NamedTuple):
    """The setup of one line's search. The lines of a batch share their constraints."""

    constraints: Constraints = UNCONSTRAINED
    sampler: Sampler | None = None
    penalties: np.ndarray | None = None  # [V] on earlier replies' tokens, in nats, for --varied
    texts_only: bool = False  # then a candidate may lack the parts of its score

    @property
    def is_plain(self) -> bool:
        return self.constraints is UNCONSTRAINED and self.sampler is None and self.penalties is None

    def run(
        self,
        search: GraphSearch,
        lattice: GraphLattice,
        lm: NgramModel | None,
        lengths: tuple[int, int],
        count: int,
        gains: np.ndarray | SentenceGain | None = None,
    ) -> np.ndarray:
        """Search a graph, or draw `count` samples, and return the tree of `GraphSearch.run`.

        `lengths` and `gains` are as in `GraphSearch.objective`. The totals include the penalties.
        """
        automata = self.constraints.automata
        shortest, longest = lengths
        if self.constraints.is_whole_reply:
            shortest, longest = 0, min(longest, len(automata.forced))
        if self.constraints.fewest > longest:  # no text will do, and looking for one takes long
            longest = 0
        penalties = self.penalties
        if penalties is not None:
            penalties = search.forward_weight * penalties[lattice.tokens]
        lengths = (max(shortest, len(automata.forced)), longest)
        objective = search.objective(lattice, lm, lengths, automata, penalties, gains)
        attempt = partial(self.sampler.run, count=count) if self.sampler else search.run
        tree = attempt(objective)
        if search.block and not has_text(tree):
            return attempt(objective._replace(block=False))  # too few tokens to avoid a repeat
        return tree

    def penalty(self, texts: np.ndarray) -> np.ndarray | float:
        """[N] what the penalties took from each of these texts [N, T], which are padded with 0."""
        return 0.0 if self.penalties is None else self.penalties[texts].sum(1)


def lm_weight(options: DecodingOptions, lm: NgramModel | None) -> float:
    """The LM is part of the forward term, so moving λ leaves their balance alone."""
    return (1 - options.eq7_lambda) * options.ngram_weight if lm else 0.0


def graph_search(options: DecodingOptions, lm: NgramModel | None, count: int) -> GraphSearch:
    """The search that the options ask for, wide enough to find `count` texts."""
    return GraphSearch(
        beam=max(options.search_beam, count),
        forward_weight=1 - options.eq7_lambda,
        lm_weight=lm_weight(options, lm),
        gain_weight=options.eq7_lambda,
        once=options.pays_once,
        block=options.blocks_repeats,
        threshold=options.threshold,
    )
