"""mmi-nat extract: a raw corpus becomes PREFIX.src and PREFIX.tgt."""

import argparse
import logging
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path

from tqdm import tqdm

from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.formats import FORMATS, Format
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.corpora.pairs import PairRules, make_pairs
from fairseq_mmi_nat.corpora.sampling import Sizes, draw
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, DamagedFile, Reading, Turn
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import refuse_overwrite, write_text

logger = logging.getLogger(__name__)

WHOLE = ""
"""The name of the only part, when there is no --split."""

FORMATS_OF_FLAG = {
    "context": set(FORMATS) - {"li2016", "iwslt", "parallel", "tsv"},
    "encoding": set(FORMATS) - {"opus"},
    "dictionary": {"li2016"},
    "max_gap": {"opus", "subtitles"},
    "one_per_film": {"opus"},
    "columns": {"tsv"},
    "messages_field": {"jsonl"},
    "role_field": {"jsonl"},
    "text_field": {"jsonl"},
    "conversation_field": {"jsonl"},
    "reply_role": {"jsonl"},
}


def _at_least(minimum: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < minimum:
            raise argparse.ArgumentTypeError(f"must be at least {minimum}")
        return int(text)

    return whole_number


def _parts(text: str) -> Sizes:
    sizes: dict[str, int | None] = {}
    for item in text.split(","):
        part = re.fullmatch(r"\s*([\w-]+)\s*=\s*(?:([1-9]\d*)|rest)\s*", item, re.IGNORECASE)
        if part is None or part[1] in sizes or (part[2] is None and None in sizes.values()):
            raise argparse.ArgumentTypeError(
                "name each part once, and one rest at most, as in valid=2000,test=2000,train=rest"
            )
        sizes[part[1]] = int(part[2]) if part[2] else None
    return sizes


def _columns(text: str) -> tuple[str, str]:
    source, _, target = (name.strip() for name in text.partition(","))
    if not source or not target:
        raise argparse.ArgumentTypeError("name two columns, as in 2,3 or question,answer")
    return source, target


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files, plain or gzipped, or folders")
    add("--format", required=True, type=str.lower, choices=FORMATS, help="what the inputs hold")
    add("--out", required=True, metavar="PREFIX", help="write PREFIX.src and PREFIX.tgt")
    for flag, side, default in (("-s", "source", "src"), ("-t", "target", "tgt")):
        text = f"suffix of the {side} file; for iwslt and parallel, also of the input"
        add(flag, f"--{side}-lang", default=default, metavar="LANG", help=text)
    add(
        "--encoding",
        help="of the inputs (default: detected for subtitles, screenplay and cornell, else utf-8)",
    )
    add("--overwrite", action="store_true", help="replace existing output")

    add = parser.add_argument_group("pairs").add_argument
    add("--normalise", choices=NORMALISERS, help="spell the text like this corpus or language")
    add(
        "--context",
        type=_at_least(0),
        default=0,
        metavar="N",
        help=f"put up to N earlier turns before the last one, joined by {TURN_SEPARATOR}",
    )
    words = "words in the last turn and in the reply, after --normalise"
    add("--min-words", type=_at_least(1), default=1, metavar="N", help=f"fewest {words}")
    add("--max-words", type=_at_least(1), metavar="N", help=f"most {words}")
    add(
        "--max-ratio",
        type=float,
        metavar="R",
        help="drop pairs whose longer side has more than R times the words of the shorter",
    )
    add("--drop-unknown", action="store_true", help="drop pairs that hold li2016's unknown word")

    sampling = parser.add_argument_group("sampling")
    add = sampling.add_mutually_exclusive_group().add_argument
    add("--sample", type=_at_least(1), metavar="N", help="write N pairs, drawn uniformly")
    add(
        "--split",
        type=_parts,
        metavar="PART=N,...",
        help="write PREFIX.PART.src and so on, with no film or conversation in two parts, "
        "as in valid=2000,test=2000,train=rest",
    )
    sampling.add_argument("--seed", type=int, default=1, help="for --sample and --split")

    add = parser.add_argument_group("single formats").add_argument
    add(
        "--dictionary",
        type=Path,
        metavar="FILE",
        help="li2016: the list of words (default: movie_25000 beside the input)",
    )
    add(
        "--max-gap",
        type=float,
        default=Reading.max_gap,
        metavar="SECONDS",
        help="opus, subtitles: a longer silence ends the scene; inf for never",
    )
    add("--one-per-film", action="store_true", help="opus: read only each film's first upload")
    add(
        "--columns",
        type=_columns,
        metavar="SOURCE,TARGET",
        help="tsv: two names from the header, or two numbers counted from 1",
    )
    for name, text in {
        "messages_field": "the field with a conversation's list of messages",
        "role_field": "the field with a message's speaker",
        "text_field": "the field with a message's text",
        "conversation_field": "the field with the conversation's id, if a line is one message",
        "reply_role": f"the speaker whose turns are targets, or '{ANY_ROLE}'",
    }.items():
        add(_flag(name), default=getattr(Reading, name), metavar="NAME", help=f"jsonl: {text}")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_flags(args: argparse.Namespace) -> None:
    defaults = vars(Reading()) | vars(PairRules())
    for name, formats in FORMATS_OF_FLAG.items():
        if args.format not in formats and getattr(args, name) != defaults[name]:
            raise UserError(f"{_flag(name)} does not apply to --format {args.format}: leave it out")
    if args.source_lang.lower() == args.target_lang.lower():
        raise UserError("-s and -t would name the same file: give two different suffixes")
    if args.max_words is not None and args.max_words < args.min_words:
        raise UserError("--max-words is below --min-words: swap them")
    if args.max_ratio is not None and not args.max_ratio >= 1:
        raise UserError("--max-ratio divides the longer side by the shorter: give 1 or more")
    if not args.max_gap >= 0:
        raise UserError("--max-gap must be 0 or more seconds")
    if args.out.rpartition("/")[2] in ("", ".", ".."):
        raise UserError(f"--out is the start of a file name: try {Path(args.out) / 'train'}")
    try:
        "a".encode(args.encoding or "utf-8")
    except LookupError as error:
        raise UserError(f"{args.encoding} is not an encoding: try utf-8 or cp1252") from error


def _check_outputs(outputs: list[Path], inputs: list[tuple[Path, ...]], overwrite: bool) -> None:
    for output in filter(Path.exists, outputs):
        if output.is_dir():
            raise UserError(f"{output} is a folder: choose another --out")
        if any(output.samefile(path) for files in inputs for path in files):
            raise UserError(f"{output} is one of the inputs: choose another --out")
    refuse_overwrite(*outputs, overwrite=overwrite)


def _read_turns(reader: Format, inputs: list[tuple[Path, ...]], reading: Reading) -> Iterator[Turn]:
    interval = 1 if sys.stderr.isatty() else 30
    with tqdm(unit=" turns", unit_scale=True, mininterval=interval, delay=1, leave=False) as bar:
        for number, files in enumerate(inputs, 1):
            bar.set_description(f"file {number} of {len(inputs)}", refresh=False)
            try:
                for turn in reader.read(files, reading):
                    bar.update()
                    yield turn
            except DamagedFile as error:
                if len(inputs) == 1:
                    raise
                reading.skip_damaged(error)


def _tally(counts: Counter[str]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.most_common() if count)


def _refuse_empty(sizes: Sizes, written: Counter[str], dropped: Counter[str], hint: str) -> None:
    if not written and dropped:
        raise UserError(f"every pair was dropped ({_tally(dropped)}): check the input and flags")
    if not written:
        raise UserError(f"found no pairs: check --format, since {hint}")
    for part in sizes:
        if not written[part]:
            raise UserError(
                f"no film or conversation is left for the part {part}: "
                "give more input, or ask --split for fewer or smaller parts"
            )


def run(args: argparse.Namespace) -> None:
    _check_flags(args)
    reader = FORMATS[args.format]
    reading = Reading(**{f.name: getattr(args, f.name) for f in fields(Reading) if f.init})
    normalise = NORMALISERS.get(args.normalise)
    rules = PairRules(
        args.context, args.min_words, args.max_words, args.drop_unknown, normalise, args.max_ratio
    )
    sizes: Sizes = args.split or {WHOLE: args.sample}
    outputs = {
        part: [
            Path(".".join(filter(None, (args.out, part, suffix))))
            for suffix in (args.source_lang, args.target_lang)
        ]
        for part in sizes
    }
    inputs = reader.find(args.inputs, reading)
    _check_outputs([path for paths in outputs.values() for path in paths], inputs, args.overwrite)

    written: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    pairs = make_pairs(_read_turns(reader, inputs, reading), rules, dropped)
    if args.split or args.sample:
        rows = draw(pairs, sizes, args.seed, Path(args.out).parent, dropped)
    else:
        rows = ((WHOLE, pair.source, pair.target) for pair in pairs)
    with ExitStack() as stack:
        streams = {
            part: [stack.enter_context(write_text(path)) for path in paths]
            for part, paths in outputs.items()
        }
        for part, source, target in rows:
            streams[part][0].write(f"{source}\n")
            streams[part][1].write(f"{target}\n")
            written[part] += 1
        _refuse_empty(sizes, written, dropped, reader.HINT)
        for sides in streams.values():  # A full disk must show before the first file is renamed.
            for stream in sides:
                stream.flush()

    for part, (source_path, target_path) in outputs.items():
        logger.info(f"pairs written to {source_path} and {target_path}: {written[part]:,}")
        if written[part] < (sizes[part] or 0):
            logger.warning(f"the input has too few pairs for the {sizes[part]:,} asked for there")
    logger.info(
        f"pairs dropped: {dropped.total():,}" + (f" ({_tally(dropped)})" if dropped else "")
    )
    if reading.skipped.total():
        logger.info(f"left out before pairing: {_tally(reading.skipped)}")
