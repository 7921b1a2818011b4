"""Estimating the counted table: IBM model 1 by EM (Brown et al. 1993), in bounded memory.

A source token comes from one of the reply's tokens, or from the unigram, which is the empty word.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.compiler import compiled
from fairseq_mmi_nat.search.count_table import CountTable, ratio

SMOOTHING = 30.0  # counts of the unigram that every row gets
BLOCK_LINKS = 2**22  # pairs of a source token and a reply's token that are held at a time
SLACK = 4  # times the final entries are kept while counting, so that latecomers can catch up


class Side(NamedTuple):
    """One side of a corpus. The tokens may lie on disk."""

    tokens: np.ndarray  # all lines in a row, each ending in </s>
    sizes: np.ndarray  # [lines], with </s>


def estimate_table(
    source: Side,
    target: Side,
    size: int,
    rounds: int = 4,
    entries: int = 1_000_000,
    advance: Callable[[int], Any] = int,
) -> CountTable:
    """At most `entries` pairs of tokens are kept. `advance` is told of lines as they are done."""
    from scipy.sparse import coo_array, csr_array  # slow to import, and decoding needs none

    unigram = np.ones(size)
    for (tokens, sizes), _ in _blocks(source, target):
        unigram += np.bincount(np.delete(tokens, np.cumsum(sizes) - 1), minlength=size)
    unigram /= unigram.sum()
    table = _normalised(csr_array((size, size)), np.zeros(size), unigram)
    for _ in range(rounds):
        counts, totals = csr_array((size, size), dtype=np.float32), np.zeros(size)
        for block in _blocks(source, target):
            x, y, shares = _expected_links(table, *block)
            totals += np.bincount(y, shares, size)
            counts = _pruned(counts + coo_array((shares, (x, y)), counts.shape), SLACK * entries)
            advance(len(block[0].sizes))
        table = _normalised(_pruned(counts, entries), totals, unigram)
    return table


def _blocks(source: Side, target: Side) -> Iterator[tuple[Side, Side]]:
    """Runs of whole pairs with about BLOCK_LINKS links."""
    line, at = 0, np.zeros(2, np.int64)
    while line < len(source.sizes):
        ahead = slice(line, line + BLOCK_LINKS // 16)
        links = np.cumsum(source.sizes[ahead].astype(np.int64) * target.sizes[ahead])
        lines = slice(line, line + max(1, int(np.searchsorted(links, BLOCK_LINKS))))
        x, y = (
            Side(
                np.array(side.tokens[start : start + side.sizes[lines].sum()], np.int32),
                side.sizes[lines].astype(np.int64),
            )
            for side, start in zip((source, target), at, strict=True)
        )
        yield x, y
        line, at = lines.stop, at + (len(x.tokens), len(y.tokens))


@compiled(nogil=True)
def _expected_links(
    table: CountTable, source: Side, target: Side
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each source token x and token y of its reply, the probability that y gave x."""
    count = ((source.sizes - 1) * (target.sizes - 1)).sum()
    xs, ys = np.empty(count, np.int32), np.empty(count, np.int32)
    shares = np.empty(count, np.float32)
    link = x_start = y_start = 0
    for line in range(len(source.sizes)):
        reply = target.tokens[y_start : y_start + target.sizes[line] - 1]
        for x in source.tokens[x_start : x_start + source.sizes[line] - 1]:
            total = 1.0  # the empty word's ratio
            for y in reply:
                xs[link], ys[link], shares[link] = x, y, ratio(table, x, y)
                total += shares[link]
                link += 1
            shares[link - len(reply) : link] /= total
        x_start, y_start = x_start + source.sizes[line], y_start + target.sizes[line]
    return xs, ys, shares


def _pruned(counts: Any, most: int) -> Any:
    counts = counts.tocsr()
    if counts.nnz > most:
        counts.data[counts.data <= np.partition(counts.data, -most - 1)[-most - 1]] = 0
        counts.eliminate_zeros()
    return counts


def _normalised(counts: Any, totals: np.ndarray, unigram: np.ndarray) -> CountTable:
    """What pruning took from a row follows the unigram, as the smoothing does."""
    counts.sort_indices()
    rows = totals + SMOOTHING
    kept = np.bincount(counts.indices, counts.data, len(totals))
    excess = counts.data / rows[counts.indices] / np.repeat(unigram, np.diff(counts.indptr))
    return CountTable(
        counts.indptr.astype(np.int64),
        counts.indices.astype(np.int32),
        excess.astype(np.float32),
        (np.maximum(rows - kept, SMOOTHING) / rows).astype(np.float32),
        np.log(unigram).astype(np.float32),
    )
