"""The flags of `mmi-nat extract`, and which of them go together."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_tokenize
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.tokenizers import AUTO
from fairseq_mmi_nat.corpora import TURN_SEPARATOR
from fairseq_mmi_nat.corpora.chats.fields import ONE_CONVERSATION
from fairseq_mmi_nat.corpora.formats import FORMATS
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.corpora.pairs import PairRules
from fairseq_mmi_nat.corpora.sampling import Sizes
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Reading
from fairseq_mmi_nat.errors import UserError

TABLES = {"tsv", "csv"}
MESSAGE_FLAGS = ("messages_field", "role_field", "text_field", "conversation_field")
FORMATS_OF_FLAG = {
    "context": set(FORMATS) - {"li2016", "iwslt", "parallel"},
    "encoding": set(FORMATS) - {"opus"},
    "dictionary": {"li2016"},
    "max_gap": {"opus", "subtitles"},
    "one_per_film": {"opus"},
    "cue_language": {"subtitles"},
    "keep_labels": {"subtitles", "lines"},
    "delimiter": {"csv"},
    "header": TABLES,
    "messages_field": {"jsonl"},
    **{name: TABLES | {"jsonl"} for name in ("columns", *MESSAGE_FLAGS[1:], "reply_role")},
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


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t"}.get(text.lower(), text)
    if len(text) != 1 or text in '" \r\n':
        raise argparse.ArgumentTypeError("give one character, such as ';', or the word tab")
    return text


def add_files(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files, plain or gzipped, or folders")
    add("--format", required=True, type=str.lower, choices=FORMATS, help="what the inputs hold")
    add("--out", metavar="PREFIX", help="write PREFIX.src and PREFIX.tgt (no default)")
    add(
        "--preview",
        action="store_true",
        help="print a few pairs, and what is dropped and why, and write nothing",
    )
    for flag, side, default in (("-s", "source", "src"), ("-t", "target", "tgt")):
        text = f"suffix of the {side} file; for iwslt and parallel, also of the input"
        add(flag, f"--{side}-lang", default=default, metavar="LANG", help=text)
    add(
        "--encoding",
        help="of the inputs (default: detected for subtitles, screenplay and cornell, else utf-8)",
    )
    add("--overwrite", action="store_true", help="replace existing output")


def add_pair_rules(parser: argparse.ArgumentParser) -> None:
    pairs = parser.add_argument_group("pairs")
    add = pairs.add_argument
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
    add_tokenize(pairs, "the spaces")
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


def add_reader_options(parser: argparse.ArgumentParser) -> None:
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
        "--cue-language",
        type=str.lower,
        choices=("first", "second", "all"),
        help="subtitles: where a cue holds a line and its translation, the one to read; "
        "all if the lines are no translations (default: found from the file)",
    )
    add(
        "--keep-labels",
        action="store_true",
        help="subtitles, lines: labels such as 'Ann:' are text, and name no speakers",
    )

    add = parser.add_argument_group("jsonl, csv and tsv").add_argument
    add(
        "--columns",
        type=_columns,
        metavar="SOURCE,TARGET",
        help="the two fields of a pair, by name or in a table by number, counted from 1 "
        "(default: usual names, or a table's only two columns)",
    )
    for name, text in {
        "messages_field": "jsonl: the field with a conversation's list of messages",
        "role_field": "the field with a message's speaker",
        "text_field": "the field with a message's text",
        "conversation_field": "the field with a single message's conversation, or "
        f"'{ONE_CONVERSATION}' if the file is one",
    }.items():
        usual = getattr(Reading, name)
        text += f" (default: {usual}, or another usual name)"
        add(flag_name(name), default=usual, metavar="NAME", help=text)
    add(
        "--reply-role",
        metavar="NAME",
        help=f"the speaker whose turns are targets, or '{ANY_ROLE}' (default: the {ASSISTANT}, "
        "by any usual name, and where there is none everybody but the user)",
    )
    add(
        "--header",
        type=str.lower,
        choices=("yes", "no"),
        help="csv, tsv: whether the table starts with a header (default: found from the file)",
    )
    add(
        "--delimiter", type=_delimiter, help="csv: between the cells (default: found from the file)"
    )


def check_flags(args: argparse.Namespace) -> None:
    defaults = vars(Reading()) | vars(PairRules())
    given = {name for name in FORMATS_OF_FLAG if getattr(args, name) != defaults[name]}
    given -= {"reply_role"} if args.reply_role == ASSISTANT else set()  # as scripts spell out
    for name, formats in FORMATS_OF_FLAG.items():
        if args.format not in formats and name in given:
            raise UserError(
                f"{flag_name(name)} does not apply to --format {args.format}: leave it out"
            )
    if args.columns and (clash := sorted(given & set(MESSAGE_FLAGS[1:]))):
        raise UserError(f"--columns is for pairs and {flag_name(clash[0])} for messages: give one")
    if args.tokenize != AUTO and not (args.min_words > 1 or args.max_words or args.max_ratio):
        raise UserError(
            "--tokenize only counts words for --min-words, --max-words and --max-ratio: "
            "give one of them, or leave it out"
        )
    if args.out is None and not args.preview:
        raise UserError("give --out PREFIX to write the pairs, or --preview to look at them")
    if args.source_lang.lower() == args.target_lang.lower():
        raise UserError("-s and -t would name the same file: give two different suffixes")
    if args.max_words is not None and args.max_words < args.min_words:
        raise UserError("--max-words is below --min-words: swap them")
    if args.max_ratio is not None and not args.max_ratio >= 1:
        raise UserError("--max-ratio divides the longer side by the shorter: give 1 or more")
    if not args.max_gap >= 0:
        raise UserError("--max-gap must be 0 or more seconds")
    if args.out is not None and args.out.rpartition("/")[2] in ("", ".", ".."):
        raise UserError(f"--out is the start of a file name: try {Path(args.out) / 'train'}")
    try:
        "a".encode(args.encoding or "utf-8")
    except LookupError as error:
        raise UserError(f"{args.encoding} is not an encoding: try utf-8 or cp1252") from error
