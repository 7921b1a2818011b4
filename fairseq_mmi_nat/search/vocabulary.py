"""What ties a stored table or cache to the dictionary whose ids it holds."""

import hashlib
import json
from collections.abc import Sequence


def vocabulary_digest(vocabulary: Sequence[str]) -> "hashlib._Hash":
    """Stored files hold its value, so it must never change."""
    return hashlib.sha256(json.dumps(list(vocabulary)).encode())
