"""What `decode` and `rerank` share: blocks of lines in, and a line out for each."""

import json
import logging
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli.arguments import positive
from fairseq_mmi_nat.common.files import feed_blocks, open_bytes
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)
BATCHES_READ_AHEAD = 16

Block = Sequence[str | UserError]
"""Lines of input. One that could not be read is there as the cause."""


def add_input(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--batch-size", type=positive, default=32, help="the most lines that a run takes at once")
    add("--input", type=Path, help="read this file, gzipped or not (default: standard input)")
    add("--encoding", default="utf-8", help="encoding of the input; the output is UTF-8")


def input_name(args: Namespace) -> str:
    return str(args.input or "standard input")


def feed(args: Namespace, doing: str, take: Callable[[Block, int], None]) -> int:
    """Pass `take` each block of input and its first line's number. Return the count of lines."""
    done = 0
    unread: dict[int, UserError] = {}

    def counted(block: list[str]) -> None:
        nonlocal done
        numbered = enumerate(block, done + 1)
        take([unread.pop(n, line) for n, line in numbered] if unread else block, done + 1)
        done += len(block)
        if len(block) > 1:  # single lines are a conversation, which a bar would interrupt
            bar.update(done - bar.n)

    most = 1 if args.batch_size == 1 else args.batch_size * BATCHES_READ_AHEAD
    opened = open_bytes(args.input) if args.input else nullcontext(sys.stdin.buffer)
    with opened as stream, progress(None, doing, "lines") as bar:
        feed_blocks(stream, input_name(args), args.encoding, most, counted, unread.__setitem__)
    return done


def text_of(line: str | UserError) -> str:
    if isinstance(line, UserError):
        raise line
    return line


def write_rows(rows: Iterable[str]) -> None:
    # A lone surrogate can stand only in a JSON string, where its escape is valid JSON too.
    sys.stdout.buffer.write("".join(f"{row}\n" for row in rows).encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def from_json(line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is too deep or too long").removesuffix(" at")
        raise UserError(f"it is not JSON ({cause}): give one whole value a line") from error


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Faults:
    """Counts bad lines, so that the others are still answered and the command fails at its end."""

    def __init__(self, name: str) -> None:
        self.name, self.count, self.first = name, 0, 0

    def add(self, number: int, error: UserError) -> None:
        logger.warning(f"{self.name}, line {number}: {error}")
        self.count, self.first = self.count + 1, self.first or number

    def check(self) -> None:
        if self.count:
            others = f" and {self.count - 1} more" if self.count > 1 else ""
            raise UserError(f"{self.name}, line {self.first}{others}, could not be read: see above")
