"""`mmi-nat replies`: a list of the replies that recur in a run's training set."""

import logging
from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli.arguments import add_file, add_run, check_outputs, positive
from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.mining import MIN_COUNT, mine_replies

logger = logging.getLogger(__name__)


def add_replies(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add_file(parser, "--out", "the list to write, a reply a line (default: print it)")
    add(
        "--min-count",
        type=positive,
        default=MIN_COUNT,
        metavar="N",
        help="fewest conversations that have the reply; if the run records none, uses count once "
        "that answer the same source, or stand close together in a corpus not sorted by reply",
    )
    add("--most", type=positive, metavar="N", help="keep only the N commonest (default: all)")
    add("--overwrite", action="store_true", help="replace the file")


def run_replies(args: Namespace) -> None:
    run = Run.open(args.run)
    if args.out:
        check_outputs([args.out], run.data_bin.rglob("*"), args.overwrite)
    elif args.overwrite:
        raise UserError("--overwrite has no file to replace: give --out FILE")
    replies = mine_replies(run, args.min_count, args.most)
    if not replies and args.min_count == 1:
        raise UserError(f"every reply in {args.run} has an unknown word: write a list yourself")
    if not replies:
        raise UserError(
            f"no reply in {args.run} stands in {args.min_count:,} conversations: "
            "lower --min-count, or write a list yourself, a reply a line"
        )
    if args.out:
        write_lines(args.out, replies)
        logger.info(f"replies written to {args.out}: {len(replies):,}")
    else:
        print(*replies, sep="\n")
