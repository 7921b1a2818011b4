"""`mmi-nat decode`."""

import io
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

from fairseq_mmi_nat.cli import streams
from fairseq_mmi_nat.cli.arguments import add_model, add_shards, add_system
from fairseq_mmi_nat.common.files import decode_lines, read_blocks
from fairseq_mmi_nat.common.flags import check_shard, flag_name
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.decoding.options import Flags
from fairseq_mmi_nat.decoding.phrase_lists import IN_ORDER
from fairseq_mmi_nat.decoding.requests import Request, as_request
from fairseq_mmi_nat.errors import UserError, warn_once
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.opening import open_model
from fairseq_mmi_nat.text.pages import translated_page

_JSON_NAME = re.compile(r"\.(jsonl|ndjson)(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\[\s*[{"]|\{\s*")')
_HTML_NAME = re.compile(r"\.(x?html|htm)(\.gz)?$", re.IGNORECASE)
_NOT_FOR_PAGES = (
    *("json", "jsonl", "print_flags", "print_score_parts", "constraints"),
    *("prefix", "require_words", "verbatim", "source_orders"),
)


def add_decode(parser: ArgumentParser) -> None:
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
    add("--html", action="store_true", help="translate an HTML page's text, and keep its markup")
    add(
        "--print-flags",
        action="store_true",
        help="print the system's arguments for fairseq-generate, one a line, and stop",
    )


def run_decode(args: Namespace) -> None:
    check_shard(args.shard_id, args.num_shards)
    if args.html:
        _decode_page(args)
    elif args.print_flags:
        _print_flags(args)
    else:
        _decode_lines(args)


def _flags(args: Namespace) -> Flags:
    return {"batch_size": args.batch_size, "threads": args.threads} | parse_flags(args.flags)


def _decode_lines(args: Namespace) -> None:
    if _HTML_NAME.search(str(args.input)):
        warn_once(f"{args.input} is read as lines of text: to keep a page's markup, give --html")
    flags = _flags(args)
    read = _reader(args, flags.pop("constraints", None))
    model = open_model(args.run, args.system, flags)
    faults = streams.Faults(streams.input_name(args))

    def answer(block: streams.Block, first: int) -> None:
        shard = slice((args.shard_id + 1 - first) % args.num_shards, None, args.num_shards)
        # Other shards' lines stay as blanks, so that numbers hold.
        requests = [Request("")] * len(block)
        unread = set()
        for place in range(len(block))[shard]:
            try:
                requests[place] = read(streams.text_of(block[place]))
            except UserError as error:
                faults.add(first + place, error)
                unread.add(place)
        if args.json or model.options().print_score_parts:
            rows = [
                streams.as_json([] if place in unread else list(map(asdict, group)))
                for place, group in enumerate(model.replies(requests, first))
            ]
        else:
            # A translation keeps its line's tabs, unless tabs part an N-best list.
            tab = "\t" if model.options().nbest == 1 else " "
            groups = model.texts(requests, first)
            rows = ["\t".join(text.replace("\t", tab) for text in texts) for texts in groups]
        streams.write_rows(rows[shard])

    done = streams.feed(args, "decoding", answer)
    faults.check()
    model.decoder.check_orders(model.options(), done)


def _decode_page(args: Namespace) -> None:
    flags = _flags(args)
    given = flags | vars(args)
    clashes = [name for name in _NOT_FOR_PAGES if given.get(name)]
    clashes += [name for name in ("nbest", "num_shards") if given.get(name, 1) > 1]
    if clashes:
        names = " and ".join(map(flag_name, clashes))
        raise UserError(f"--html writes one whole page, and cannot go with {names}: drop either")
    model = open_model(args.run, args.system, flags)
    facts = model.vocabulary.facts
    if not model.translates:
        raise UserError(
            "--html translates, and this model holds dialogues: name one that translates"
        )

    def translate(texts: list[str]) -> list[str]:
        size = args.batch_size * streams.BATCHES_READ_AHEAD
        replies: list[str] = []
        with progress(None, "decoding", "texts", len(texts)) as bar:
            for start in range(0, len(texts), size):
                replies += model.translate(texts[start : start + size])
                bar.update(len(replies) - bar.n)
        return replies

    sys.stdout.buffer.write(translated_page(_page(args), translate, facts.target_lang).encode())


def _page(args: Namespace) -> str:
    data = b"".join(read_blocks(args.input)) if args.input else sys.stdin.buffer.read()
    # Reading lines names the one with a bad byte, but drops the line ends, which a page keeps.
    list(decode_lines(io.BytesIO(data), streams.input_name(args), args.encoding, limit=None))
    return data.decode(args.encoding)


def _print_flags(args: Namespace) -> None:
    if args.run is None or args.run.is_file():
        raise UserError("these are the flags of a run's system: give --print-flags a run's folder")
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.loading import generation_arguments

    shard = [f"--num-shards={args.num_shards}", f"--shard-id={args.shard_id}"]
    words = [*args.flags, *(shard if args.num_shards > 1 else ())]
    print(*generation_arguments(folder, args.system, words), sep="\n")


def _reader(args: Namespace, constraints: str | bool | None) -> Callable[[str], Request]:
    """Choose what reads a line. `constraints` is the value of fairseq's --constraints."""
    is_json = args.jsonl or _JSON_NAME.search(str(args.input))
    if is_json and constraints:
        raise UserError('--constraints reads tabs: in JSON lines, give a record "require_words"')
    if constraints not in (None, True, "ordered", "unordered"):
        raise UserError(f"--constraints {constraints}: give ordered or unordered")
    if constraints:
        return partial(_with_constraints, constraints != "unordered")
    return _from_json if is_json else _from_text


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
