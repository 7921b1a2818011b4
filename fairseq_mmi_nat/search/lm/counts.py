"""Counting the n-grams of a corpus of any size, by sorting them on disk.

An n-gram's words stand last first here, so that sorting brings those with one suffix together,
and each order can be summed from the order above in one pass (Heafield et al. 2013). Before the
start of its sentence, an n-gram is filled with <s>.
"""

import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import BOS, EOS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.rows import blocks
from fairseq_mmi_nat.search.vocabulary import MISMATCH, check_ids

SORTED_AT_ONCE = 2**21  # tokens; more would only miss the processor's cache
TALLIED = 2**16  # higher counts are tallied as this one, so they are never chosen for pruning


class Ngrams(NamedTuple):
    words: np.ndarray  # [count, order], last word first
    counts: np.ndarray
    adjusted: np.ndarray  # Kneser-Ney's counts: of distinct words before, where there can be any


@dataclass
class _Spool:
    """Records in a scratch file."""

    file: IO[bytes]
    dtype: np.dtype
    length: int = 0

    def append(self, records: np.ndarray) -> None:
        self.file.write(records.view(np.uint8).data)
        self.length += len(records)

    def read(self, rows: slice) -> np.ndarray:
        self.file.seek(rows.start * self.dtype.itemsize)
        data = self.file.read((rows.stop - rows.start) * self.dtype.itemsize)
        return np.frombuffer(data, self.dtype)

    def __iter__(self) -> Iterator[np.ndarray]:
        return map(self.read, blocks(self.length))


class NgramCounts:
    """Every distinct n-gram, on disk. Orders count from 1."""

    def __init__(self, spools: Sequence[_Spool], size: int) -> None:
        self._spools, self.size, self.order = spools, size, len(spools)
        tallies = np.zeros((2, self.order, TALLIED + 1), np.int64)
        for order in range(self.order):
            for _, *kinds in self.read(order + 1):
                for tally, counts in zip(tallies[:, order], kinds, strict=True):
                    np.add.at(tally, counts.clip(max=TALLIED), 1)
        self._at_least = tallies[0, :, ::-1].cumsum(1)[:, ::-1]
        self.rare = tallies[1, :, 1:5].copy()
        """[order, 4] how many n-grams have an adjusted count of 1, 2, 3 and 4."""

    def above(self, thresholds: Sequence[int]) -> list[int]:
        """For each order, the most n-grams that can be more frequent than its threshold."""
        rows = zip(self._at_least, thresholds, strict=True)
        return [int(row[min(threshold + 1, TALLIED)]) for row, threshold in rows]

    def read(self, order: int) -> Iterator[Ngrams]:
        """The n-grams of one order, in sorted blocks."""
        for records in self._spools[order - 1]:
            words, counts = records["words"], records["count"]
            adjusted = counts
            if order < self.order:
                adjusted = np.where(words[:, -1] == BOS, counts, records["before"])
            real = words[:, -2] != BOS if order > 1 else slice(None)
            yield Ngrams(words[real], counts[real], adjusted[real])


@contextmanager
def count_ngrams(
    text: Iterable[np.ndarray], size: int, order: int, folder: Path, at_once: int = SORTED_AT_ONCE
) -> Iterator[NgramCounts]:
    """`text` is a corpus of ids below `size`, cut anywhere into pieces of about `at_once`.

    The scratch files in `folder` have no names, so they go with the process, however it ends.
    """
    folder.mkdir(parents=True, exist_ok=True)
    word = np.dtype(np.uint16 if size <= 2**16 else np.int32)  # NumPy sorts the first by radix
    with ExitStack() as files:

        def spool(width: int) -> _Spool:
            fields = [("words", word, (width,)), ("count", "i8"), ("before", "i4")]
            file = files.enter_context(tempfile.TemporaryFile(dir=folder))
            return _Spool(file, np.dtype(fields[: 2 if width == order else 3]))

        runs, ends, spools = spool(order), [0], [spool(n) for n in range(1, order + 1)]
        for ngrams in _windows(text, size, runs.dtype):
            runs.append(_summed(ngrams))
            ends.append(runs.length)
        for records in _merged(runs, ends, at_once):
            spools[-1].append(records)
        runs.file.close()
        for shorter in reversed(range(order - 1)):
            _sum_suffixes(spools[shorter + 1], spools[shorter])
        yield NgramCounts(spools, size)


def _windows(text: Iterable[np.ndarray], size: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """For each piece of text, a record of the n-gram that ends at each token."""
    (order,), word = dtype["words"].shape, dtype["words"].base
    tokens = np.full(order - 1, EOS, word)
    for piece in filter(len, text):
        check_ids(piece, size)
        tokens = np.append(tokens[1 - order :], np.where(piece == BOS, UNK, piece).astype(word))
        records = np.ones(len(piece), dtype)
        words = records["words"]
        words[:, 0] = tokens[order - 1 :]
        for back in range(1, order):
            earlier = tokens[order - 1 - back : -back]
            words[:, back] = np.where((earlier == EOS) | (words[:, back - 1] == BOS), BOS, earlier)
        yield records
    if len(tokens) < order:
        raise UserError("there is no text to estimate a language model on: give some sentences")
    if tokens[-1] != EOS:
        raise UserError(MISMATCH)


def _summed(records: np.ndarray) -> np.ndarray:
    return _sum_neighbours(records.take(np.lexsort(records["words"].T[::-1])))


def _sum_neighbours(records: np.ndarray) -> np.ndarray:
    """One record for each stretch of equal words."""
    differs = np.zeros(len(records), bool)
    differs[0] = True
    for column in records["words"].T:
        differs[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(differs)
    sums = records.take(starts)
    for name in (records.dtype.names or ())[1:]:
        sums[name] = np.add.reduceat(records[name], starts)
    return sums


def _merged(runs: _Spool, ends: list[int], at_once: int) -> Iterator[np.ndarray]:
    """Read ahead in each sorted run, and take all that no unread record can precede or equal."""
    left = [range(start, end) for start, end in zip(ends, ends[1:], strict=False)]
    with progress(None, "merging", "n-grams", runs.length) as bar:
        while left := [rows for rows in left if rows]:
            ahead = [rows[: max(1, at_once // len(left))] for rows in left]
            heads = [runs.read(slice(rows.start, rows.stop)) for rows in ahead]
            last = min(head["words"][-1].tolist() for head in heads)
            heads = [x[: bisect_right(x["words"], last, key=np.ndarray.tolist)] for x in heads]
            left = [rows[len(head) :] for rows, head in zip(left, heads, strict=True)]
            records = np.concatenate([head.view(np.uint8) for head in heads]).view(runs.dtype)
            del heads
            bar.update(len(records))
            yield _summed(records)


def _sum_suffixes(longer: _Spool, shorter: _Spool) -> None:
    unfinished = np.empty(0, shorter.dtype)  # the next block may add to the last suffix
    for block in longer:
        records = np.ones(len(unfinished) + len(block), shorter.dtype)
        records[: len(unfinished)] = unfinished
        records["words"][len(unfinished) :] = block["words"][:, :-1]
        records["count"][len(unfinished) :] = block["count"]
        sums = _sum_neighbours(records)
        shorter.append(sums[:-1])
        unfinished = sums[-1:]
    shorter.append(unfinished)
