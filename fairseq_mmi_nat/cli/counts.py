"""`mmi-nat counts`."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run, positive
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.folder import Run

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--rounds", type=positive, help="rounds of EM")
    add("--entries", type=positive, help="most pairs of tokens to keep")
    add("--init", type=Path, metavar="OLD_RUN", help="mix the table with this run's, to adapt it")
    add("--out", type=Path, help="the table's file (default: RUN/counts.npz)")
    add("--overwrite", action="store_true", help="replace an existing table")
    parser.set_defaults(**DEFAULTS.step_flags["counts"])


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    out = args.out or folder.counts
    refuse_overwrite(out, overwrite=args.overwrite)
    from fairseq_mmi_nat.run.steps.stored_tokens import (
        inherited,
        stored_side,
        stored_symbols,
        valid_side,
    )
    from fairseq_mmi_nat.search.model1.estimation import estimate_table
    from fairseq_mmi_nat.search.model1.mixture import mix_tables
    from fairseq_mmi_nat.search.model1.table import Model1Table

    symbols, old = stored_symbols(folder), None
    if args.init:
        earlier = Run.open(args.init)
        if path := inherited(folder, earlier, earlier.counts, "counts"):
            old = Model1Table.load(path, symbols)
            valid = [valid_side(folder, lang) for lang in folder.langs]
    source, target = (stored_side(folder, "train", lang) for lang in folder.langs)
    with progress(None, "counting", "lines", args.rounds * len(source.sizes)) as bar:
        table = estimate_table(source, target, len(symbols), args.rounds, args.entries, bar.update)
    if old is not None:
        table, mixing = mix_tables(old, table, valid[0], valid[1], args.entries)
        logger.info(mixing)
    table.save(out, symbols)
    logger.info(f"wrote {out}, with {len(table.words)} entries")
