"""Compiling with numba, also where its cache cannot be written."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

from numba import njit

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(**options: Any) -> Callable[[Function], Function]:
    """`njit`, which keeps its machine code on disk wherever numba finds a folder for it."""

    def compile_lazily(function: Function) -> Function:
        try:
            return cast(Function, njit(cache=True, **options)(function))
        except RuntimeError:  # neither the package's folder nor the user's cache is writable
            _warn_of_slow_starts()
            return cast(Function, njit(**options)(function))

    return compile_lazily


@cache
def _warn_of_slow_starts() -> None:
    logger.warning(
        "the search is compiled at every start, for want of a folder to keep it in: "
        "set NUMBA_CACHE_DIR to a writable one"
    )
