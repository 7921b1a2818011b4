"""`mmi-nat average`."""

import logging
from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli.arguments import add_run, positive
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.registration import register
from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.folder import AVERAGE, Run

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add(
        "--model",
        action="append",
        help="a model's folder in the run, such as nat (default: all with numbered checkpoints)",
    )
    add("--last", type=positive, help="most checkpoints to average")
    add("--overwrite", action="store_true", help="replace an earlier average")
    parser.set_defaults(**DEFAULTS.step_flags["average"])


def run(args: Namespace) -> None:
    root = Run.open(args.run).folder
    register()
    from fairseq_mmi_nat.run.steps.checkpoints import average, numbered_checkpoints

    named = [root / name for name in args.model or ()]
    folders = named or [f for f in sorted(root.iterdir()) if f.is_dir() and numbered_checkpoints(f)]
    for folder in folders or [root]:
        if not numbered_checkpoints(folder):
            raise UserError(
                f"{folder} has no numbered checkpoints: train with --save-interval-updates, "
                "or without --no-epoch-checkpoints"
            )
        refuse_overwrite(folder / AVERAGE, overwrite=args.overwrite)
    for folder in folders:
        paths = numbered_checkpoints(folder)[: args.last]
        average(paths, folder / AVERAGE)
        logger.info(f"wrote {folder / AVERAGE} from {len(paths)} checkpoints")
