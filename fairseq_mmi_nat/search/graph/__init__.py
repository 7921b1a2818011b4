"""Searches of a graph lattice."""

from fairseq_mmi_nat.search.graph.beam_search import (
    TINY,
    GraphLattice,
    GraphSearch,
    SearchModifiers,
    length_probs,
    longest_likely,
    mixture,
    paid_gains,
    read_texts,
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
