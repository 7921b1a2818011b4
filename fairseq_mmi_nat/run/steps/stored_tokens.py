"""A run's tokens and symbols, read in little memory.

fairseq's readers do not serve here: importing them takes 300 MB, and every page of a corpus that
they map stays resident once it is read.
"""

import logging
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.common.symbols import SPECIAL_SYMBOLS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.search.vocabulary import Side, check_ids
from fairseq_mmi_nat.text.dictionaries import joint_symbols, renumbering

logger = logging.getLogger(__name__)

VALID_LINES = 10_000  # are plenty for choosing the weight of a mixture
BLOCK_LINES = 20_000
_HEADER = struct.Struct("<9sQBQ")  # of an .idx file: magic, version, type of token, lines
_MAGIC = b"MMIDIDX\x00\x00"
_TOKEN_TYPES = {1: "u1", 2: "i1", 3: "i2", 4: "i4", 5: "i8", 8: "u2", 9: "u4"}


@dataclass(frozen=True)
class FileArray:
    """Numbers in a file, of which a slice is read when it is asked for."""

    path: Path
    dtype: np.dtype
    length: int
    offset: int = 0
    ids: np.ndarray | None = None  # what each stored number stands for

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.length)
        offset = self.offset + start * self.dtype.itemsize
        stored = np.fromfile(self.path, self.dtype, stop - start, offset=offset)
        if self.ids is None:
            return stored
        check_ids(stored, len(self.ids))
        return self.ids[stored]


def stored_side(run: Run, split: str, lang: str, data_bin: Path | None = None) -> Side:
    prefix = (data_bin or run.data_bin) / run.binarised_prefix(split, lang)
    index, data = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
    with index.open("rb") as stream:
        magic, _, code, lines = _HEADER.unpack(stream.read(_HEADER.size).ljust(_HEADER.size))
    if magic != _MAGIC or code not in _TOKEN_TYPES:
        raise UserError(f"{index} is not in fairseq's default format, mmap: prepare the run again")
    dtype = np.dtype(_TOKEN_TYPES[code])
    sizes = FileArray(index, np.dtype("i4"), lines, _HEADER.size)
    starts = FileArray(index, np.dtype("i8"), lines, _HEADER.size + 4 * lines)  # in bytes
    size = data.stat().st_size
    if index.stat().st_size != _HEADER.size + 12 * lines or size != (
        starts[-1:].sum() + sizes[-1:].sum() * dtype.itemsize
    ):
        raise UserError(f"{data} and its .idx do not match: copy or prepare the run again")
    side, joint = _side_symbols(run, lang), stored_symbols(run)
    ids = None if side == joint[: len(side)] else renumbering(side, joint).astype(np.int32)
    return Side(FileArray(data, dtype, size // dtype.itemsize, ids=ids), sizes)


def stored_lines(side: Side, vocabulary: int) -> Iterator[tuple[int, ...]]:
    """Yield each line's tokens, without </s>."""
    done = 0
    for start in range(0, len(side.sizes), BLOCK_LINES):
        ends = np.cumsum(side.sizes[start : start + BLOCK_LINES]).tolist()
        block = side.tokens[done : done + ends[-1]]
        check_ids(block, vocabulary)
        tokens, done = block.tolist(), done + ends[-1]
        yield from (tuple(tokens[first : end - 1]) for first, end in pairwise([0, *ends]))


def stored_symbols(run: Run) -> list[str]:
    """The same as `run.dictionary.symbols`."""
    return joint_symbols(*(_side_symbols(run, lang) for lang in run.langs))


def _side_symbols(run: Run, lang: str) -> list[str]:
    path = run.data_bin / f"dict.{lang}.txt"
    symbols = list(SPECIAL_SYMBOLS)
    try:
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                symbol, count = line.rstrip().removesuffix(" #fairseq:overwrite").rsplit(" ", 1)
                int(count)
                symbols.append(symbol)
    except ValueError as error:
        raise UserError(f"{path} is damaged: copy it again") from error
    return symbols


def inherited(run: Run, old: Run, path: Path, command: str) -> Path | None:
    """For --init: return `path`, which `mmi-nat command` writes in the old run, if it exists."""
    pieces = [x.codec.sentencepiece for x in (run, old)]
    ours, theirs = (x.read_bytes() if isinstance(x, Path) else x for x in pieces)
    if ours != theirs or stored_symbols(run) != stored_symbols(old):
        raise UserError(
            f"{run.folder} and {old.folder} have different dictionaries or sub-words: "
            f"prepare {run.folder} again with --init {old.folder}"
        )
    if path.exists():
        return path
    logger.warning(
        f"there is no {path}, so the new text is used alone: "
        f"to mix the two, run `mmi-nat {command} {old.folder}` first"
    )
    return None


def valid_side(run: Run, lang: str) -> Side:
    side = stored_side(run, "valid", lang)
    sizes = side.sizes[:VALID_LINES]
    return Side(side.tokens[: sizes.sum()], sizes)
