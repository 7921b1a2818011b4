"""`mmi-nat lm`."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np

from fairseq_mmi_nat.cli.arguments import add_run
from fairseq_mmi_nat.files import read_lines, refuse_overwrite
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.progress import progress

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--order", type=int, choices=range(2, 6), default=4, help="longest n-gram")
    text = parser.add_mutually_exclusive_group().add_argument
    text("--distilled", action="store_true", help="learn from the distilled training targets")
    text("--text", type=Path, help="learn from this raw text instead of the training targets")
    add("--encoding", default="utf-8", help="encoding of that text")
    add("--init", type=Path, metavar="OLD_RUN", help="mix the model with this run's, to adapt it")
    add("--out", type=Path, help="the ARPA file; .gz compresses it (default: RUN/lm.arpa)")
    add("--overwrite", action="store_true", help="replace an existing model")


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    out = args.out or folder.language_model
    refuse_overwrite(out, overwrite=args.overwrite)
    from fairseq_mmi_nat.pipeline.adaptation import inherited, valid_side
    from fairseq_mmi_nat.search import NgramModel
    from fairseq_mmi_nat.search.arpa import read_arpa, write_arpa
    from fairseq_mmi_nat.search.kneser_ney import estimate
    from fairseq_mmi_nat.search.ngram_mixture import mix_models

    old = None
    if args.init:
        earlier = Run.open(args.init)
        old = inherited(folder, earlier, earlier.language_model, "lm")
    dictionary = folder.dictionary
    if args.text:
        lines = progress(read_lines(args.text, args.encoding), "encoding", "lines")
        pieces = (folder.codec.encode(line) for line in lines if line.strip())
        ids = (dictionary.index(piece) for row in pieces for piece in (*row, dictionary.eos_word))
        tokens = np.fromiter(ids, np.int32)
    else:
        tokens = folder.training_targets(args.distilled)
    logger.info(f"estimating a {args.order}-gram model from {len(tokens)} tokens")
    symbols = dictionary.symbols
    sections = estimate(tokens, symbols, args.order)
    if old:
        valid = valid_side(folder, folder.langs[1]).tokens[:]
        sections, mixing = mix_models(read_arpa(old, symbols), sections, valid, len(symbols))
        logger.info(mixing)
    write_arpa(sections, symbols, out)
    NgramModel.load(out, dictionary.symbols)  # leaves the cache that later loads read
    logger.info(f"wrote {out}")
