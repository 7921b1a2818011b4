"""The n-gram model, the counted table and the searches. Needs neither torch nor fairseq."""

from fairseq_mmi_nat.search.batch import METHODS, REPEATS, Paths, SearchOptions, search
from fairseq_mmi_nat.search.count_table import CountTable
from fairseq_mmi_nat.search.graph import GraphLattice, GraphSearch
from fairseq_mmi_nat.search.kbest import best_combinations
from fairseq_mmi_nat.search.kneser_ney import estimate_arpa
from fairseq_mmi_nat.search.lattice import BLOCK_PENALTY
from fairseq_mmi_nat.search.ngram_model import NgramModel

__all__ = [
    "BLOCK_PENALTY",
    "METHODS",
    "REPEATS",
    "CountTable",
    "GraphLattice",
    "GraphSearch",
    "NgramModel",
    "Paths",
    "SearchOptions",
    "best_combinations",
    "estimate_arpa",
    "search",
]
