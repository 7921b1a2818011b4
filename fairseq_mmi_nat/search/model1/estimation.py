"""Estimating IBM model 1 by EM (Brown et al. 1993), in bounded memory, and mixing two tables.

A source token comes from one of the reply's tokens, or from the unigram, which is the empty word.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.symbols import EOS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.mixing_weight import Mixing, best_weight, perplexity
from fairseq_mmi_nat.search.model1.table import Model1Table, ratio
from fairseq_mmi_nat.search.vocabulary import Side, check_ids

SMOOTHING = 30.0  # counts of the unigram that every row gets
BLOCK_LINKS = 2**22  # pairs of a source token and a reply's token that are held at a time
SLACK = 4  # times the final entries are kept while counting, so that latecomers can catch up


class _Block(NamedTuple):
    x: np.ndarray  # int32, the sources' tokens
    x_sizes: np.ndarray  # int64
    y: np.ndarray
    y_sizes: np.ndarray


def estimate_table(
    source: Side,
    target: Side,
    size: int,
    rounds: int = 4,
    entries: int = 1_000_000,
    advance: Callable[[int], Any] = int,
) -> Model1Table:
    """Estimate a table of at most `entries` token pairs. `advance` counts the finished lines."""
    unigram = np.ones(size)
    for block in _blocks(source, target, size):
        unigram += np.bincount(np.delete(block.x, np.cumsum(block.x_sizes) - 1), minlength=size)
    unigram /= unigram.sum()
    table = _normalised(csr_array((size, size)), np.zeros(size), unigram)
    for _ in range(rounds):
        counts, totals = csr_array((size, size), dtype=np.float32), np.zeros(size)
        for block in _blocks(source, target, size):
            x, y, shares, _ = _expected_links(table, block)
            totals += np.bincount(y, shares, size)
            counts = (counts + coo_array((shares, (x, y)), counts.shape)).tocsr()
            _prune(counts, counts.data, SLACK * entries)
            advance(len(block.x_sizes))
        _prune(counts, counts.data, entries)
        table = _normalised(counts, totals, unigram)
    return table


def source_probabilities(table: Model1Table, source: Side, target: Side) -> np.ndarray:
    """p(x | reply) of each source token but </s>."""
    probs = []
    for block in _blocks(source, target, len(table.floor)):
        x = np.delete(block.x, np.cumsum(block.x_sizes) - 1)
        choices = np.repeat(block.y_sizes, block.x_sizes - 1)  # the empty word stands for </s>
        sums = _expected_links(table, block)[-1]
        probs.append(sums * np.exp(table.log_unigram[x]) / choices)
    return np.concatenate(probs)


def _blocks(source: Side, target: Side, size: int) -> Iterator[_Block]:
    """Runs of whole pairs with about BLOCK_LINKS links."""
    if len(source.sizes) != len(target.sizes):
        raise UserError("the corpus has unequal numbers of sources and targets: prepare it again")
    line = x_start = y_start = 0
    while line < len(source.sizes):
        ahead = slice(line, line + BLOCK_LINKS // 16)
        x_sizes, y_sizes = (side.sizes[ahead].astype(np.int64) for side in (source, target))
        lines = max(1, int(np.searchsorted(np.cumsum(x_sizes * y_sizes), BLOCK_LINKS)))
        x = source.tokens[x_start : x_start + x_sizes[:lines].sum()].astype(np.int32)
        y = target.tokens[y_start : y_start + y_sizes[:lines].sum()].astype(np.int32)
        check_ids(x, size)
        check_ids(y, size)
        yield _Block(x, x_sizes[:lines], y, y_sizes[:lines])
        line, x_start, y_start = line + lines, x_start + len(x), y_start + len(y)


@compiled(nogil=True)
def _expected_links(table: Model1Table, block: _Block) -> tuple[np.ndarray, ...]:
    """The E step: each source token x and token y of its reply, and the probability that y gave x.

    The fourth array has, for each source token, the sum of its ratios R.
    """
    count = ((block.x_sizes - 1) * (block.y_sizes - 1)).sum()
    xs, ys = np.empty(count, np.int32), np.empty(count, np.int32)
    shares, sums = np.empty(count, np.float32), np.empty(len(block.x) - len(block.x_sizes))
    link = done = x_start = y_start = 0
    for line in range(len(block.x_sizes)):
        reply = block.y[y_start : y_start + block.y_sizes[line] - 1]
        for x in block.x[x_start : x_start + block.x_sizes[line] - 1]:
            total = 1.0  # the empty word's ratio
            for y in reply:
                xs[link], ys[link], shares[link] = x, y, ratio(table, x, y)
                total += shares[link]
                link += 1
            shares[link - len(reply) : link] /= total
            sums[done] = total
            done += 1
        x_start, y_start = x_start + block.x_sizes[line], y_start + block.y_sizes[line]
    return xs, ys, shares, sums


def _prune(matrix: csr_array, worth: np.ndarray, most: int) -> None:
    """Keep at most `most` entries, those of the highest `worth`."""
    if matrix.nnz > most:
        matrix.data[worth <= np.partition(worth, -most - 1)[-most - 1]] = 0
        matrix.eliminate_zeros()


def _normalised(counts: csr_array, totals: np.ndarray, unigram: np.ndarray) -> Model1Table:
    """The M step. What pruning took from a row follows the unigram, as the smoothing does."""
    rows = totals + SMOOTHING
    kept = np.bincount(counts.indices, counts.data, len(totals))
    counts.data = counts.data / rows[counts.indices] / np.repeat(unigram, np.diff(counts.indptr))
    return Model1Table.of(counts, np.maximum(rows - kept, SMOOTHING) / rows, unigram)


def mix_tables(
    old: Model1Table, new: Model1Table, source: Side, target: Side, entries: int
) -> tuple[Model1Table, Mixing]:
    """Mix with the weights that make the held-out pairs of `source` and `target` likeliest.

    A table holds ratios to its own unigram of sources. The unigrams are mixed first, and each
    table's ratios are scaled so that its rows sum to 1 under that mixture. Then the rows are mixed.
    """
    tokens = source.tokens[:]
    check_ids(tokens, len(old.floor))
    unigrams = [np.exp(table.log_unigram.astype(float)) for table in (old, new)]
    share = best_weight(*(unigram[tokens[tokens != EOS]] for unigram in unigrams))
    unigram = (1 - share) * unigrams[0] + share * unigrams[1]
    first, second = (_rescaled(_excess(table), table.floor, unigram) for table in (old, new))
    weight = best_weight(*(source_probabilities(x, source, target) for x in (first, second)))
    excess = (1 - weight) * _excess(first) + weight * _excess(second)
    floor = (1 - weight) * first.floor + weight * second.floor
    # A table does not record how frequent y was, but a frequent y has many entries.
    worth = excess.data * np.repeat(unigram, np.diff(excess.indptr))
    worth *= np.bincount(excess.indices)[excess.indices]
    unpruned = unigram @ excess
    _prune(excess, worth, entries)
    floor = floor + (unpruned - unigram @ excess)  # it takes up what each y has lost
    mixed = _rescaled(excess, floor, unigram)
    probs = (source_probabilities(table, source, target) for table in (old, new, mixed))
    return mixed, Mixing(weight, *map(perplexity, probs))


def _excess(table: Model1Table) -> csr_array:
    return csr_array((table.excess, table.words, table.starts), (len(table.floor),) * 2)


def _rescaled(excess: csr_array, floor: np.ndarray, unigram: np.ndarray) -> Model1Table:
    """Scale the ratios so that T(x | y) sums to 1 over x."""
    totals = floor + unigram @ excess
    scaled = excess.copy()
    scaled.data = excess.data / totals[excess.indices]
    return Model1Table.of(scaled, floor / totals, unigram)
