"""Reading generation flags from a command line, without fairseq."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.decoding.options import SPELLINGS, Flags
from fairseq_mmi_nat.errors import UserError

_LETTERS = {"source_lang": ["-s"], "target_lang": ["-t"]}
WITH_VALUES = {
    flag_name(name) for name, spec in SPELLINGS.items() if spec.kind in (int, float, str)
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}; fairseq-generate --task mmi --help lists the flags")


class _InOrder(Namespace):
    """Keeps flags in the order in which each was last given."""

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop(name, None)
        super().__setattr__(name, value)


def parse_flags(words: Sequence[str]) -> Flags:
    """Return the flags by name, still unchecked. Unknown ones are among them, as strings."""
    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=SUPPRESS)
    typed = {word.partition("=")[0] for word in words if word.startswith("--")} - {"--"}
    for name in {flag[2:].replace("-", "_") for flag in typed} | _LETTERS.keys():
        spec = SPELLINGS.get(name)
        reading: dict[str, Any] = {"nargs": "?", "const": True}
        if spec and spec.kind is bool:
            reading = {"action": "store_true"}
        elif spec and spec.kind is not Any:
            reading = {"type": spec.kind}
        parser.add_argument(flag_name(name), *_LETTERS.get(name, ()), **reading)
    return vars(parser.parse_args(words, _InOrder()))
