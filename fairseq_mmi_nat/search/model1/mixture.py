"""Mixing two IBM model 1 tables, by linear interpolation.

A table holds ratios to its own unigram of sources. The unigrams are mixed first, and each table's
ratios are scaled so that its rows sum to 1 under that mixture. Then the rows are mixed.
"""

import numpy as np
from scipy.sparse import csr_array

from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.search.mixing_weight import Mixing, best_weight, perplexity
from fairseq_mmi_nat.search.model1.estimation import Side, source_probabilities
from fairseq_mmi_nat.search.model1.table import Model1Table
from fairseq_mmi_nat.search.vocabulary import check_ids


def mix_tables(
    old: Model1Table, new: Model1Table, source: Side, target: Side, entries: int
) -> tuple[Model1Table, Mixing]:
    """Mix with the weights that make the held-out pairs of `source` and `target` likeliest."""
    tokens = source.tokens[:]
    check_ids(tokens, len(old.floor))
    unigrams = [np.exp(table.log_unigram.astype(float)) for table in (old, new)]
    share = best_weight(*(unigram[tokens[tokens != EOS]] for unigram in unigrams))
    unigram = (1 - share) * unigrams[0] + share * unigrams[1]
    first, second = (_normalised(_excess(table), table.floor, unigram) for table in (old, new))
    weight = best_weight(*(source_probabilities(x, source, target) for x in (first, second)))
    excess = (1 - weight) * _excess(first) + weight * _excess(second)
    floor = (1 - weight) * first.floor + weight * second.floor
    floor = floor + _prune(excess, unigram, entries)
    mixed = _normalised(excess, floor, unigram)
    probs = (source_probabilities(table, source, target) for table in (old, new, mixed))
    return mixed, Mixing(weight, *map(perplexity, probs))


def _excess(table: Model1Table) -> csr_array:
    return csr_array((table.excess, table.words, table.starts), (len(table.floor),) * 2)


def _prune(excess: csr_array, unigram: np.ndarray, entries: int) -> np.ndarray:
    """Keep the likeliest pairs, and return the probability that each y loses."""
    before = unigram @ excess
    if excess.nnz > entries:
        # A table does not record how frequent y was, but a frequent y has many entries.
        worth = excess.data * np.repeat(unigram, np.diff(excess.indptr))
        worth *= np.bincount(excess.indices)[excess.indices]
        excess.data[worth <= np.partition(worth, -entries - 1)[-entries - 1]] = 0
        excess.eliminate_zeros()
    return before - unigram @ excess


def _normalised(excess: csr_array, floor: np.ndarray, unigram: np.ndarray) -> Model1Table:
    """Scale the ratios so that T(x | y) sums to 1 over x."""
    totals = floor + unigram @ excess
    scaled = excess.copy()
    scaled.data = excess.data / totals[excess.indices]
    return Model1Table.of(scaled, floor / totals, unigram)
