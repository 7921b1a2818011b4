"""Reading and writing the ARPA text format, a block of lines at a time."""

import gzip
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice, repeat
from pathlib import Path
from typing import IO

import numpy as np
from tqdm import tqdm

from fairseq_mmi_nat.common.compiler import compiled
from fairseq_mmi_nat.common.files import open_bytes, staged
from fairseq_mmi_nat.common.symbols import BOS, EOS, SPECIAL_SYMBOLS, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.search.lm.rows import blocks

LOG10_ZERO = -99.0
"""How ARPA files write a probability of zero."""
FOREIGN = -1
"""The id of a word that the vocabulary lacks."""
LONGEST_LINE = 100_000  # bytes
HIGHEST_ORDER = 100

_LINE_END = -2
_BLOCK_LINES = 20_000
_COUNT = re.compile(rb"ngram\s+(\d+)\s*=\s*(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Section:
    """The n-grams of one order. Numbers are base-10 logarithms, as in the file."""

    words: np.ndarray  # int32 [count, order]
    logprobs: np.ndarray  # float32 [count]
    backoffs: np.ndarray  # float32 [count], 0 where there is none

    def select(self, rows: np.ndarray) -> "Section":
        return Section(self.words[rows], self.logprobs[rows], self.backoffs[rows])

    def sorted(self) -> "Section":
        """Sort the n-grams by their words, and drop those that the vocabulary cannot spell."""
        narrow = np.min_scalar_type(self.words.max(initial=0))  # up to 16 bits sort by radix
        rows = np.lexsort(self.words.T[::-1].astype(narrow, order="C"))
        return self.select(rows[(self.words.min(1) != FOREIGN)[rows]])


def read_arpa(path: Path, vocabulary: Sequence[str]) -> list[Section]:
    """Read every section of a plain or gzipped file, with words as indexes into `vocabulary`."""
    ids = {symbol.encode(): index for index, symbol in enumerate(vocabulary)}
    for marker in (BOS, EOS, UNK):
        ids.setdefault(SPECIAL_SYMBOLS[marker].upper().encode(), marker)
    ids[b"\n"] = _LINE_END
    sections = []
    with _lines(path) as lines:
        counts, heading = _read_header(lines)
        with _progress("reading n-grams", sum(counts)) as progress:
            for order, count in enumerate(counts, 1):
                _expect(heading, f"\\{order}-grams:")
                sections.append(_read_section(lines, order, count, ids, progress))
                heading = next(lines, b"")
        _expect(heading, "\\end\\")
        for _ in lines:  # gzip checks its sum only at the end
            pass
    return sections


def read_counts(path: Path) -> list[int]:
    """How many n-grams of each order a file announces."""
    with _lines(path) as lines:
        return _read_header(lines)[0]


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[bytes]]:
    try:
        with open_bytes(path) as raw, io.BufferedReader(raw) as stream:  # type: ignore[type-var]
            yield _stripped(stream)
    except ValueError as error:
        raise UserError(
            f"{path} is not a whole ARPA file in UTF-8 ({error}): "
            "fetch it again, or make one with mmi-nat lm"
        ) from error


def _stripped(stream: IO[bytes]) -> Iterator[bytes]:
    """The lines that are not blank. A small gzip file may hold one that no memory could."""
    while line := stream.readline(LONGEST_LINE + 1):
        if len(line) > LONGEST_LINE:
            raise ValueError(f"a line has more than {LONGEST_LINE:,} bytes")
        if line := line.strip(b" \t\r\n"):
            yield line


def _read_header(lines: Iterator[bytes]) -> tuple[list[int], bytes]:
    """The counts, and the line after them."""
    if not any(line.removeprefix(b"\xef\xbb\xbf").lower() == b"\\data\\" for line in lines):
        raise ValueError("it has no \\data\\ line")
    counts = []
    while match := _COUNT.fullmatch(heading := next(lines, b"")):
        counts.append(int(match[2]))
        if len(counts) > HIGHEST_ORDER:
            raise ValueError(f"it announces more than {HIGHEST_ORDER} orders")
    if not counts:
        raise ValueError("it has no n-gram counts")
    return counts, heading


def _expect(line: bytes, heading: str) -> None:
    if line.lower() != heading.encode():
        found = _quote(line) if line else "the end of the file"
        raise ValueError(f"by its counts {heading} should stand in place of {found}")


def _quote(line: bytes) -> str:
    return repr(line[:60].decode(errors="replace"))


