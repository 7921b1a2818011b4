"""Reading lines of text, and writing files that are either whole or absent."""

import codecs
import glob
import gzip
import io
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO, Any, TextIO, cast

from fairseq_mmi_nat.errors import UserError, warn_once

UNKNOWN_WORD = "\u2047"
"""The character that stands for an unknown word, in a corpus and in a model's output."""

LONGEST_LINE = 1_000_000
"""In characters. Readers of a document that may stand on one line pass `limit=None`."""

_MOST_WAITING = 2**20  # bytes
GZIP_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # a NUL, of which UTF-16 is full, or an undecoded byte

# surrogateescape would raise on a bad byte under 128, as UTF-16 has them.
_MARK_BAD_BYTES = "fairseq_mmi_nat.mark"
codecs.register_error(_MARK_BAD_BYTES, lambda bad: ("\udcff", cast(UnicodeDecodeError, bad).end))

OnBad = Callable[[int, UserError], None]
"""Takes the number of a line that cannot be read, and the cause."""


def _split_lines(text: TextIO, name: str, size: int) -> Iterator[str]:
    """Yield lines with their ends, reading at most `size` characters at a time.

    A line feed ends a line, and a stray carriage return before it does not. Carriage returns end
    the lines only of a text that has no line feed in its first `size` characters.
    """
    chunks = iter(partial(text.readline, size), "")
    rest = next(chunks, "")
    if rest.endswith("\n"):
        if "\r" in rest.strip():
            warn_once(f"warning: {name} has line feeds, so the carriage returns in it end no line")
        yield from chain([rest], chunks)
        return
    while rest:
        chunk = next(chunks, "")
        lines = io.StringIO(rest + chunk, newline="").readlines()
        # The last line may go on in the next chunk.
        rest = lines.pop() if chunk and len(lines[-1]) < size else ""
        yield from lines
        rest = rest or (chunk and next(chunks, ""))  # after a part of a line that is too long


def decode_lines(
    stream: IO[bytes],
    name: str,
    encoding: str = "utf-8",
    limit: int | None = LONGEST_LINE,
    on_bad: OnBad | None = None,
) -> Iterator[str]:
    """Yield lines without their ends or byte-order marks. All commands read text through this.

    A line is yielded as soon as its line feed arrives. `name` names the stream in messages.
    With `on_bad`, a line with a bad byte or past the limit is reported to it, and yielded blank.
    """
    try:  # Bad bytes are marked, and not raised a buffer ahead, so that their line can be named.
        text = io.TextIOWrapper(stream, encoding, errors=_MARK_BAD_BYTES, newline="\n")
    except LookupError as error:
        raise UserError(f"{encoding} is not an encoding: try utf-8, cp1252 or utf-16") from error
    size = -1 if limit is None else limit + len("\ufeff\r\n") + 1
    not_text = f"is not {encoding}: save it as UTF-8 or name its encoding with --encoding"
    number = 1
    try:
        for raw in (parts := _split_lines(text, name, size)):
            line = raw.lstrip("\ufeff").rstrip("\r\n")  # files that cat has joined have several
            cause = ""
            if _NOT_TEXT.search(raw):
                cause = not_text
            elif limit is not None and (len(line) > limit or len(raw) >= size):
                cause = (
                    f"has more than {limit:,} characters: "
                    "give one sentence a line, each ended by a line feed"
                )
            if cause:
                if on_bad is None:
                    raise UserError(f"{name}, line {number}, {cause}")
                on_bad(number, UserError(f"it {cause}"))
                line = ""
                while 0 < size <= len(raw) and not raw.endswith(("\n", "\r")):
                    raw = next(parts, "")
            yield line
            number += 1
    except UnicodeError as error:  # such as UTF-16 without a byte-order mark
        raise UserError(f"{name}, line {number}, {not_text}") from error


class _Pausing(io.BufferedIOBase):
    """Wraps a pipe, and calls `on_pause` before every read that may have to wait for input."""

    def __init__(self, stream: Any, on_pause: Callable[[], None]) -> None:
        self.stream = stream
        self.on_pause = on_pause
        self.waiting = io.BytesIO()

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        if data := self.waiting.read(size):
            return data
        self.on_pause()
        self.waiting = io.BytesIO(self.stream.read1(_MOST_WAITING))
        return self.waiting.read(size)


