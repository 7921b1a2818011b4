"""Errors that the user can put right."""

import importlib
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType, TracebackType

BEYOND_THE_RUNTIME = (
    *("torch", "fairseq", "onnx", "sacrebleu", "sklearn", "scipy", "jinja2", "portalocker"),
)


class UserError(Exception):
    """Bad input or flags. The message is one sentence that names the cause and the remedy."""


@cache
def warn_once(message: str) -> None:
    logging.getLogger(__package__).warning(message)


def report_briefly(
    kind: type[BaseException], error: BaseException, trace: TracebackType | None
) -> None:
    """An excepthook for fairseq's commands, which would bury the sentence under a traceback."""
    # Those commands check some of their own flags by assertions.
    if isinstance(error, UserError) or (kind is AssertionError and str(error).startswith("--")):
        print(f"fairseq_mmi_nat: {error}", file=sys.stderr)
    else:
        sys.__excepthook__(kind, error, trace)


@contextmanager
def needing_full_install() -> Iterator[None]:
    """Name the cause where the runtime of packed models was installed alone."""
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in BEYOND_THE_RUNTIME:
            raise
        raise UserError(
            f"this needs {error.name}, which only packed models can do without: "
            "run pip install . in the project's folder"
        ) from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"this needs the module {module}: run pip install '.[{extra}]' in the project's folder"
        ) from error
