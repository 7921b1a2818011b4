"""Mining a list of replies: the training targets that recur across conversations.

A run does not record where a conversation ends, but its pairs stand in the corpus's order. So
uses of a reply that stand close together are taken for one conversation's.
"""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.common.writing import reply_key
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import stored_side, stored_symbols
from fairseq_mmi_nat.search.vocabulary import Side, check_ids

MIN_COUNT = 3
NEAR = 10
"""A use within this many pairs of the one before it is in the same conversation."""
LONGEST_CONVERSATION = 200
"""In pairs. Without it, a reply that every conversation has would count once."""
BLOCK_LINES = 20_000
CACHED_REPLIES = 2**16
NO_REPLY = -1  # which `hash` never returns


def mine_replies(run: Run, min_count: int = MIN_COUNT, most: int | None = None) -> list[str]:
    """The replies of `min_count` conversations or more, commonest first, each spelt as is usual.

    Only hashes are kept of the pairs, and the texts that are chosen are read again.
    """
    sources, targets = (stored_side(run, "train", lang) for lang in run.langs)
    symbols = stored_symbols(run)

    def text(tokens: list[int] | tuple[int, ...]) -> str:
        return run.codec.decode([symbols[token] for token in tokens])

    @lru_cache(CACHED_REPLIES)
    def hashed_key(tokens: tuple[int, ...]) -> int:
        key = "" if UNK in tokens else reply_key(text(tokens))
        return hash(key) if key else NO_REPLY

    lines = len(targets.sizes)
    keys, pairs, spellings = np.empty((3, lines), np.int64)
    both = zip(_lines(sources, len(symbols)), _lines(targets, len(symbols)), strict=True)
    for row, (source, target) in enumerate(progress(both, "mining", "pairs", lines)):
        key = hashed_key(target)
        keys[row], pairs[row], spellings[row] = key, hash((key, source)), hash(target)

    # In a small corpus, a reply that is used throughout must still be able to count.
    longest = min(LONGEST_CONVERSATION, max(NEAR, lines // 10))
    found = []
    for rows in _uses(keys, pairs, min_count):
        if _conversations(rows, longest) >= min_count:
            spelt = spellings[rows].tolist()
            ((usual, _),) = Counter(spelt).most_common(1)
            found.append((-len(rows), rows[0], rows[spelt.index(usual)]))
    ends = np.cumsum(np.append(0, targets.sizes[:]))
    chosen = (targets.tokens[ends[row] : ends[row + 1] - 1] for *_, row in sorted(found)[:most])
    return [text(tokens.tolist()) for tokens in chosen]


def _lines(side: Side, vocabulary: int) -> Iterator[tuple[int, ...]]:
    """Yield each line's tokens, without </s>."""
    done = 0
    for start in range(0, len(side.sizes), BLOCK_LINES):
        ends = np.cumsum(side.sizes[start : start + BLOCK_LINES]).tolist()
        block = side.tokens[done : done + ends[-1]]
        check_ids(block, vocabulary)
        tokens, done = block.tolist(), done + ends[-1]
        yield from (tuple(tokens[first : end - 1]) for first, end in pairwise([0, *ends]))


def _uses(keys: np.ndarray, pairs: np.ndarray, fewest: int) -> Iterator[list[int]]:
    """Yield the rows of each reply that has `fewest` or more, without the pairs that are copies."""
    rows = np.sort(np.unique(pairs, return_index=True)[1])
    rows = rows[keys[rows] != NO_REPLY]
    rows = rows[np.argsort(keys[rows], kind="stable")]
    _, starts, counts = np.unique(keys[rows], return_index=True, return_counts=True)
    for start, count in zip(starts[counts >= fewest], counts[counts >= fewest], strict=True):
        yield rows[start : start + count].tolist()


def _conversations(rows: list[int], longest: int) -> int:
    count, opened = 1, rows[0]
    for before, row in pairwise(rows):
        if row - before > NEAR or row - opened >= longest:
            count, opened = count + 1, row
    return count
