"""Reading generation flags from a command line, without fairseq."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from fairseq_mmi_nat.common.flags import field_name, flag_name
from fairseq_mmi_nat.decoding.options import SPELLINGS, Flags
from fairseq_mmi_nat.errors import UserError

_LETTERS = {"source_lang": ["-s"], "target_lang": ["-t"]}
WITH_VALUES = {
    flag_name(name) for name, spec in SPELLINGS.items() if spec.kind in (int, float, str)
}


def refuse_flags(message: str) -> NoReturn:
    """Stands in for a parser's `error`, which would print its usage and exit."""
    raise UserError(f"{message}; fairseq-generate --task mmi --help lists the flags")


class _Parser(ArgumentParser):
    error = staticmethod(refuse_flags)


class _InOrder(Namespace):
    """Keeps flags in the order in which each was last given."""

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop(name, None)
        super().__setattr__(name, value)


def parse_flags(words: Sequence[str]) -> Flags:
    """Return the flags by name, still unchecked. Unknown ones are among them, as strings."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=SUPPRESS)
    typed = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--"}
    for name in set(map(field_name, typed)) | _LETTERS.keys():
        spec = SPELLINGS.get(name)
        reading: dict[str, Any] = {"nargs": "?", "const": True}
        if spec and spec.kind is bool:
            reading = {"action": "store_true"}
        elif spec and spec.kind is not Any:
            reading = {"type": spec.kind}
        parser.add_argument(flag_name(name), *_LETTERS.get(name, ()), **reading)
    return vars(parser.parse_args(words, _InOrder()))
