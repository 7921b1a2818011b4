"""`mmi-nat distill`."""

from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli.arguments import add_run, add_shards, add_system, positive
from fairseq_mmi_nat.common.flags import check_shard
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.run.folder import Run

TAKES_FAIRSEQ_FLAGS = True


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_system(parser, "ar")
    add_shards(parser)
    add = parser.add_argument
    add("--block-size", type=positive, default=2000, help="lines that are saved at a time")
    add("--batch-size", type=positive, default=64, help="lines that are decoded at a time")
    add("--overwrite", action="store_true", help="replace another teacher's distilled data")


def run(args: Namespace) -> None:
    check_shard(args.shard_id, args.num_shards)
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.steps.distill import Distillation

    flags = {"batch_size": args.batch_size} | parse_flags(args.flags)
    work = Distillation(folder, args.system, flags, args.block_size)
    work.perform(args.shard_id, args.num_shards, args.overwrite)
