"""Makes --help of fairseq's commands list the flags of the chosen task, model and the rest."""

import functools
import sys
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from fairseq import options

HELP = ("-h", "--help")


def _after_the_choices(parse: Callable[..., Any]) -> Callable[..., Any]:
    """fairseq parses twice, and prints its help on the first pass, before it adds those flags."""

    @functools.wraps(parse)
    def mended(parser: Any, input_args: list[str] | None = None, *args: Any, **kwargs: Any) -> Any:
        words = sys.argv[1:] if input_args is None else input_args

        def first_pass(_: object) -> tuple[Namespace, list[str]]:
            del parser.parse_known_args
            chosen, rest = parser.parse_known_args([word for word in words if word not in HELP])
            if getattr(chosen, "arch", "") is None:  # fairseq would raise
                del chosen.arch
            return chosen, rest

        if any(word in HELP for word in words):
            parser.parse_known_args = first_pass
        return parse(parser, input_args, *args, **kwargs)

    return mended


def apply() -> None:
    options.parse_args_and_arch = _after_the_choices(options.parse_args_and_arch)
