"""Arguments that several subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from pathlib import Path

from fairseq_mmi_nat.common.tokenizers import AUTO, TOKENIZERS


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def whole(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def comma_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument(
        "run",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help="a run folder or a packed .mmi file (default: the shipped chat model)",
    )
    parser.add_argument(
        "--threads", type=positive, help="cores to use (default: 1 if packed, else torch's choice)"
    )


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="the run folder")


def add_shards(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--num-shards", type=positive, default=1, help="processes that share the work")
    add("--shard-id", type=int, default=0, help="which of them this is, from 0")


def add_tokenize(parser: _ActionsContainer, usual: str = "13a") -> None:
    parser.add_argument(
        "--tokenize",
        type=str.lower,
        choices=TOKENIZERS,
        default=AUTO,
        help="sacrebleu's tokeniser that finds the words; none suits tokenised text, and auto is "
        f"zh for Chinese, ja-mecab for Japanese, char for Thai and otherwise {usual}",
    )


def _mention_flags(parser: ArgumentParser) -> None:
    parser.epilog = "Other flags are generation flags, and override the system's."


def add_system(parser: ArgumentParser, default: str | None = None) -> None:
    shown = default or "the best that the run has"
    parser.add_argument("--system", default=default, help=f"system to use (default: {shown})")
    _mention_flags(parser)


def add_systems(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--system",
        "--systems",
        dest="systems",
        action="extend",
        type=lambda names: names.split(","),
        metavar="NAME",
        help="a system; repeat it or use commas for several (default: all that the run has)",
    )
    _mention_flags(parser)
