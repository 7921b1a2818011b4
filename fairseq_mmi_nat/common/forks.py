"""For models that a server loads once, and then shares with the workers that it forks."""

import os
from collections.abc import Callable

import numpy as np

_forks = 0  # that this process has made
_ancestry: tuple[int, ...] = ()  # for each fork that led to this process, how many came before it


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


class Lineage:
    """Tells apart the processes that inherit it, in the same way at each run of a program."""

    def __init__(self) -> None:
        self._depth, self._forks = len(_ancestry), _forks

    def path(self) -> tuple[int, ...]:
        """() where it was made, (0,) in the next child, (0, 1) in that child's second."""
        since = _ancestry[self._depth :]
        return (since[0] - self._forks, *since[1:]) if since else ()

    def generator(self, seed: int | None) -> np.random.Generator:
        """`default_rng(seed)` where it was made, and another stream in each forked process."""
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=self.path()))


def _count_fork() -> None:
    global _forks
    _forks += 1


def _become_child() -> None:
    global _ancestry, _forks
    _ancestry, _forks = (*_ancestry, _forks), 0


at_fork(after_in_parent=_count_fork, after_in_child=_become_child)
