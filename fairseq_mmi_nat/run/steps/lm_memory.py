"""How large a language model fits in a limit on the memory of the whole process."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.counts import SORTED_AT_ONCE, TALLIED, NgramCounts

logger = logging.getLogger(__name__)

MEGABYTE = 2**20
STARTED = 130 * MEGABYTE  # Python with NumPy and numba; constant, so that a choice is repeatable
WORKING = 150 * MEGABYTE  # numba's compiler, blocks of n-grams and of text, and gaps in the heap
LEAST_ROOM = 16 * MEGABYTE
SYMBOL_BYTES = 500
SORTED_BYTES = 200  # of a token while it is sorted
CHOSEN_SHARE = 0.9  # leaves room to adapt the model with --init within the same limit


def model_bytes(counts: Sequence[int]) -> int:
    """The peak for so many n-grams of each order. It comes while the cache is built: beside its
    words, an n-gram has 8 bytes of logs, 27 of arcs, up to 17 of states and 8 of temporaries."""
    return sum((4 * order + 60) * count for order, count in enumerate(counts, 1))


def _resident() -> int:
    """More than STARTED where the caller has fairseq, or data of its own."""
    statm = Path("/proc/self/statm")
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") if statm.exists() else 0


@dataclass(frozen=True)
class Budget:
    limit: int
    taken: int

    @classmethod
    def of(cls, limit: int, symbols: int) -> "Budget":
        budget = cls(limit, max(STARTED, _resident()) + WORKING + SYMBOL_BYTES * symbols)
        budget._need(LEAST_ROOM, "the smallest model")
        return budget

    @property
    def room(self) -> int:
        return self.limit - self.taken

    @property
    def sorted_at_once(self) -> int:
        return min(SORTED_AT_ONCE, self.room // SORTED_BYTES)

    def beside(self, counts: Sequence[int], path: Path) -> "Budget":
        """What is left when a stored model is held too."""
        self._need(model_bytes(counts) + LEAST_ROOM, f"mixing with {path}")
        return replace(self, taken=self.taken + model_bytes(counts))

    def thresholds(self, counts: NgramCounts, given: Sequence[int] | None) -> Sequence[int]:
        """Return the pruning thresholds: those `given` if they fit, or else the lowest that do."""
        if given is not None:
            what = f"--prune {_spelt(given)}"
            self._need(model_bytes(counts.above(given)), what, ", or prune more")
            return given
        whole = model_bytes(counts.above([0] * counts.order))
        for thresholds in _rising(counts.order):
            if model_bytes(counts.above(thresholds)) <= CHOSEN_SHARE * self.room:
                break
        else:
            raise UserError("even the most frequent n-grams do not fit: raise --memory")
        if any(thresholds):
            logger.warning(
                f"not every n-gram fits in memory, so --prune {_spelt(thresholds)} is used: "
                f"to keep them all, give --prune 0 --memory {self._enough(whole)}"
            )
        return thresholds

    def _need(self, size: int, what: str, other_remedy: str = "") -> None:
        if size > self.room:
            raise UserError(
                f"{what} does not fit in {self.limit // MEGABYTE}M of memory: "
                f"give --memory {self._enough(size)}{other_remedy}"
            )

    def _enough(self, size: int) -> str:
        megabytes = (self.taken + size) / MEGABYTE
        if megabytes > 1000:
            return f"{math.ceil(megabytes / 102.4) / 10:g}G"
        return f"{math.ceil(megabytes / 10) * 10}M"


def _rising(order: int) -> Iterator[list[int]]:
    """0 0 0, 0 0 1, 0 1 1, 0 1 2 and so on: the longest n-grams go first."""
    thresholds = [0] * order
    yield thresholds.copy()
    for _ in range(TALLIED - 1):
        for place in range(order - 1, 0, -1):
            thresholds[place] += 1
            yield thresholds.copy()


def _spelt(thresholds: Sequence[int]) -> str:
    return " ".join(map(str, thresholds))
