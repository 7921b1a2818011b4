"""Errors that the user can mend."""

import importlib
from types import ModuleType


class UserError(Exception):
    """Bad input or flags. The message is one sentence that names the cause and the remedy."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that only one of the package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"this needs the module {module}: run pip install '.[{extra}]' in the project's folder"
        ) from error
