"""`mmi-nat decode`."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.cli import streams
from fairseq_mmi_nat.cli.arguments import add_model, add_shards, add_system
from fairseq_mmi_nat.common.flags import check_shard
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.requests import Request, as_request
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.run.opening import locate, open_model

TAKES_FAIRSEQ_FLAGS = True
_JSON_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*[{"]|\{\s*")')


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_system(parser)
    add_shards(parser)
    streams.add_input(parser)
    add = parser.add_argument
    add(
        "--jsonl",
        action="store_true",
        help="each input line is JSON: a list of turns or of role/content messages, or a record "
        "with one as 'messages' (default: off, or on if --input ends in .jsonl)",
    )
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
        from fairseq_mmi_nat.run.loading import generation_arguments

        shard = [f"--num-shards={args.num_shards}", f"--shard-id={args.shard_id}"]
        flags = [*args.flags, *(shard if args.num_shards > 1 else ())]
        print(*generation_arguments(located, args.system, flags), sep="\n")
        return
    read, flags = _reader(args)
    flags = [f"--batch-size={args.batch_size}", *flags]
    model: Any = open_model(located, args.system, flags, args.threads)
    options, faults = model.options(), streams.Faults(streams.input_name(args))

    def answer(block: list[str], first: int) -> None:
        own = slice((args.shard_id + 1 - first) % args.num_shards, None, args.num_shards)
        # Other shards' lines stay as blanks, so that numbers hold.
        requests, unread = [Request("")] * len(block), set()
        for place in range(len(block))[own]:
            try:
                requests[place] = read(block[place])
            except UserError as error:
                faults.add(first + place, error)
                unread.add(place)
        if args.json or options.print_score_parts:
            rows = [
                streams.as_json([] if place in unread else list(map(asdict, group)))
                for place, group in enumerate(model.replies(requests, first))
            ]
        else:
            rows = list(map("\t".join, model.texts(requests, first)))
        streams.write_rows(rows[own])

    done = streams.feed(args, "decoding", answer)
    faults.check()
    if options.source_orders:
        model.task.orders(options.source_orders, done)


def _reader(args: Namespace) -> tuple[Callable[[str], Request], list[str]]:
    """What reads a line, and the flags without fairseq's --constraints, which tell of that."""
    parser = ArgumentParser("mmi-nat decode", add_help=False, allow_abbrev=False)
    parser.add_argument(
        "--constraints", nargs="?", const="ordered", choices=("ordered", "unordered")
    )
    given, flags = parser.parse_known_args(args.flags)
    is_json = args.jsonl or _JSON_NAME.search(str(args.input))
    if is_json and given.constraints:
        raise UserError('--constraints reads tabs: in JSON lines, give a record "require_words"')
    if given.constraints:
        return partial(_with_constraints, given.constraints == "ordered"), flags
    return _from_json if is_json else _from_text, flags


def _from_text(line: str) -> Request:
    if _JSON_START.match(line):
        warn_once("a line looks like JSON, and is read as text: for conversations give --jsonl")
    return Request(line)


def _from_json(line: str) -> Request:
    return as_request(streams.from_json(line) if line.strip() else "")


def _with_constraints(ordered: bool, line: str) -> Request:
    source, *phrases = line.split("\t")
    words = [IN_ORDER.join(phrases)] if ordered else phrases
    return as_request({"source": source, "require_words": words if phrases else None})
