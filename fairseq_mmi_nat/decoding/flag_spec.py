"""What a generation flag declares about itself: its values, and the systems that take it."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fairseq_mmi_nat.common.flags import flag, flag_name
from fairseq_mmi_nat.errors import UserError, warn_once


class Unserved(NamedTuple):
    """What a user is told who gives a flag to a system that cannot honour it."""

    remedy: str
    refused: bool  # otherwise it draws a warning, and decoding goes on without it

    def report(self, system: str, name: str) -> None:
        message = f"{system} cannot serve {flag_name(name)}: {self.remedy}"
        if self.refused:
            raise UserError(message)
        warn_once(message)


def refused(remedy: str) -> Unserved:
    return Unserved(remedy, refused=True)


def warned(remedy: str) -> Unserved:
    return Unserved(remedy, refused=False)


@dataclass
class FlagSpec:
    """The rules of one flag. `option` attaches them to a field of `DecodingOptions`."""

    default: Any
    name: str = ""
    kind: Any = None  # bool, int, float or str; values of any other type are not checked
    choices: tuple[str, ...] = ()
    limits: tuple[float, float] = (-1e6, 1e6)
    convert: Callable[[str, Any], Any] | None = None  # checks a value in place of those three

    # What each kind of system, or of input, says to the flag. Where it is None, it is honoured.
    graph: Unserved | None = None
    chain: Unserved | None = None
    beam: Unserved | None = None
    packed: Unserved | None = None
    plain_text: Unserved | None = None  # in `mmi-nat` and Python, unlike in fairseq's commands

    needs: str | None = None  # a flag without which this one does nothing
    stands_for: str | None = None  # our name for it, where a lattice is searched
    spellings: tuple[str, ...] = ()  # other names that fairseq accepts
    at_load: bool = False  # acts when the models are loaded, so one call cannot change it
    ranking: bool = False  # only weighs finished candidates, so tuning need not search again
    is_path: bool = False

    def is_on(self, value: Any) -> bool:
        """Whether a value asks for anything. 0 switches off a flag that is off by default."""
        if self.default in (None, -1) and isinstance(value, Real):
            return float(value) > 0
        return value not in (self.default, "", ())

    def checked(self, value: Any) -> Any:
        """Return the value in the flag's own type, or refuse it. Python callers give anything."""
        if self.convert:
            return self.convert(self.name, value)
        if self.kind is str:
            return self._checked_string(value)
        return self._checked_number(value) if self.kind in (bool, int, float) else value

    def _checked_string(self, value: Any) -> str:
        name = flag_name(self.name)
        if self.choices and not (isinstance(value, str) and value in self.choices):
            raise UserError(f"{name} {value}: give one of {', '.join(self.choices)}")
        if not isinstance(value, str | os.PathLike):
            raise UserError(f"{name} {value!r}: give a string")
        return os.fspath(value)

    def _checked_number(self, value: Any) -> Any:
        name = flag_name(self.name)
        number: Any = value
        if hasattr(value, "item") and np.ndim(value) == 0:
            number = value.item()  # a scalar of NumPy or torch
        if not isinstance(number, int | float):
            wanted = "True or False" if self.kind is bool else "a number"
            raise UserError(f"{name} {value!r}: give {wanted}")
        low, high = self.limits
        if not low <= number <= high:
            raise UserError(f"{name} {value}: give a value from {low} to {high}")
        if self.kind is int and number != math.floor(number):
            raise UserError(f"{name} {value}: give a whole number")
        return number if self.kind is float else self.kind(number)


def option(
    default: Any,
    help: str = "",
    lattice: Unserved | None = None,
    anywhere: Unserved | None = None,
    **rules: Any,
) -> Any:
    """Declare a field of `DecodingOptions`. `rules` are the fields of `FlagSpec`.

    `lattice` stands for `graph` and `chain`, and `anywhere` for those two and `beam`.
    """
    rules = {"graph": lattice or anywhere, "chain": lattice or anywhere, "beam": anywhere} | rules
    spec = FlagSpec(default, **rules)
    shown = flag(default, help, spec.choices).metadata
    return field(default=default, metadata={**shown, "spec": spec})
