"""mmi-nat extract: a raw corpus becomes PREFIX.src and PREFIX.tgt."""

import argparse
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path

from tqdm import tqdm

from fairseq_mmi_nat.cli import extract_flags
from fairseq_mmi_nat.common.files import refuse_overwrite, write_text
from fairseq_mmi_nat.corpora.chats.fields import listed
from fairseq_mmi_nat.corpora.formats import FORMATS
from fairseq_mmi_nat.corpora.guess import guess_format
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.corpora.pairs import OTHER_ROLE, PairRules, make_pairs
from fairseq_mmi_nat.corpora.preview import Preview
from fairseq_mmi_nat.corpora.sampling import Sizes, draw
from fairseq_mmi_nat.corpora.turns import ANY_ROLE, DamagedFile, Reading, Turn
from fairseq_mmi_nat.errors import UserError

logger = logging.getLogger(__name__)

WHOLE = ""
"""The name of the only part, when there is no --split."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    extract_flags.add_files(parser)
    extract_flags.add_pair_rules(parser)
    extract_flags.add_reader_options(parser)


def _check_outputs(outputs: list[Path], inputs: list[tuple[Path, ...]], overwrite: bool) -> None:
    for output in filter(Path.exists, outputs):
        if output.is_dir():
            raise UserError(f"{output} is a folder: choose another --out")
        if any(output.samefile(path) for files in inputs for path in files):
            raise UserError(f"{output} is one of the inputs: choose another --out")
    refuse_overwrite(*outputs, overwrite=overwrite)


def _tally(counts: Counter[str]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.most_common() if count)


class _Input:
    """The files, read in one format."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.format, self.reader = args.format, FORMATS[args.format]
        self.reading = Reading(**{f.name: getattr(args, f.name) for f in fields(Reading) if f.init})
        self.files = self.reader.find(args.inputs, self.reading)

    def other_format(self, path: Path, if_certain: bool = False) -> str:
        """A clause on the format that the file seems to have, if that is another."""
        guess = guess_format(path, self.reading.stream_encoding)
        if guess is None or guess.format == self.format or (if_certain and not guess.certain):
            return ""
        return f"{path} seems to hold {guess.content}: try --format {guess.format}"

    def turns(self) -> Iterator[Turn]:
        interval = 1 if sys.stderr.isatty() else 30
        with tqdm(
            unit=" turns", unit_scale=True, mininterval=interval, delay=1, leave=False
        ) as bar:
            for number, files in enumerate(self.files, 1):
                bar.set_description(f"file {number} of {len(self.files)}", refresh=False)
                before = bar.n
                try:
                    for turn in self.reader.read(files, self.reading):
                        bar.update()
                        yield turn
                except UserError as error:
                    if isinstance(error, DamagedFile) and len(self.files) > 1:
                        self.reading.skip_damaged(error)
                    elif other := self.other_format(files[0], if_certain=bar.n > before):
                        raise UserError(f"{error}; {other}") from error
                    else:
                        raise

    def doubt_format(self) -> None:
        """Some formats make pairs of any text."""
        takes_anything = self.format in ("lines", "tsv", "csv")
        if takes_anything and (other := self.other_format(self.files[0][0], if_certain=True)):
            logger.warning(f"warning: {other}")

    def _remedy(self, dropped: Counter[str]) -> str:
        path, reading = self.files[0][0], self.reading
        if reading.roles and (OTHER_ROLE in dropped or not dropped):
            roles = f"the roles are {listed(reading.roles)}"
            if len(reading.roles) == 1:
                return f"{roles}: name the field that tells speakers apart with --role-field"
            further = f"or give it {ANY_ROLE}" if dropped else "and check --conversation-field"
            return f"{roles}: name the one that answers with --reply-role, {further}"
        if dropped:
            return self.other_format(path) or "see them with --preview, and check the flags"
        is_empty = path.is_file() and not path.stat().st_size
        seems = f"{path} is empty" if is_empty else self.other_format(path) or "check --format"
        encoding = f"; check that it is {reading.encoding} (--encoding)" if reading.encoding else ""
        return f"{self.reader.HINT}; {seems}{encoding}"

    def no_pairs(self, dropped: Counter[str]) -> UserError:
        remedy, skipped = self._remedy(dropped), self.reading.skipped
        if dropped:
            return UserError(f"every pair was dropped ({_tally(dropped)}); {remedy}")
        left_out = f" (left out: {_tally(skipped)})" if skipped.total() else ""
        return UserError(f"found no pairs{left_out}; {remedy}")


def _refuse_empty_parts(sizes: Sizes, written: Counter[str]) -> None:
    for part in sizes:
        if not written[part]:
            raise UserError(
                f"no film or conversation is left for the part {part}: "
                "give more input, or ask --split for fewer or smaller parts"
            )


def _preview(args: argparse.Namespace, input_: _Input, rules: PairRules) -> None:
    preview = Preview(input_.turns(), rules)
    print(*preview.lines(input_.reading.skipped), sep="\n", flush=True)
    if not preview.kept and preview.is_whole:
        raise input_.no_pairs(preview.dropped)
    if args.split or args.sample:
        logger.info(
            f"--{'split' if args.split else 'sample'} would draw from the pairs that are kept"
        )


def run(args: argparse.Namespace) -> None:
    extract_flags.check_flags(args)
    input_ = _Input(args)
    bounds = (args.context, args.min_words, args.max_words, args.drop_unknown)
    rules = PairRules(*bounds, NORMALISERS.get(args.normalise), args.max_ratio, args.tokenize)
    if args.preview:
        _preview(args, input_, rules)
    else:
        _write(args, input_, rules)
    input_.doubt_format()


def _write(args: argparse.Namespace, input_: _Input, rules: PairRules) -> None:
    sizes: Sizes = args.split or {WHOLE: args.sample}
    outputs = {
        part: [
            Path(".".join(filter(None, (args.out, part, suffix))))
            for suffix in (args.source_lang, args.target_lang)
        ]
        for part in sizes
    }
    every_output = [path for paths in outputs.values() for path in paths]
    _check_outputs(every_output, input_.files, args.overwrite)

    written: Counter[str] = Counter()
    dropped: Counter[str] = Counter()
    pairs = make_pairs(input_.turns(), rules, dropped)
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
        if not written:
            raise input_.no_pairs(dropped)
        _refuse_empty_parts(sizes, written)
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
    if (skipped := input_.reading.skipped).total():
        logger.info(f"left out before pairing: {_tally(skipped)}")
