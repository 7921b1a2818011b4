"""The n-gram model, IBM model 1 and the searches of lattices. None needs torch or fairseq.

A token's gain, wherever it appears here, is its pointwise mutual information (PMI) with the
source, log p(x | y_t) - log p(x).
"""

from fairseq_mmi_nat.search.chain.batch import Paths, SearchOptions, search
from fairseq_mmi_nat.search.lm.kneser_ney import estimate_arpa
from fairseq_mmi_nat.search.lm.model import NgramModel

__all__ = ["NgramModel", "Paths", "SearchOptions", "estimate_arpa", "search"]
