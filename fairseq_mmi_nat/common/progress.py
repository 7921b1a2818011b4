"""Progress bars on stderr."""

import os
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from tqdm import tqdm

WATCHED = "MMI_NAT_WATCHED"  # set for the commands of `train`, which reads what they print
PROGRESS_FORMAT = "progress|{desc}|{unit}|{n}|{total}\n"
PROGRESS_LINE = re.compile(r"progress\|([^|]*)\| ([^|]*)\|(\d+)\|(?:(\d+)|None)")


def progress(items: Iterable[Any] | None, label: str, unit: str, total: int | None = None) -> tqdm:
    """Return a bar that appears after two seconds, and updates rarely if stderr is a log file."""
    watched = WATCHED in os.environ
    pause = 0.2 if watched or sys.stderr.isatty() else 20
    look = {"unit": f" {unit}", "bar_format": PROGRESS_FORMAT if watched else None}
    return tqdm(items, label, total, delay=2, mininterval=pause, maxinterval=60, **look)


class StageBar(AbstractContextManager):
    """One bar for a stage, which shows each of the stage's steps in turn."""

    def __init__(self, name: str) -> None:
        self.name, self._step = name, ""
        self._bar: tqdm | None = None

    def show(self, step: str, unit: str, done: int, total: int | None, note: str = "") -> None:
        if self._bar is None:
            self._bar = progress(None, step, unit, total)
        bar = self._bar
        if step != self._step:
            self._step, bar.desc, bar.unit, bar.total = step, step, f" {unit}", total
            bar.initial = bar.delay = 0  # with a delay, a short step would leave its line unended
            bar.reset()
            bar.initial = bar.n = bar.last_print_n = done  # work before a resume took no time
        bar.set_postfix_str(note, refresh=False)
        bar.update(max(0, done - bar.n))

    def follow(self, line: re.Match[str]) -> None:
        """Show a watched command's own progress."""
        self.show(line[1], line[2], int(line[3]), int(line[4]) if line[4] else None)

    def aside(self) -> AbstractContextManager[None]:
        """Return a context in which a line can be printed without breaking the bar."""
        return tqdm.external_write_mode(sys.stderr)

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
