"""`mmi-nat counts`."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run, positive
from fairseq_mmi_nat.files import refuse_overwrite
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.progress import progress

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--rounds", type=positive, default=4, help="rounds of EM")
    add("--entries", type=positive, default=1_000_000, help="most pairs of tokens to keep")
    add("--out", type=Path, help="the table's file (default: RUN/counts.npz)")
    add("--overwrite", action="store_true", help="replace an existing table")


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    out = args.out or folder.counts
    refuse_overwrite(out, overwrite=args.overwrite)
    from fairseq_mmi_nat.datasets import flat_tokens
    from fairseq_mmi_nat.search.model_one import Side, estimate_table

    symbols = folder.dictionary.symbols
    datasets = [folder.binarised("train", lang) for lang in folder.langs]
    source, target = (Side(flat_tokens(dataset), dataset.sizes) for dataset in datasets)
    with progress(None, "counting", "lines", args.rounds * len(source.sizes)) as bar:
        table = estimate_table(source, target, len(symbols), args.rounds, args.entries, bar.update)
    table.save(out, symbols)
    logger.info(f"wrote {out}, with {len(table.words)} entries")
