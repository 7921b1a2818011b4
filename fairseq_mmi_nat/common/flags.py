"""Declaring a command-line flag as a dataclass field, the way fairseq reads them."""

from collections.abc import Sequence
from dataclasses import field
from typing import Any

from fairseq_mmi_nat.errors import UserError


def flag(default: Any, text: str, choices: Sequence[str] = ()) -> Any:
    """A field whose help names its choices and default.

    Switches must default to False: fairseq makes a True default into a flag that turns it off.
    """
    if choices:
        text, *stated = text.partition(" (default: ")
        text = f"{text}: {', '.join(choices)}{''.join(stated)}"
    if "(default: " not in text:
        shown = "off" if default is False else "none" if default is None else default
        text = f"{text} (default: {shown})"
    return field(default=default, metadata={"help": text, "allowed": tuple(choices)})


def flag_name(name: str) -> str:
    """`mmi_lambda` becomes `--mmi-lambda`."""
    return "--" + name.replace("_", "-")


def field_name(flag: str) -> str:
    """`--mmi-lambda` becomes `mmi_lambda`."""
    return flag.removeprefix("--").replace("-", "_")


def check_shard(shard: int, shards: int) -> None:
    if not 0 <= shard < shards:
        raise UserError(f"--shard-id {shard} of --num-shards {shards}: give 0 to {shards - 1}")
