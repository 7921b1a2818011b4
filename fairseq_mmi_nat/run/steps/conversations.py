"""Which conversation each training pair is from, and in how many of them something stands."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from fairseq_mmi_nat.common.files import read_parallel
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.datasets.parallel import conversations_beside
from fairseq_mmi_nat.text.history import turns_of

STORED = "train.conversations"  # in a data-bin
ID_TYPE = "<i8"
NEAR = 10
"""Where none are recorded, a use within this many pairs of the last is in the same conversation."""
LONGEST_CONVERSATION = 200
"""In pairs. Without it, something that every conversation has would count once."""
REMEMBERED_TURNS = 40

Pair = tuple[str, str]
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Conversations:
    """Of so many pairs, in the corpus's order."""

    pairs: int
    ids: np.ndarray | None = None  # [pairs], where the corpus records them

    @classmethod
    def beside(cls, source: Path, encoding: str) -> "Conversations":
        """From the file that `extract` writes beside the sources."""
        if not (path := conversations_beside(source)):
            return cls(sum(1 for _ in read_parallel(source, encoding=encoding)))
        names = (name.strip() for _, name in read_parallel(source, path, encoding=encoding))
        hashes = (hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
        ids = np.fromiter(hashes, "S8").view(ID_TYPE)
        return cls(len(ids), ids)

    @classmethod
    def stored(cls, data_bin: Path, pairs: int) -> "Conversations":
        path = data_bin / STORED
        ids = np.fromfile(path, ID_TYPE) if path.exists() else None
        return cls(pairs, ids if ids is not None and len(ids) == pairs else None)

    def with_history(self, pairs: Iterable[Pair]) -> Iterator[tuple[str, str, list[str]]]:
        """Yield each pair with the turns before its target, as far as earlier pairs show them."""
        said: list[str] = []
        for row, (source, target) in enumerate(pairs):
            if self.ids is None or not row or self.ids[row] != self.ids[row - 1]:
                said = []
            turns = turns_of(source)
            if not said or turns[-1] != said[-1]:  # where both sides reply, it is there already
                goes_on = turns[-2:-1] in ([], said[-1:])
                said = [*said[-REMEMBERED_TURNS:], turns[-1]] if goes_on else turns
            yield source, target, said
            said = [*said, target]

    def store(self, data_bin: Path, kept: np.ndarray) -> None:
        """`kept` [pairs] says which pairs the run has."""
        if self.ids is not None:
            self.ids[np.flatnonzero(kept)].tofile(data_bin / STORED)


class Tally(Generic[Key]):
    """Finds the keys, such as words or replies, that `enough` conversations hold."""

    def __init__(self, conversations: Conversations, enough: int) -> None:
        self.ids = conversations.ids
        self.enough = enough
        # In a small corpus, a key that is used throughout must still be able to count.
        self.longest = min(LONGEST_CONVERSATION, max(NEAR, conversations.pairs // 10))
        self.common: set[Key] = set()
        # For each other key: its last row, and then the row of its first use in each conversation.
        self._rows: dict[Key, list[int]] = {}

    def add(self, keys: set[Key], row: int) -> None:
        """Count the keys of one pair. A key's rows must come in ascending order."""
        for key in keys - self.common:
            last, *firsts = rows = self._rows.setdefault(key, [row])
            if not firsts or self._opens(row, last, firsts):
                rows.append(row)
            rows[0] = row
            if len(rows) > self.enough:
                self.common.add(key)
                del self._rows[key]

    def _opens(self, row: int, last: int, firsts: list[int]) -> bool:
        if self.ids is not None:
            return self.ids[row] not in self.ids[firsts]
        return row - last > NEAR or row - firsts[-1] >= self.longest


def may_have_context(sources: Iterable[str], conversations: Conversations, context: int) -> bool:
    """Whether the sources may have been extracted with this --context."""
    turns = np.fromiter(map(earlier_turns, sources), np.int32)
    most, ids = turns.max(initial=0), conversations.ids
    if most >= context or ids is None:
        return most == context
    # Short conversations show less. But if one's history stopped growing, that was the limit.
    is_full = turns[: len(ids)] == most
    return not (is_full[1:] & is_full[:-1] & (ids[1:] == ids[:-1])).any()


def earlier_turns(source: str) -> int:
    return source.count(f" {TURN_SEPARATOR} ")
