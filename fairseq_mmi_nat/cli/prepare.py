"""`mmi-nat prepare`."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import positive
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.prepare import SPLITS, Corpus, Vocabulary, adopt, prepare
from fairseq_mmi_nat.run.steps.workers import available_cores

logger = logging.getLogger(__name__)

PIECE_FLAGS = ("vocab_size", "sample")
TEXT_FLAGS = (*PIECE_FLAGS, "vocabulary", "normalise", "encoding", "workers")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for split in SPLITS:
        add(f"--{split}", type=Path, metavar="PREFIX", help=f"the {split} set: PREFIX.LANG[.gz]")
    add("--data-bin", type=Path, help="adopt this output of fairseq-preprocess instead of text")
    add("-s", "--source-lang", help="suffix of the source files (default: src)")
    add("-t", "--target-lang", help="suffix of the target files (default: tgt)")
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder")
    add("--vocab-size", type=int, help=f"most sub-words to learn (default: {Vocabulary.size})")
    add("--sample", type=int, help=f"lines that SentencePiece sees (default: {Vocabulary.sample})")
    add("--vocabulary", type=Path, help="a list of words, one a line, in place of SentencePiece")
    add(
        "--init",
        type=Path,
        metavar="OLD_RUN",
        help="keep this run's sub-words, dictionary and normaliser, so that its checkpoints fit",
    )
    add("--normalise", choices=NORMALISERS, help="normalise all text so, now and when decoding")
    add("--encoding", help="encoding of the text (default: utf-8)")
    add("--workers", type=positive, help="processes to use (default: one for each available core)")
    add("--overwrite", action="store_true", help="replace the run's data")


def _given(args: Namespace, *names: str) -> str:
    return " and ".join(flag_name(name) for name in names if getattr(args, name) is not None)


def _check_flags(args: Namespace) -> None:
    if args.init and (flags := _given(args, *PIECE_FLAGS, "vocabulary", "data_bin")):
        raise UserError(f"--init keeps the vocabulary of {args.init}: leave out {flags}")
    # Scripts pass these together, so they are no error.
    if args.data_bin and (flags := _given(args, *TEXT_FLAGS)):
        logger.warning(f"--data-bin is adopted as it is, without {flags}")
    elif args.vocabulary and (flags := _given(args, *PIECE_FLAGS)):
        logger.warning(f"--vocabulary is taken as it is, without {flags}")


def run(args: Namespace) -> None:
    _check_flags(args)
    prefixes = {split: getattr(args, split) for split in SPLITS if getattr(args, split)}
    if bool(args.data_bin) == bool(prefixes) or (prefixes and not (args.train and args.valid)):
        raise UserError("give --train and --valid, or else --data-bin")
    data_bin = Run(args.out).data_bin
    refuse_overwrite(data_bin, overwrite=args.overwrite)
    for given in (*prefixes.values(), args.vocabulary, args.data_bin):
        if given and given.resolve().is_relative_to(data_bin.resolve()):
            raise UserError(f"{given} lies in the data-bin that would be replaced: copy it out")
    if args.data_bin:
        adopt(args.data_bin, args.out, (args.source_lang, args.target_lang))
        return
    langs = (args.source_lang or "src", args.target_lang or "tgt")
    corpus = Corpus(prefixes, *langs, args.encoding or "utf-8", args.normalise)
    size = Vocabulary.size if args.vocab_size is None else args.vocab_size
    sample = Vocabulary.sample if args.sample is None else args.sample
    vocabulary = Vocabulary(size, sample, args.vocabulary, args.init)
    prepare(corpus, vocabulary, args.out, args.workers or available_cores())
