"""Dispatch to a subcommand, and turn what the user can put right into one sentence.

A subcommand NAME is the functions `add_NAME(parser)` and `run_NAME(args)`. Only their module is
imported, so that commands without a model do not wait for torch. A command that calls
`take_other_flags` gets the flags that it does not know as `args.flags`.
"""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from pathlib import Path

from fairseq_mmi_nat import __version__
from fairseq_mmi_nat.cli.failures import discard_output, forgiving_stderr
from fairseq_mmi_nat.common.progress import WATCHED
from fairseq_mmi_nat.decoding.command_line import WITH_VALUES
from fairseq_mmi_nat.errors import UserError, needing_full_install

COMMANDS = {  # each with its module and its summary
    "train": ("train", "from your pairs to a tuned model and its report"),
    "extract": ("extract", "turn a raw corpus into source and target files"),
    "prepare": ("steps", "learn sub-words and binarise a corpus into a run folder"),
    "lm": ("steps", "estimate the run's n-gram language model"),
    "counts": ("steps", "estimate the run's table of IBM model 1"),
    "distill": ("steps", "rewrite the training targets with an autoregressive teacher"),
    "average": ("steps", "average a model's last checkpoints"),
    "tune": ("steps", "tune each system's weights on the valid set"),
    "replies": ("replies", "list the replies that recur in the training set, to choose from"),
    "pack": ("export", "write a system as one small file that answers without torch"),
    "decode": ("decode", "text in, text out, in order"),
    "rerank": ("rerank", "rank candidates from anywhere, with the parts of their scores"),
    "chat": ("chat", "talk to a model"),
    "serve": ("serve", "answer over HTTP: OpenAI's chat API, scored replies and a page to try"),
    "evaluate": ("evaluate", "measure text files against references"),
    "report": (
        "evaluate",
        "decode the test set with each system, and report on one run or several",
    ),
    "ratings": ("ratings", "write and read sheets for human judges"),
    "reorder": ("reorder", "syntax-based pre-ordering of the source"),
    "export": ("export", "write the autoregressive pair as two stock fairseq checkpoints"),
    "stage": ("train", "run a command of your own as a stage of a run, unless it is done"),
}
STEPS = ("prepare", "lm", "counts", "distill", "average", "tune", "report")  # they write the run


class HelpFormatter(argparse.HelpFormatter):
    """Show a flag's default wherever it has one."""

    def _get_help_string(self, action: argparse.Action) -> str:
        text = action.help or ""
        if not action.option_strings or action.required or "default" in text:
            return text
        if action.default is argparse.SUPPRESS:
            return text
        if action.default is None or action.default is False or action.default == []:
            return f"{text} (default: {'off' if action.nargs == 0 else 'none'})"
        return f"{text} (default: %(default)s)"


def build_parser(command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmi-nat", description="Non-autoregressive generation with maximum mutual information."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=HelpFormatter,
            allow_abbrev=False,
        )
        if name == command:
            functions = vars(importlib.import_module(f"{__package__}.{module}"))
            subparser.set_defaults(perform=functions[f"run_{name}"], takes_other_flags=False)
            functions[f"add_{name}"](subparser)
    return parser


def _parse(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, list[str]]:
    """argparse knows no generation flag, and would take the 3 of `--nbest 3` for the model."""
    args, unknown = parser.parse_known_args(argv)
    run = getattr(args, "run", None)
    for place, (flag, value) in enumerate(pairwise([*argv, ""])):
        if flag in unknown and flag in WITH_VALUES and value and Path(value) == run:
            return _parse(parser, [*argv[:place], f"{flag}={value}", *argv[place + 2 :]])
        if flag.partition("=")[0] in WITH_VALUES and Path(flag) == run:  # its value has a space
            args, unknown = _parse(parser, [*argv[:place], *argv[place + 1 :]])
            return args, [*unknown, flag]
    return args, unknown


def _guard(args: argparse.Namespace) -> AbstractContextManager[object]:
    """Keep a single step out of a run that `train` is writing, and `train` out of its run."""
    if args.command not in STEPS or getattr(args, "dry_run", False):
        return nullcontext()
    from fairseq_mmi_nat.common.locking import lock_run

    if args.command == "prepare":
        return lock_run(args.out, shared=True)
    return nullcontext() if getattr(args, "out", None) else lock_run(args.run, shared=True)


def dispatch(argv: Sequence[str]) -> None:
    parser = build_parser(argv[0] if argv else None)
    args, unknown = _parse(parser, argv)
    if unknown and not args.takes_other_flags:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.flags = unknown
    with _guard(args):
        args.perform(args)
    sys.stdout.flush()


def main(argv: Sequence[str] | None = None) -> int:
    # Set before fairseq is imported, or its commands would send their logs to stdout.
    origin = "%(levelname)s | %(name)s | " if WATCHED in os.environ else ""
    logging.basicConfig(stream=sys.stderr, format=f"{origin}%(message)s", level=logging.WARNING)
    logging.getLogger("fairseq_mmi_nat").setLevel(logging.INFO)
    try:
        with forgiving_stderr(), needing_full_install():
            dispatch(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        discard_output(sys.stdout)  # the reader has all it wants
        return 0
    except KeyboardInterrupt:
        print("mmi-nat: interrupted", file=sys.stderr)
        return 130
    except UserError as error:
        print(f"mmi-nat: {error}", file=sys.stderr)
        return 1
    except MemoryError:
        print("mmi-nat: out of memory: ask for less at once, or allow more memory", file=sys.stderr)
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"mmi-nat: {place}{error.strerror or error}", file=sys.stderr)
        return 1
    return 0
