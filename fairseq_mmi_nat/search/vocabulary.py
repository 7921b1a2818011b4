"""What ties a corpus, a stored table or a cache to the dictionary whose ids it holds."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np

from fairseq_mmi_nat.errors import UserError

MISMATCH = "the corpus does not match its dictionary: prepare the run again"


def vocabulary_digest(vocabulary: Sequence[str]) -> "hashlib._Hash":
    """A hash of the symbols. Stored files hold its value, so it must never change."""
    return hashlib.sha256(json.dumps(list(vocabulary)).encode())


def check_ids(tokens: np.ndarray, size: int) -> None:
    """Compiled code checks no bounds, so a corpus is checked on its way in."""
    if tokens.min(initial=0) < 0 or tokens.max(initial=0) >= size:
        raise UserError(MISMATCH)
