"""Standard streams that cannot be written. A full log is no reason to stop."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any, TextIO, cast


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