def feed_blocks(
    stream: IO[bytes],
    name: str,
    encoding: str,
    most: int,
    take: Callable[[list[str]], None],
    on_bad: OnBad | None = None,
) -> None:
    """Pass `take` blocks of `most` lines, or fewer if a pipe's writer may await an answer."""
    block: list[str] = []

    def flush() -> None:
        if block:
            lines = block.copy()
            block.clear()
            take(lines)

    if not stream.seekable() or stream.isatty():
        stream = cast(IO[bytes], _Pausing(stream, flush))
    try:
        for line in decode_lines(stream, name, encoding, on_bad=on_bad):
            block.append(line)
            if len(block) == most:
                flush()
    except GZIP_ERRORS:
        flush()  # the lines before the damage are whole
        raise
    flush()


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for reading, through gzip if its name says so. Damage raises a UserError."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield cast(IO[bytes], stream)
    except GZIP_ERRORS as error:
        raise UserError(f"{path} is a damaged gzip file ({error}): fetch it again") from error


def read_blocks(path: Path) -> Iterator[bytes]:
    """Stream the bytes of a plain or gzipped file."""
    with open_bytes(path) as stream:
        yield from iter(lambda: stream.read(2**24), b"")


def read_lines(
    path: Path, encoding: str = "utf-8", limit: int | None = LONGEST_LINE
) -> Iterator[str]:
    """Stream the lines of a plain or gzipped text file."""
    with open_bytes(path) as stream:
        yield from decode_lines(stream, str(path), encoding, limit)


def read_parallel(*paths: Path, encoding: str = "utf-8") -> Iterator[tuple[str, ...]]:
    """Stream line-parallel files side by side, refusing files of unequal length.

    Blank lines that only some files end with do not count.
    """
    rows = zip_longest(*(read_lines(path, encoding) for path in paths))
    for done, row in enumerate(rows):
        if None in row:
            counts, blank = [done] * len(paths), True
            for rest in chain([row], rows):
                counts = [n + (line is not None) for n, line in zip(counts, rest, strict=True)]
                blank = blank and not any(line and line.strip() for line in rest)
            if blank:
                return
            sizes = " and ".join(f"{p} has {n} lines" for p, n in zip(paths, counts, strict=True))
            raise UserError(f"{sizes}: parallel files need one line each per pair")
        yield row


def remove(path: Path) -> None:
    """Delete a file or folder if it is there. A link is deleted, and its target is kept."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_vacant(path: Path) -> bool:
    """Whether the path is absent or an empty folder, which people often make in advance."""
    return not any(path.iterdir()) if path.is_dir() else not path.exists()


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch name for a file or folder, which becomes `path` only on success.

    A link to an empty folder is filled. Any other is replaced, since others may share its target.
    """
    if path.is_symlink() and path.is_dir() and is_vacant(path):
        path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch, old = (path.with_name(f".{path.name}.{os.getpid()}{x}.partial") for x in ("", ".old"))
    for leftover in (scratch, old):  # left by a killed process with the same id, as in a container
        remove(leftover)
    try:
        yield scratch
        if scratch.is_dir() and (path.is_dir() or path.is_symlink()):
            path.replace(old)
        scratch.replace(path)
    finally:
        remove(scratch)
        remove(old)


@contextmanager
def write_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file that appears under its name only once it is complete."""
    with staged(path) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as stream:
        yield stream


def remove_leftovers(path: Path) -> None:
    """Delete what killed processes had staged for `path`. No other may be writing it now."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.[0-9]*.partial"):
        remove(leftover)


@contextmanager
def write_together(paths: Sequence[Path]) -> Iterator[dict[Path, IO[str]]]:
    """Open UTF-8 files that take long to write, and that appear only once all are complete.

    Until then they have no name, so the system frees them even if the process is killed.
    """
    with ExitStack() as stack:
        streams: dict[Path, IO[str]] = {}
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            remove_leftovers(path)
            streams[path] = stack.enter_context(
                tempfile.TemporaryFile("w+", encoding="utf-8", newline="\n", dir=path.parent)
            )
        yield streams
        for path, stream in streams.items():
            copy = stack.enter_context(write_text(path))
            with stream:
                stream.seek(0)
                shutil.copyfileobj(stream, copy)
            copy.flush()  # A full disk must show before the first file is renamed.


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with write_text(path) as stream:
        stream.writelines(f"{line}\n" for line in lines)


def refuse_overwrite(*paths: Path, overwrite: bool) -> None:
    for path in paths:
        if not is_vacant(path) and not overwrite:
            raise UserError(f"{path} exists: choose another name, or pass --overwrite")
