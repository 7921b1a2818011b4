"""`mmi-nat decode`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli.arguments import add_model, add_shards, add_system, positive
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import feed_blocks, open_bytes
from fairseq_mmi_nat.flags import check_shard
from fairseq_mmi_nat.opening import locate, open_model
from fairseq_mmi_nat.progress import progress

TAKES_FAIRSEQ_FLAGS = True
BATCHES_READ_AHEAD = 16


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_system(parser)
    add_shards(parser)
    add = parser.add_argument
    add("--batch-size", type=positive, default=32, help="the most lines that a run decodes at once")
    add("--input", type=Path, help="read this file, gzipped or not (default: standard input)")
    add("--encoding", default="utf-8", help="encoding of the input; the output is UTF-8")
    add("--json", action="store_true", help="one JSON line per input: the N-best, with score parts")
    add(
        "--print-flags",
        action="store_true",
        help="print the system's arguments for fairseq-generate, one a line, and stop",
    )


def run(args: Namespace) -> None:
    check_shard(args.shard_id, args.num_shards)
    located = locate(args.run)
    if args.print_flags:
        if isinstance(located, Path):
            raise UserError("fairseq-generate cannot read a packed model: give --print-flags a run")
        from fairseq_mmi_nat.pipeline.loading import generation_arguments

        shard = [f"--num-shards={args.num_shards}", f"--shard-id={args.shard_id}"]
        flags = [*args.flags, *(shard if args.num_shards > 1 else ())]
        print(*generation_arguments(located, args.system, flags), sep="\n")
        return
    flags = [f"--batch-size={args.batch_size}", *args.flags]
    model: Any = open_model(located, args.system, flags, args.threads)
    options, done = model.options(), 0

    def answer(block: list[str]) -> None:
        nonlocal done
        rows, own = [], slice((args.shard_id - done) % args.num_shards, None, args.num_shards)
        lines = [""] * len(block)  # other shards' lines stay as blanks, so that numbers hold
        lines[own] = block[own]
        for group in model.replies(lines, done + 1)[own]:
            if args.json or options.print_score_parts:
                rows.append(json.dumps([asdict(reply) for reply in group], ensure_ascii=False))
            else:
                rows.append("\t".join(reply.text for reply in group))
        sys.stdout.buffer.write("".join(f"{row}\n" for row in rows).encode())
        sys.stdout.buffer.flush()
        done += len(block)
        if len(block) > 1:  # single lines are a conversation, which a bar would interrupt
            bar.update(done - bar.n)

    most = 1 if args.batch_size == 1 else args.batch_size * BATCHES_READ_AHEAD
    opened = open_bytes(args.input) if args.input else nullcontext(sys.stdin.buffer)
    with opened as stream, progress(None, "decoding", "lines") as bar:
        feed_blocks(stream, str(args.input or "standard input"), args.encoding, most, answer)
    if options.source_orders:
        model.task.orders(options.source_orders, done)
