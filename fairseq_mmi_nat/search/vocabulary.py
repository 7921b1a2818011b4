"""A corpus of ids, and what ties it, a stored table or a cache to its dictionary."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from fairseq_mmi_nat.errors import UserError

MISMATCH = "the corpus does not match its dictionary: prepare the run again"


class Numbers(Protocol):
    """An array, or a file that is read a slice at a time."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Side(NamedTuple):
    """One side of a corpus."""

    tokens: Numbers  # all lines in a row, each ending in </s>
    sizes: Numbers  # [lines], with </s>


def vocabulary_digest(vocabulary: Sequence[str]) -> "hashlib._Hash":
    """A hash of the symbols. Stored files hold its value, so it must never change."""
    return hashlib.sha256(json.dumps(list(vocabulary)).encode())


def check_ids(tokens: np.ndarray, size: int) -> None:
    """Compiled code checks no bounds, so a corpus is checked on its way in."""
    if tokens.min(initial=0) < 0 or tokens.max(initial=0) >= size:
        raise UserError(MISMATCH)
