"""`mmi-nat decode`."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run, add_system, positive
from fairseq_mmi_nat.files import decode_lines, read_lines
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.progress import progress

TAKES_FAIRSEQ_FLAGS = True
BATCHES_READ_AHEAD = 16


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_system(parser)
    add = parser.add_argument
    add("--batch-size", type=positive, default=32, help="lines at a time; 1 answers each at once")
    add("--input", type=Path, help="read this file, gzipped or not (default: standard input)")
    add("--encoding", default="utf-8", help="encoding of the input; the output is UTF-8")
    add("--json", action="store_true", help="one JSON line per input: the N-best, with score parts")
    add(
        "--print-flags",
        action="store_true",
        help="print the system's arguments for fairseq-generate, one a line, and stop",
    )


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    from fairseq_mmi_nat.pipeline.loading import generation_arguments, open_hub

    if args.print_flags:
        print(*generation_arguments(folder, args.system, args.flags), sep="\n")
        return
    hub = open_hub(folder, args.system, [f"--batch-size={args.batch_size}", *args.flags])
    options = hub.options()
    if args.input:
        lines = read_lines(args.input, args.encoding)
    else:
        lines = decode_lines(sys.stdin.buffer, "standard input", args.encoding)
    typed = args.batch_size == 1 or (not args.input and sys.stdin.isatty())
    done, ahead = 0, 1 if typed else args.batch_size * BATCHES_READ_AHEAD
    with progress(None, "decoding", "lines") as bar:
        while block := list(islice(lines, ahead)):
            rows = []
            for group in hub.replies(block, done + 1):
                if args.json or options.print_score_parts:
                    rows.append(json.dumps([asdict(reply) for reply in group], ensure_ascii=False))
                else:
                    rows.append("\t".join(reply.text for reply in group))
            sys.stdout.buffer.write("".join(f"{row}\n" for row in rows).encode())
            sys.stdout.buffer.flush()
            done += len(block)
            bar.update(0 if typed else len(block))
    if options.source_orders:
        hub.task.orders(options.source_orders, done)
