"""What the machine may run out of, as one sentence. A full log is no reason to stop."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from fairseq_mmi_nat.errors import UserError

_UNWRITTEN = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_CANTOPEN)
_FOLDER_VARIABLES = ("TMP", "TEMP") if os.name == "nt" else ("SQLITE_TMPDIR", "TMPDIR")


class _Forgiving:
    """A stream that drops what it cannot write."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


def discard_output(stream: TextIO) -> None:
    """Python flushes a standard stream again at exit, and fails if it cannot."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def forgiving_stderr() -> Iterator[None]:
    """The answers go on when notes and progress bars go to a full disk or a closed pipe."""
    with redirect_stderr(cast(TextIO, _Forgiving(sys.stderr))):
        yield
    try:
        sys.stderr.flush()
    except OSError:
        discard_output(sys.stderr)


@contextmanager
def naming_shortages() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UserError("out of memory: ask for less at once, or allow more memory") from error
    except sqlite3.OperationalError as error:  # a database with a name explains its own errors
        if error.sqlite_errorcode not in _UNWRITTEN:
            raise
        raise UserError(
            f"the temporary folder {_sqlite_folder()} is full or cannot be written: free some "
            f"space, or name another with {_FOLDER_VARIABLES[0]}"
        ) from error


def _sqlite_folder() -> Path:
    """Where SQLite keeps a database without a name. Unlike Python, it prefers /var/tmp."""
    given = map(os.environ.get, _FOLDER_VARIABLES)
    folders = map(Path, filter(None, (*given, "/var/tmp", "/usr/tmp", "/tmp")))
    return next((x for x in folders if x.is_dir() and os.access(x, os.W_OK | os.X_OK)), Path.cwd())