def _read_section(
    lines: Iterator[bytes], order: int, count: int, ids: dict[bytes, int], progress: tqdm
) -> Section:
    try:
        words, numbers = np.empty((count, order), np.int32), np.zeros((2, count), np.float32)
    except MemoryError as error:
        raise ValueError(f"it announces {count} {order}-grams, too many for memory") from error
    for rows in blocks(count, _BLOCK_LINES):
        wanted = rows.stop - rows.start
        block = list(islice(lines, wanted))
        if len(block) < wanted:
            raise ValueError(f"it has fewer than the {count} {order}-grams that it announces")
        # Only spaces and tabs part fields: any other blank may belong to a sub-word.
        fields = list(filter(None, b" \n ".join([*block, b""]).replace(b"\t", b" ").split(b" ")))
        field_ids = np.fromiter(map(ids.get, fields, repeat(FOREIGN)), np.int32, len(fields))
        ends = np.flatnonzero(field_ids == _LINE_END)
        starts = np.append(0, ends[:-1] + 1)
        has_backoff = ends - starts == order + 2
        misshapen = ~has_backoff & (ends - starts != order + 1)
        if misshapen.any():
            line = _quote(block[misshapen.argmax()])
            raise ValueError(f"{line} stands among the {count} {order}-grams that it announces")
        values = numbers[:, rows]
        values[0] = _parse_numbers(fields, starts)
        values[1, has_backoff] = _parse_numbers(fields, ends[has_backoff] - 1)
        words[rows] = field_ids[starts[:, None] + np.arange(1, order + 1)]
        progress.update(wanted)
    return Section(words, *numbers)


def _parse_numbers(fields: list[bytes], indexes: np.ndarray) -> np.ndarray:
    values = np.fromiter(map(float, map(fields.__getitem__, indexes.tolist())), np.float64)
    if not (values < -LOG10_ZERO).all():
        raise ValueError(f"{values.max()} is not the logarithm of a probability or a back-off")
    return np.where(values == -np.inf, LOG10_ZERO, values)


def _progress(description: str, total: int) -> tqdm:
    return tqdm(desc=description, total=total, unit_scale=True, delay=2, disable=None, leave=False)


def write_arpa(sections: Sequence[Section], vocabulary: Sequence[str], path: Path) -> None:
    """Write a file that appears only once it is whole, gzipped if its name says so."""
    for index in sections[0].words[:, 0]:
        if not re.fullmatch(r"[^ \t\r\n]+", vocabulary[index]):
            raise UserError(
                f"ARPA files cannot hold the symbol {vocabulary[index]!r}, "
                "since blanks part their words: prepare the run again without it"
            )
    with staged(path) as scratch, scratch.open("wb") as stream:
        parts = _format_file(sections, vocabulary)
        if path.suffix.lower() == ".gz":
            # No name and no time in the header: the same model gives the same bytes.
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0) as packed:
                packed.writelines(parts)
        else:
            stream.writelines(parts)


def round_as_written(sections: Sequence[Section]) -> None:
    """Change the numbers to those that reading the file would give."""
    for section in sections:
        for numbers in (section.logprobs, section.backoffs):
            for rows in blocks(len(numbers)):
                values = numbers[rows].astype(float)
                numbers[rows] = np.copysign(np.floor(np.abs(values) * 1e6 + 0.5) / 1e6, values)


def _format_file(sections: Sequence[Section], vocabulary: Sequence[str]) -> Iterator[bytes]:
    symbols = [symbol.encode() for symbol in vocabulary]
    letters = np.frombuffer(b"".join(symbols), np.uint8)
    offsets = np.cumsum([0, *map(len, symbols)])
    sizes = np.diff(offsets)
    yield b"\\data\\\n"
    for order, section in enumerate(sections, 1):
        yield b"ngram %d=%d\n" % (order, len(section.words))
    with _progress("writing n-grams", sum(len(s.words) for s in sections)) as progress:
        for order, section in enumerate(sections, 1):
            yield b"\n\\%d-grams:\n" % order
            for rows in blocks(len(section.words), _BLOCK_LINES):
                words = section.words[rows]
                text = np.empty(sizes[words].sum() + len(words) * (order + 24), np.uint8)
                size = _format_lines(
                    words, section.logprobs[rows], section.backoffs[rows], letters, offsets, text
                )
                yield text[:size].tobytes()
                progress.update(len(words))
    yield b"\n\\end\\\n"


@compiled()
def _format_lines(
    words: np.ndarray,
    logprobs: np.ndarray,
    backoffs: np.ndarray,
    letters: np.ndarray,
    offsets: np.ndarray,
    text: np.ndarray,
) -> int:
    end = np.int64(0)
    for row in range(len(words)):
        end = _format_number(logprobs[row], text, end)
        for column, word in enumerate(words[row]):
            text[end] = ord(" ") if column else ord("\t")
            end += 1
            for letter in range(offsets[word], offsets[word + 1]):
                text[end] = letters[letter]
                end += 1
        if backoffs[row] != 0:
            text[end] = ord("\t")
            end = _format_number(backoffs[row], text, end + 1)
        text[end] = ord("\n")
        end += 1
    return int(end)


@compiled()
def _format_number(value: float, text: np.ndarray, start: np.int64) -> np.int64:
    """Write "%.6f" of a number between -100 and 100, and return where it ends."""
    if value < 0:
        text[start] = ord("-")
        start += 1
    digits = int(abs(value) * 1e6 + 0.5)
    end = start + (9 if digits >= 10_000_000 else 8)
    for place in range(end - 1, start - 1, -1):
        if place == end - 7:
            text[place] = ord(".")
        else:
            text[place] = ord("0") + digits % 10
            digits //= 10
    return end
