"""`mmi-nat prepare`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.corpora.normalise import NORMALISERS
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.files import refuse_overwrite
from fairseq_mmi_nat.pipeline.prepare import SPLITS, Corpus, Vocabulary, adopt, prepare
from fairseq_mmi_nat.pipeline.run import Run


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    for split in SPLITS:
        add(f"--{split}", type=Path, metavar="PREFIX", help=f"the {split} set: PREFIX.LANG[.gz]")
    add("--data-bin", type=Path, help="adopt this output of fairseq-preprocess instead of text")
    add("-s", "--source-lang", help="suffix of the source files (default: src)")
    add("-t", "--target-lang", help="suffix of the target files (default: tgt)")
    add("--out", type=Path, required=True, metavar="RUN", help="the run folder")
    add("--vocab-size", type=int, default=Vocabulary.size, help="most sub-words to learn")
    add("--sample", type=int, default=Vocabulary.sample, help="lines that SentencePiece sees")
    add("--vocabulary", type=Path, help="a list of words, one a line, in place of SentencePiece")
    add("--normalise", choices=NORMALISERS, help="normalise all text so, now and when decoding")
    add("--encoding", default="utf-8", help="encoding of the text")
    add("--workers", type=int, default=1, help="processes of fairseq-preprocess")
    add("--overwrite", action="store_true", help="replace the run's data")


def run(args: Namespace) -> None:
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
    corpus = Corpus(prefixes, *langs, args.encoding, args.normalise)
    prepare(
        corpus, Vocabulary(args.vocab_size, args.sample, args.vocabulary), args.out, args.workers
    )
