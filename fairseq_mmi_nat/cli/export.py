"""`mmi-nat export`."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_run
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.registration import register
from fairseq_mmi_nat.run.folder import Run

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--path", type=Path, help="the mmi_ar checkpoint (default: the run's)")
    add("--out", type=Path, help="folder for forward.pt and backward.pt (default: RUN/export)")
    add("--overwrite", action="store_true", help="replace those files")


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    if (checkpoint := args.path or folder.checkpoint("ar")) is None:
        raise UserError(f"{args.run / 'ar'} has no checkpoint: train --arch mmi_ar there")
    register()
    from fairseq_mmi_nat.run.steps.checkpoints import export

    for path in export(folder, checkpoint, args.out or args.run / "export", args.overwrite):
        logger.info(f"wrote {path}")
