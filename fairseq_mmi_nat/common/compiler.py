"""Compiling with numba, and keeping the machine code for as long as its source stands."""

import hashlib
import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit
from numba.core import caching
from numba.extending import register_jitable

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

PACKAGE = Path(__file__).parents[1]
SHARED_SOURCE = ("search/**/*.py", "common/*.py")
"""All that compiled code may call or read, beside its own file."""
_PLAIN: dict[str, Any] = {"no_cfunc_wrapper": True}
_LEAN = _PLAIN | {"_nrt": False, "error_model": "numpy"}  # no counted references, no exceptions

wide = cast(Callable[[Any], int], np.int64)
"""For a constant or an int32 as an argument, or numba would compile the callee again for it."""


def compiled(allocates: bool = True, **options: Any) -> Callable[[Function], Function]:
    """`njit`, which keeps its machine code on disk wherever there is a folder for it.

    Unless it `allocates`, a function works only in the arrays that it is given. It is then quicker
    both to compile and to run.
    """

    def compile_lazily(function: Function) -> Function:
        dispatcher = njit(**(_PLAIN if allocates else _LEAN), **options)(function)
        try:
            dispatcher._cache = _Cache(function)
        except RuntimeError:  # no folder is writable, and none holds machine code
            _warn_of_slow_starts()
        return cast(Function, dispatcher)

    return compile_lazily


def inlined(**options: Any) -> Callable[[Function], Function]:
    """For a step that allocates nothing, and is compiled only into its callers.

    Called from Python, it is a plain function.
    """
    return register_jitable(forceinline=True, **_LEAN, **options)


class _Filled:
    """A folder that can only be read serves too, if machine code was left in it."""

    def ensure_cache_path(self: Any) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            raise FileNotFoundError(self.get_cache_path())


class _FilledGivenFolder(_Filled, caching.UserProvidedCacheLocator):
    pass


class _FilledOwnFolder(_Filled, caching.InTreeCacheLocator):
    pass


class _Folders(caching.CompileResultCacheImpl):
    _locator_classes = caching.CacheImpl._locator_classes + [_FilledGivenFolder, _FilledOwnFolder]


class _Cache(caching.FunctionCache):
    """numba's own goes stale when a callee changes, since it looks only at the caller's file."""

    _impl_class = _Folders

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = (self._impl.locator.get_source_stamp(), _shared_digest())
        self._cache_file = caching.IndexDataCacheFile(
            self.cache_path, self._impl.filename_base, stamp
        )

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except OSError:  # the folder is read-only, or the disk is full
            _warn_of_slow_starts()


@cache
def _shared_digest() -> bytes:
    paths = sorted(path for pattern in SHARED_SOURCE for path in PACKAGE.glob(pattern))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).digest()


@cache
def _warn_of_slow_starts() -> None:
    logger.warning(
        "the search is compiled at every start, for want of a folder to keep it in: "
        "set NUMBA_CACHE_DIR to a writable one"
    )
