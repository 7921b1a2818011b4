"""IBM model 1's lexical table T, stored as how much likelier a reply's y makes a source's x.

    R(x, y) = T(x | y) / U(x) = floor[y] + excess[x, y]

U is the unigram of sources. The excess is sparse, and the floor holds the rest of each row of T.
"""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.files import staged
from fairseq_mmi_nat.common.records import check_format
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.vocabulary import vocabulary_digest

TABLE_FORMAT = 1
FACTORS = 16  # multiplied before a log is taken; more could overflow


class Model1Table(NamedTuple):
    """R as a sparse matrix of E entries, with a row for each x. A run keeps it in counts.npz."""

    starts: np.ndarray  # int64 [V + 1]; the entries of x are starts[x] : starts[x + 1]
    words: np.ndarray  # int32 [E] each entry's y, ascending for one x
    excess: np.ndarray  # float32 [E]
    floor: np.ndarray  # float32 [V]
    log_unigram: np.ndarray  # float32 [V]

    @classmethod
    def of(cls, excess: Any, floor: np.ndarray, unigram: np.ndarray) -> "Model1Table":
        """From the excess as a SciPy CSR matrix."""
        excess.sort_indices()
        floats = (array.astype(np.float32) for array in (excess.data, floor, np.log(unigram)))
        return cls(excess.indptr.astype(np.int64), excess.indices.astype(np.int32), *floats)

    def save(self, path: Path, vocabulary: Sequence[str]) -> None:
        stamp = {"format": TABLE_FORMAT, "vocabulary": vocabulary_digest(vocabulary).hexdigest()}
        with staged(path) as scratch, scratch.open("wb") as stream:
            np.savez_compressed(stream, **stamp, **self._asdict())  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path, vocabulary: Sequence[str]) -> "Model1Table":
        again = "run `mmi-nat counts` on this run"
        if not path.is_file():
            raise UserError(f"there is no IBM model 1 table {path}: check the path, or {again}")
        try:
            with path.open("rb") as stream, np.load(stream) as saved:
                check_format(path, saved["format"].item(), TABLE_FORMAT)
                if saved["vocabulary"] != vocabulary_digest(vocabulary).hexdigest():
                    raise UserError(f"{path} was counted with another dictionary: {again}")
                return cls(*(saved[name] for name in cls._fields))
        except (zipfile.BadZipFile, zlib.error, ValueError, KeyError, EOFError, TypeError) as error:
            raise UserError(f"{path} is damaged or is no IBM model 1 table: {again}") from error


NO_TABLE = Model1Table(*(np.zeros(0, x) for x in ("i8", "i4", "f4", "f4", "f4")))


@compiled(nogil=True, forceinline=True)
def ratio(table: Model1Table, x: int, y: int) -> float:
    """R(x, y)."""
    low, high = table.starts[x], table.starts[x + 1]
    while low < high:
        middle = (low + high) // 2
        if table.words[middle] < y:
            low = middle + 1
        else:
            high = middle
    listed = low < table.starts[x + 1] and table.words[low] == y
    return table.floor[y] + (table.excess[low] if listed else 0.0)


