"""mmi-nat extract: a raw corpus becomes PREFIX.src and PREFIX.tgt."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from fairseq_mmi_nat.cli import extract_flags
from fairseq_mmi_nat.cli.arguments import check_outputs
from fairseq_mmi_nat.common.files import remove, write_together
from fairseq_mmi_nat.corpora import CONVERSATIONS
from fairseq_mmi_nat.corpora.advice import Adviser
from fairseq_mmi_nat.corpora.chats.entries import unused_flag
from fairseq_mmi_nat.corpora.chats.fields import listed
from fairseq_mmi_nat.corpora.chats.log import Item, gathered
from fairseq_mmi_nat.corpora.chats.where import unknown_field
from fairseq_mmi_nat.corpora.formats import FORMATS
from fairseq_mmi_nat.corpora.inputs import plain_name
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.corpora.pairs import PairRules, make_pairs, opaque_id
from fairseq_mmi_nat.corpora.preview import Preview
from fairseq_mmi_nat.corpora.sampling import Sizes, draw
from fairseq_mmi_nat.corpora.summary import log_summary
from fairseq_mmi_nat.corpora.turns import DamagedFile, NoText, Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

WHOLE = ""
"""The name of the only part, when there is no --split."""


def add_extract(parser: ArgumentParser) -> None:
    extract_flags.add_flags(parser)


class _Input:
    """The input files, their reader, and what to say if they yield no pairs."""

    def __init__(self, args: Namespace) -> None:
        self.name, self.format = args.format, FORMATS[args.format]
        self.reading = Reading(**{f.name: getattr(args, f.name) for f in fields(Reading) if f.init})
        self.files = self.format.find(args.inputs, self.reading)
        self.named = set(args.inputs)

    def paths(self) -> list[Path | None]:
        return [*chain(*self.files), *(self.format.beside(files[0]) for files in self.files)]

    def _adviser(self, files: tuple[Path, ...]) -> Adviser:
        return Adviser(self.name, files, self.reading)

    def _items(self, bar: tqdm) -> Iterator[Item]:
        others: list[tuple[tuple[Path, ...], NoText]] = []  # as an export's list of its members
        for number, files in enumerate(self.files, 1):
            bar.set_description(f"file {number} of {len(self.files)}", refresh=False)
            self.reading.origin = f"{number} {plain_name(files[0])}"
            has_items = False
            try:
                for item in self.format.read(*files, self.reading):
                    bar.update()
                    has_items = True
                    yield item
            except UserError as error:
                if isinstance(error, DamagedFile) and len(self.files) > 1:
                    self.reading.skip_damaged(error)
                elif isinstance(error, NoText) and not has_items and files[0] not in self.named:
                    others.append((files, error))
                else:
                    raise self._adviser(files).advised(error) from error
        if len(others) == len(self.files):
            files, refusal = max(others, key=lambda other: other[0][0].stat().st_size)
            raise self._adviser(files).advised(refusal)
        if others:
            names = listed(dict.fromkeys(files[0].name for files, _ in others), most=5)
            self.reading.skipped[f"files with no known messages or pairs ({names})"] += len(others)
        if unused := self.unused_flag():
            raise UserError(unused)

    def turns(self) -> Iterator[Turn]:
        interval = 1 if sys.stderr.isatty() else 30
        with tqdm(
            unit=" records", unit_scale=True, mininterval=interval, delay=1, leave=False
        ) as bar:
            yield from gathered(self._items(bar), self.reading)

    def unused_flag(self) -> str | None:
        return unknown_field(self.reading) or unused_flag(self.reading)

    def no_pairs(self, dropped: Counter[str]) -> UserError:
        return self._adviser(self.files[0]).no_pairs(dropped)


def _refuse_empty_parts(sizes: Sizes, written: Counter[str]) -> None:
    for part in sizes:
        if not written[part]:
            raise UserError(
                f"no film or conversation is left for the part {part}: "
                "give more input, or ask --split for fewer or smaller parts"
            )


def _preview(args: Namespace, input_: _Input, rules: PairRules) -> None:
    preview = Preview(input_.turns(), rules)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    print(*preview.lines(input_.reading.skipped), sep="\n", flush=True)
    if not preview.kept and preview.is_whole:
        raise input_.no_pairs(preview.dropped)
    if doubt := input_.unused_flag():
        logger.warning(f"warning: so far, {doubt}")
    if args.split or args.sample:
        logger.info(
            f"--{'split' if args.split else 'sample'} would draw from the pairs that are kept"
        )


def run_extract(args: Namespace) -> None:
    extract_flags.check_flags(args)
    input_ = _Input(args)
    bounds = (args.context, args.min_words, args.max_words, args.drop_unknown)
    rules = PairRules(*bounds, NORMALISERS.get(args.normalise), args.max_ratio, args.tokenize)
    if args.preview:
        _preview(args, input_, rules)
    else:
        _write(args, input_, rules)


def _write(args: Namespace, input_: _Input, rules: PairRules) -> None:
    sizes: Sizes = args.split or {WHOLE: args.sample}
    outputs = {
        part: [
            Path(".".join(filter(None, (args.out, part, suffix))))
            for suffix in (args.source_lang, args.target_lang, CONVERSATIONS)
        ]
        for part in sizes
    }
    every_output = [path for paths in outputs.values() for path in paths]
    check_outputs(every_output, input_.paths(), args.overwrite)

    written: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    pairs = make_pairs(input_.turns(), rules, dropped)
    if args.split or args.sample:
        rows = draw(pairs, sizes, args.seed, Path(args.out).parent, dropped)
    else:
        rows = ((WHOLE, pair.source, pair.target, pair.conversation) for pair in pairs)
    are_told = False
    with write_together(every_output) as opened:
        streams = {part: [opened[path] for path in paths] for part, paths in outputs.items()}
        for part, source, target, conversation in rows:
            streams[part][0].write(f"{source}\n")
            streams[part][1].write(f"{target}\n")
            streams[part][2].write((conversation or opaque_id(f"{source}\t{target}")) + "\n")
            are_told |= bool(conversation)
            written[part] += 1
        if not written:
            raise input_.no_pairs(dropped)
        _refuse_empty_parts(sizes, written)

    for part, (source_path, target_path, conversations) in outputs.items():
        if not are_told:
            remove(conversations)
        logger.info(f"pairs written to {source_path} and {target_path}: {written[part]:,}")
        if written[part] < (sizes[part] or 0):
            logger.warning(f"the input has too few pairs for the {sizes[part]:,} asked for there")
    log_summary(dropped + input_.reading.skipped)
