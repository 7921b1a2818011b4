"""Making a run's language model within a limit on memory: from its text to the ARPA file."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from fairseq_mmi_nat.common.files import read_lines, remove_leftovers
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import EOS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.stored_tokens import (
    inherited,
    stored_side,
    stored_symbols,
    valid_side,
)
from fairseq_mmi_nat.search.lm.arpa import read_arpa, read_counts
from fairseq_mmi_nat.search.lm.backoff import mix_models
from fairseq_mmi_nat.search.lm.counts import SORTED_AT_ONCE, TALLIED, NgramCounts, count_ngrams
from fairseq_mmi_nat.search.lm.kneser_ney import estimate
from fairseq_mmi_nat.search.lm.model import NgramModel
from fairseq_mmi_nat.search.lm.rows import BLOCK_ROWS, blocks
from fairseq_mmi_nat.search.vocabulary import check_ids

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
    """The bytes of memory that estimation may use, and how many are taken already."""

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


@dataclass(frozen=True)
class LmText:
    """What a model learns from: the run's training targets, or the raw text in `path`."""

    run: Run
    distilled: bool = False
    path: Path | None = None
    encoding: str = "utf-8"

    def tokens(self, symbols: Sequence[str], most: int) -> Iterator[np.ndarray]:
        """Ids in a row, `most` at a time. Each sentence ends in </s>."""
        if self.path:
            ids = self._encoded(self.path, symbols)
            while len(block := np.fromiter(islice(ids, most), np.int32)):
                yield block
            return
        folder = self.run.distilled_bin if self.distilled else None
        if folder and not folder.is_dir():
            raise UserError(f"there is no {folder}: run `mmi-nat distill` first")
        tokens = stored_side(self.run, "train", self.run.langs[1], folder).tokens
        with progress(None, "reading", "tokens", len(tokens)) as bar:
            for rows in blocks(len(tokens), most):
                yield tokens[rows]
                bar.update(rows.stop - rows.start)

    def _encoded(self, path: Path, symbols: Sequence[str]) -> Iterator[int]:
        ids, codec = {symbol: index for index, symbol in enumerate(symbols)}, self.run.codec
        for line in progress(read_lines(path, self.encoding), "encoding", "lines"):
            if line.strip():
                yield from [ids.get(piece, UNK) for piece in codec.encode(codec.redact(line))]
                yield EOS


def write_pieces(text: LmText, stream: IO[bytes]) -> None:
    """A sentence a line, with a space after each sub-word, as other toolkits read it."""
    symbols = stored_symbols(text.run)
    spellings = np.array([f"{symbol} ".encode() for symbol in symbols], object)
    spellings[EOS] = b"\n"
    for tokens in text.tokens(symbols, BLOCK_ROWS):
        check_ids(tokens, len(symbols))
        stream.write(b"".join(spellings[tokens]))


def write_model(
    text: LmText,
    out: Path,
    order: int,
    memory: int,
    thresholds: Sequence[int] | None = None,
    init: Run | None = None,
) -> None:
    """`memory` is in bytes. Without `thresholds`, the lowest that fit in it are taken."""
    run, symbols = text.run, stored_symbols(text.run)
    budget = Budget.of(memory, len(symbols))
    at_once = budget.sorted_at_once
    old = inherited(run, init, init.language_model, "lm") if init else None
    if old:
        budget, valid = budget.beside(read_counts(old), old), valid_side(run, run.langs[1])
    for name in (out.name, f"{out.name}.cache"):  # what a killed call was writing can be gigabytes
        remove_leftovers(out.with_name(name))

    logger.info(f"estimating a {order}-gram model")
    tokens = text.tokens(symbols, at_once)
    with count_ngrams(tokens, len(symbols), order, out.parent, at_once) as counts:
        sections = estimate(counts, budget.thresholds(counts, thresholds))
    if old:
        sections, mixing = mix_models(
            read_arpa(old, symbols), sections, valid.tokens[:], len(symbols)
        )
        logger.info(mixing)
    NgramModel.store(sections, symbols, out)
    logger.info(f"wrote {out}, with {sum(len(section.words) for section in sections):,} n-grams")
