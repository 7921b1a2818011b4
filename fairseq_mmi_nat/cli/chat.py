"""`mmi-nat chat`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress

from fairseq_mmi_nat.cli.arguments import add_model, add_system
from fairseq_mmi_nat.cli.conversation import Conversation
from fairseq_mmi_nat.common.files import decode_lines
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import UserError

TAKES_FAIRSEQ_FLAGS = True


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_system(parser)
    parser.add_argument("--encoding", default="utf-8", help="encoding of piped input")


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import readline  # noqa: F401 (importing it gives input() editing and history)
    sys.stdin.reconfigure(errors="replace")  # type: ignore[union-attr]
    while True:
        yield input("> ")


def run(args: Namespace) -> None:
    flags = {"threads": args.threads} | parse_flags(args.flags)
    conversation = Conversation(args.run, args.system, flags)
    piped = decode_lines(sys.stdin.buffer, "standard input", args.encoding)
    try:
        if args.run is None:
            print(
                "This is a small demonstration: its replies can be wrong or rude.", file=sys.stderr
            )
        print(f"Talking to {conversation.system}. /help lists the commands.", file=sys.stderr)
        for line in map(str.strip, _typed_lines() if sys.stdin.isatty() else piped):
            if line.lower() == "/quit":
                break
            try:
                print(conversation.answer(line) if line else "", flush=True)
            except UserError as error:
                print(f"mmi-nat: {error}", file=sys.stderr)
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
