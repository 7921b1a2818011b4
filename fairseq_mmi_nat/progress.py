"""Progress bars on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, label: str, unit: str, total: int | None = None) -> tqdm:
    """Silent for short work, and sparing where stderr is a log file."""
    pause = 0.2 if sys.stderr.isatty() else 20
    return tqdm(items, label, total, unit=f" {unit}", delay=2, mininterval=pause, maxinterval=60)
