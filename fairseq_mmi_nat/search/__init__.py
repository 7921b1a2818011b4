"""The n-gram model, the counted table and the searches. Needs neither torch nor fairseq."""

from fairseq_mmi_nat.common.search_modes import METHODS, REPEATS
from fairseq_mmi_nat.search.chain.batch import Paths, SearchOptions, search
from fairseq_mmi_nat.search.chain.lattice import BLOCK_PENALTY
from fairseq_mmi_nat.search.graph import GraphLattice, GraphSearch
from fairseq_mmi_nat.search.kbest import best_combinations
from fairseq_mmi_nat.search.lm.kneser_ney import estimate_arpa
from fairseq_mmi_nat.search.lm.model import NgramModel
from fairseq_mmi_nat.search.model1.table import Model1Table

__all__ = [
    "BLOCK_PENALTY",
    "METHODS",
    "REPEATS",
    "Model1Table",
    "GraphLattice",
    "GraphSearch",
    "NgramModel",
    "Paths",
    "SearchOptions",
    "best_combinations",
    "estimate_arpa",
    "search",
]
