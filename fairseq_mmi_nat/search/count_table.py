"""A counted backward table: how much likelier a source token x is, given a reply's token y.

    R(x, y) = T(x | y) / U(x) = floor[y] + excess[x, y]

U is the unigram of sources. The excess is sparse, and the floor holds the rest of each row of T.
"""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numba import njit

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import staged
from fairseq_mmi_nat.search.vocabulary import vocabulary_digest

TABLE_FORMAT = 1
_FACTORS = 16  # multiplied before a log is taken; more could overflow


class CountTable(NamedTuple):
    starts: np.ndarray  # int64 [V + 1]; the entries of x are starts[x] : starts[x + 1]
    words: np.ndarray  # int32 [E] each entry's y, ascending for one x
    excess: np.ndarray  # float32 [E]
    floor: np.ndarray  # float32 [V]
    log_unigram: np.ndarray  # float32 [V]

    def save(self, path: Path, vocabulary: Sequence[str]) -> None:
        stamp = {"format": TABLE_FORMAT, "vocabulary": vocabulary_digest(vocabulary).hexdigest()}
        with staged(path) as scratch, scratch.open("wb") as stream:
            np.savez_compressed(stream, **stamp, **self._asdict())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path, vocabulary: Sequence[str]) -> "CountTable":
        again = "run `mmi-nat counts` on this run"
        if not path.is_file():
            raise UserError(f"there is no counted table {path}: check the path, or {again}")
        try:
            with path.open("rb") as stream, np.load(stream) as saved:
                if saved["format"] > TABLE_FORMAT:
                    raise UserError(
                        f"{path} was written by a newer release: upgrade fairseq_mmi_nat"
                    )
                if saved["vocabulary"] != vocabulary_digest(vocabulary).hexdigest():
                    raise UserError(f"{path} was counted with another dictionary: {again}")
                return cls(*(saved[name] for name in cls._fields))
        except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, TypeError) as error:
            raise UserError(f"{path} is damaged or is no counted table: {again}") from error


@njit(cache=True, nogil=True, forceinline=True)
def ratio(table: CountTable, x: int, y: int) -> float:
    low, high = table.starts[x], table.starts[x + 1]
    while low < high:
        middle = (low + high) // 2
        if table.words[middle] < y:
            low = middle + 1
        else:
            high = middle
    listed = low < table.starts[x + 1] and table.words[low] == y
    return table.floor[y] + (table.excess[low] if listed else 0.0)


@njit(cache=True, nogil=True)
def token_gains(
    table: CountTable, source: np.ndarray, tokens: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """For each of `tokens` with its share a: the sum over the source of log(a R + 1 - a)."""
    gains = np.zeros(len(tokens))
    for index, y in enumerate(tokens):
        share = shares[index]
        for start in range(0, len(source), _FACTORS):
            product = 1.0
            for x in source[start : start + _FACTORS]:
                product *= share * ratio(table, x, y) + (1 - share)
            gains[index] += np.log(product)
    return gains


@njit(cache=True, nogil=True)
def vocabulary_gains(table: CountTable, source: np.ndarray, share: float) -> np.ndarray:
    """[V] `token_gains` of every token at one share, from the source's entries alone."""
    plain = share * table.floor.astype(np.float64) + (1 - share)
    gains, factors = np.zeros(len(plain)), np.empty(len(plain))
    for start in range(0, len(source), _FACTORS):
        product = np.ones(len(plain))
        for x in source[start : start + _FACTORS]:
            factors[:] = plain
            for entry in range(table.starts[x], table.starts[x + 1]):
                factors[table.words[entry]] += share * table.excess[entry]
            product *= factors
        gains += np.log(product)
    return gains
