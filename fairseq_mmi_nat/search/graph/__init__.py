"""Beam search and sampling over the graph lattice of a DAG model."""

from fairseq_mmi_nat.search.graph.beam_search import GraphSearch, SearchModifiers
from fairseq_mmi_nat.search.graph.hypotheses import paid_gains, read_texts
from fairseq_mmi_nat.search.graph.lattice import (
    TINY,
    GraphLattice,
    length_probs,
    longest_likely,
    mixture,
    text_log_probs,
)
from fairseq_mmi_nat.search.graph.sampling import Sampler

__all__ = [
    "TINY",
    "GraphLattice",
    "GraphSearch",
    "Sampler",
    "SearchModifiers",
    "length_probs",
    "longest_likely",
    "mixture",
    "paid_gains",
    "read_texts",
    "text_log_probs",
]
