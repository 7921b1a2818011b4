"""The flags of `mmi-nat extract`, and the checks that need no input."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_tokenize, positive, whole
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.tokenizers import AUTO
from fairseq_mmi_nat.corpora import CONVERSATIONS, TURN_SEPARATOR
from fairseq_mmi_nat.corpora.chats.fields import NO_FIELD
from fairseq_mmi_nat.corpora.formats import FORMATS
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.corpora.sampling import Sizes
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, ASSISTANT, Condition, Reading
from fairseq_mmi_nat.errors import UserError

MESSAGE_FIELDS = {"role_field", "text_field", "conversation_field", "id_field", "parent_field"}


def _parts(text: str) -> Sizes:
    sizes: dict[str, int | None] = {}
    for item in text.split(","):
        part = re.fullmatch(r"\s*([\w-]+)\s*=\s*(?:([1-9]\d*)|rest)\s*", item, re.IGNORECASE)
        if part is None or part[1] in sizes or (part[2] is None and None in sizes.values()):
            raise ArgumentTypeError(
                "name each part once, and one rest at most, as in valid=2000,test=2000,train=rest"
            )
        sizes[part[1]] = int(part[2]) if part[2] else None
    return sizes


def _columns(text: str) -> tuple[str, str]:
    source, _, target = (name.strip() for name in text.partition(","))
    if not source or not target:
        raise ArgumentTypeError("name two columns, as in 2,3 or question,answer")
    return source, target


def _condition(text: str) -> Condition:
    parts = re.fullmatch(r"([^=]*?[^=!\s])\s*(!?)==?(.*)", text, re.DOTALL)
    if parts is None:
        raise ArgumentTypeError("give FIELD=VALUE or FIELD!=VALUE, as in language=en")
    return Condition(parts[1].strip(), parts[3], is_equal=not parts[2])


def _delimiter(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t"}.get(text.lower(), text)
    if len(text) != 1 or text in '" \r\n':
        raise ArgumentTypeError("give one character, such as ';', or the word tab")
    return text


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="files, plain or gzipped, or folders")
    add("--format", required=True, type=str.lower, choices=FORMATS, help="what the inputs hold")
    add(
        "--out",
        metavar="PREFIX",
        help=f"write PREFIX.src, PREFIX.tgt and, if the input tells them, PREFIX.{CONVERSATIONS} "
        "(no default)",
    )
    add(
        "--preview",
        action="store_true",
        help="print a few pairs, and what is dropped and why, and write nothing",
    )
    for flag, side, default in (("-s", "source", "src"), ("-t", "target", "tgt")):
        text = f"suffix of the {side} file; also the language to read from files that name theirs"
        add(flag, f"--{side}-lang", default=default, metavar="LANG", help=text)
    add(
        "--encoding",
        help="of the inputs (default: detected for subtitles, screenplay and cornell, else utf-8)",
    )
    add("--overwrite", action="store_true", help="replace existing output")
    _add_pair_rules(parser)
    _add_reader_options(parser)


def _add_pair_rules(parser: ArgumentParser) -> None:
    pairs = parser.add_argument_group("pairs")
    add = pairs.add_argument
    add("--normalise", choices=NORMALISERS, help="spell the text like this corpus or language")
    add(
        "--context",
        type=whole,
        default=0,
        metavar="N",
        help=f"put up to N earlier turns before the last one, joined by {TURN_SEPARATOR}",
    )
    words = "words in the last turn and in the reply, after --normalise"
    add("--min-words", type=positive, default=1, metavar="N", help=f"fewest {words}")
    add("--max-words", type=positive, metavar="N", help=f"most {words}")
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
    add("--sample", type=positive, metavar="N", help="write N pairs, drawn uniformly")
    add(
        "--split",
        type=_parts,
        metavar="PART=N,...",
        help="write PREFIX.PART.src and so on, with no film or conversation in two parts, "
        "as in valid=2000,test=2000,train=rest",
    )
    sampling.add_argument("--seed", type=int, default=1, help="for --sample and --split")


def _add_reader_options(parser: ArgumentParser) -> None:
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

    add = parser.add_argument_group("jsonl, parquet, csv and tsv").add_argument
    add(
        "--columns",
        type=_columns,
        metavar="SOURCE,TARGET",
        help="the two fields of a pair, by name or in a table by number, counted from 1 "
        "(default: usual names, or a table's only two columns)",
    )
    for name, text in {
        "messages_field": "jsonl, parquet: the field with a conversation's list of messages",
        "role_field": "the field with a message's speaker",
        "text_field": "the field with a message's text",
        "conversation_field": "the field with a single message's or pair's conversation, or "
        f"'{NO_FIELD}' if the file is one",
    }.items():
        usual = getattr(Reading, name)
        text += f" (default: {usual}, or another usual name)"
        add(flag_name(name), default=usual, metavar="NAME", help=text)
    add(
        "--parent-field",
        metavar="NAME",
        help=f"the field with the id of the message that is answered, or '{NO_FIELD}' to pair by "
        "order alone (default: parent_id, reply_to, or another usual name)",
    )
    add(
        "--id-field",
        metavar="NAME",
        help="the field with a message's own id (default: message_id, id, or another usual name)",
    )
    add(
        "--reply-role",
        metavar="NAME",
        help=f"the speaker whose turns are targets, or '{ANY_ROLE}' (default: the {ASSISTANT}, "
        "by any usual name, and where there is none everybody but the user)",
    )
    add(
        "--where",
        type=_condition,
        action="append",
        metavar="FIELD=VALUE",
        help="read only the rows and messages with this value, or with FIELD!=VALUE those without; "
        "repeat it for more fields, or for more values of one",
    )
    add(
        "--ignore-field",
        action="append",
        metavar="NAME",
        help="a field such as 'private' or 'weight' that is to mark nothing as a note, a draft, "
        "a thought, deleted, wrong or not for training; may be repeated",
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


def check_flags(args: Namespace) -> None:
    _check_reader_options(args)
    _check_values(args)


def _check_reader_options(args: Namespace) -> None:
    """Refuse the flags that the format would ignore."""
    options = set().union(*(format_.options for format_ in FORMATS.values()))
    given = {name for name in options if getattr(args, name) != getattr(Reading, name)}
    if args.reply_role == ASSISTANT:  # scripts spell out this default
        given.remove("reply_role")
    if foreign := sorted(given - FORMATS[args.format].options):
        raise UserError(
            f"{flag_name(foreign[0])} does not apply to --format {args.format}: leave it out"
        )
    if args.columns and (clash := sorted(given & MESSAGE_FIELDS)):
        raise UserError(f"--columns is for pairs and {flag_name(clash[0])} for messages: give one")
    try:
        "a".encode(args.encoding or "utf-8")
    except LookupError as error:
        raise UserError(f"{args.encoding} is not an encoding: try utf-8 or cp1252") from error


def _check_values(args: Namespace) -> None:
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