def ratio_rows(table: Model1Table, source: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """R [W, J] of each token of the source, given each of the `tokens`."""
    ratios = np.empty((len(tokens), len(source)))
    look_up(table, source, tokens, *look_up_room(table, len(tokens)), ratios)
    return ratios


def look_up_room(table: Model1Table, tokens: int) -> tuple[np.ndarray, np.ndarray]:
    """The `places` and the `excess` of `look_up`, for up to so many tokens."""
    return np.zeros(len(table.floor), np.uint32), np.empty(tokens + 1, np.float32)


@compiled(allocates=False, nogil=True)
def look_up(
    table: Model1Table,
    source: np.ndarray,
    tokens: np.ndarray,
    places: np.ndarray,
    excess: np.ndarray,
    out: np.ndarray,
) -> None:
    """`ratio_rows`. For more than a few tokens, reading a whole row beats searching it."""
    for row in range(len(tokens)):
        places[tokens[row]] = row + 1  # all other tokens share place 0
    for j in range(len(source)):
        for place in range(len(tokens) + 1):
            excess[place] = 0
        # Unsigned, which spares the check for a negative index.
        start, stop = np.uint64(table.starts[source[j]]), np.uint64(table.starts[source[j] + 1])
        for entry in range(start, stop):
            excess[places[np.uint32(table.words[entry])]] = table.excess[entry]
        for row in range(len(tokens)):
            out[row, j] = np.float64(table.floor[tokens[row]]) + excess[places[tokens[row]]]
    for row in range(len(tokens)):
        places[tokens[row]] = 0


def token_gains(
    table: Model1Table, source: np.ndarray, tokens: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Each token's PMI, the sum over the source of log(a R + 1 - a), with its a from `shares`."""
    distinct, rows = np.unique(tokens, return_inverse=True)  # rival texts share most of theirs
    _sum_logs(ratio_rows(table, source, distinct), rows, shares, gains := np.zeros(len(tokens)))
    return gains


@compiled(allocates=False, nogil=True)
def _sum_logs(ratios: np.ndarray, rows: np.ndarray, shares: np.ndarray, gains: np.ndarray) -> None:
    size = ratios.shape[1]
    for index, row in enumerate(rows):
        share = shares[index]
        for start in range(0, size, FACTORS):
            product = 1.0
            for j in range(start, min(start + FACTORS, size)):
                product *= share * ratios[row, j] + (1 - share)
            gains[index] += np.log(product)


@compiled(nogil=True)
def even_gains(
    table: Model1Table, source: np.ndarray, tokens: np.ndarray, share: float
) -> np.ndarray:
    """`token_gains` of many distinct tokens at one share, from the source's entries alone."""
    count = len(tokens)
    places = np.full(len(table.floor), count, np.int32)  # all other tokens share a spare place
    plain, gains = np.zeros(count + 1), np.zeros(count)
    factors, product = np.empty(count + 1), np.empty(count)
    for place in range(count):
        places[tokens[place]] = place
        plain[place] = share * table.floor[tokens[place]] + (1 - share)
    for start in range(0, len(source), FACTORS):
        product[:] = 1
        for x in source[start : start + FACTORS]:
            for place in range(count + 1):
                factors[place] = plain[place]
            for entry in range(table.starts[x], table.starts[x + 1]):
                factors[places[table.words[entry]]] += share * table.excess[entry]
            for place in range(count):
                product[place] *= factors[place]
        for place in range(count):
            gains[place] += np.log(product[place])
    return gains


class Model1Gains(NamedTuple):
    """The gains (PMI) of reply tokens for one source, with the flat alignment a = 1 / L_y.

    A token that stands in the source loses the share `echo_discount` of its gain.
    """

    table: Model1Table
    source: np.ndarray
    echo_discount: float = 0.0

    def neutral(self) -> float:
        """log p(x) under the unigram, which is log p(x | y_t) for a token with no gain."""
        return float(self.table.log_unigram[self.source].sum())

    def placed(self, tokens: np.ndarray, positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """[P] the gain of each token in a reply of its length. Model 1 ignores the position."""
        return self._discounted(token_gains(self.table, self.source, tokens, 1 / lengths), tokens)

    def bound(self, tokens: np.ndarray, length: int) -> np.ndarray:
        """[W] the most that each of these distinct tokens gains in a reply of this length."""
        return self._discounted(even_gains(self.table, self.source, tokens, 1 / length), tokens)

    def unplaced(self, tokens: np.ndarray) -> np.ndarray:
        """[W] the gains where the reply's length is unknown: it is taken as max(L_x, 2)."""
        return self.bound(tokens, max(len(self.source), 2))

    def _discounted(self, gains: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        if self.echo_discount:
            echoed = np.zeros(len(self.table.floor), bool)
            echoed[self.source] = True
            gains -= self.echo_discount * gains.clip(0) * echoed[tokens]
        return gains
