"""Arguments that several subcommands share, and checks on the files that they name."""

from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    _ActionsContainer,
)
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.common.tokenizers import AUTO, TOKENIZERS
from fairseq_mmi_nat.errors import UserError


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


class Once(Action):
    """Refuse a second value for a flag without a default. argparse would drop the first."""

    def __call__(self, _: Any, args: Any, value: Any, flag: str | None = None) -> None:
        if getattr(args, self.dest) not in (None, value):
            raise UserError(f"{flag} is given twice, and only one can count: give it once")
        setattr(args, self.dest, value)


def add_file(parser: _ActionsContainer, flag: str, text: str, **more: Any) -> None:
    parser.add_argument(flag, **{"metavar": "FILE", **more}, type=Path, action=Once, help=text)


def add_actions(parser: ArgumentParser, **summaries: str) -> list[ArgumentParser]:
    """Give a command subcommands that read text files. The chosen one becomes `args.action`."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    style: dict[str, Any] = {"formatter_class": parser.formatter_class, "allow_abbrev": False}
    for name, summary in summaries.items():
        action = actions.add_parser(name, help=summary, description=summary, **style)
        action.add_argument("--encoding", default="utf-8", help="encoding of the text files read")
    return list(actions.choices.values())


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


def add_privacy(parser: _ActionsContainer, usual: str = "for dialogue") -> None:
    parser.add_argument(
        "--redact",
        action=BooleanOptionalAction,
        help="put placeholders such as [EMAIL] for addresses, links, phone numbers and codes "
        f"(default: on {usual})",
    )
    parser.add_argument(
        "--min-conversations",
        type=positive,
        metavar="K",
        help=f"leave out the words that fewer conversations hold (default: 3 {usual})",
    )


def add_augment(parser: _ActionsContainer, usual: str = "for translation") -> None:
    parser.add_argument(
        "--augment",
        action=BooleanOptionalAction,
        help=f"add pairs that teach copying, single words and phrases (default: on {usual})",
    )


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


def take_other_flags(
    parser: ArgumentParser, use: str = "are generation flags, and override the system's"
) -> None:
    parser.epilog = f"Other flags {use}."
    parser.set_defaults(takes_other_flags=True)


def add_system(parser: ArgumentParser, default: str | None = None) -> None:
    shown = default or "the best that the run has"
    parser.add_argument("--system", default=default, help=f"system to use (default: {shown})")
    take_other_flags(parser)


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
    take_other_flags(parser)


def refuse_repeats(paths: Sequence[Path], remedy: str) -> None:
    """Refuse a file that is named twice, even by another path or through a link."""
    seen: dict[Path, Path] = {}
    for path in paths:
        if (earlier := seen.get(path.resolve())) is not None:
            alias = "" if earlier == path else f", once as {earlier}"
            raise UserError(f"{path} is given twice{alias}: {remedy}")
        seen[path.resolve()] = path


def check_outputs(outputs: Sequence[Path], inputs: Iterable[Path | None], overwrite: bool) -> None:
    """Refuse outputs that clash or exist. Not even --overwrite replaces an input or a folder."""
    refuse_repeats(outputs, "give each output a file of its own")
    taken = [path for path in inputs if path and path.exists()]
    for output in outputs:
        if output.is_dir():
            raise UserError(f"{output} is a folder: name a file to write")
        if output.exists() and any(map(output.samefile, taken)):
            raise UserError(f"{output} is also an input: choose another name to write to")
    refuse_overwrite(*outputs, overwrite=overwrite)
