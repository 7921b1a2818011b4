"""Making a run's language model: from its text to the ARPA file and its cache."""

import glob
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from fairseq_mmi_nat.common.files import read_lines
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import EOS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.lm_memory import Budget
from fairseq_mmi_nat.run.steps.stored_tokens import (
    inherited,
    stored_side,
    stored_symbols,
    valid_side,
)
from fairseq_mmi_nat.search.lm.arpa import read_arpa, read_counts
from fairseq_mmi_nat.search.lm.counts import count_ngrams
from fairseq_mmi_nat.search.lm.kneser_ney import estimate
from fairseq_mmi_nat.search.lm.mixture import mix_models
from fairseq_mmi_nat.search.lm.model import NgramModel
from fairseq_mmi_nat.search.lm.rows import BLOCK_ROWS, blocks
from fairseq_mmi_nat.search.vocabulary import check_ids

logger = logging.getLogger(__name__)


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
        ids = {symbol: index for index, symbol in enumerate(symbols)}
        for line in progress(read_lines(path, self.encoding), "encoding", "lines"):
            if line.strip():
                yield from [ids.get(piece, UNK) for piece in self.run.codec.encode(line)]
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
        for leftover in out.parent.glob(f".{glob.escape(name)}.[0-9]*.partial"):
            leftover.unlink(missing_ok=True)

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
