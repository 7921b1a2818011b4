"""A frozen encoder's states of each text, kept on disk so that training computes them once."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

PAGE_BYTES = 4096
LOCK_SECONDS = 600  # that a worker waits while another writes


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


class StateCache:
    """An SQLite file of states in half precision, which stops growing at its limit."""

    def __init__(self, path: Path, width: int, megabytes: int) -> None:
        self.path = path
        self.width = width
        self.is_full = False
        path.parent.mkdir(parents=True, exist_ok=True)
        pages = max(1, megabytes * 10**6 // PAGE_BYTES)  # to SQLite, 0 is no limit
        with self._explained():
            self._file = sqlite3.connect(path, LOCK_SECONDS)
            self._file.execute(f"PRAGMA page_size = {PAGE_BYTES}")
            self._file.execute("CREATE TABLE IF NOT EXISTS states (text BLOB UNIQUE, rows BLOB)")
            self._file.execute(f"PRAGMA max_page_count = {pages}")

    def read(self, texts: Iterable[str]) -> dict[str, Tensor]:
        """The states [S, H] of those texts that it holds."""
        return {
            text: torch.frombuffer(bytearray(rows), dtype=torch.half).view(-1, self.width)
            for text, rows in self._select("rows", texts)
        }

    def missing(self, texts: Iterable[str]) -> set[str]:
        wanted = set(texts)
        return wanted - {text for text, _ in self._select("rowid", wanted)}

    def write(self, states: Mapping[str, Tensor]) -> None:
        if self.is_full or not states:
            return
        rows = [(_key(text), x.numpy().tobytes()) for text, x in states.items()]
        with self._explained():
            try:
                with self._file:
                    self._file.executemany("INSERT OR IGNORE INTO states VALUES (?, ?)", rows)
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_FULL:
                    raise
                self.is_full = True
                logger.warning(
                    f"{self.path} is full, so other texts are encoded each time they come: "
                    "for faster training, raise --encoder-cache-size or free the disk"
                )

    def _select(self, column: str, texts: Iterable[str]) -> Iterator[tuple[str, bytes]]:
        query = f"SELECT {column} FROM states WHERE text = ?"
        with self._explained():
            for text in set(texts):
                for (value,) in self._file.execute(query, [_key(text)]).fetchall():
                    yield text, value

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"the cache {self.path} cannot be used ({error}): delete it, or give "
                "--encoder-cache a folder on a local disk"
            ) from error
