"""`mmi-nat pack` and `mmi-nat export`, which write a run's models for other runtimes."""

import logging
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import replace
from pathlib import Path

from fairseq_mmi_nat.cli.arguments import add_privacy, add_run, add_system, whole
from fairseq_mmi_nat.common.files import refuse_overwrite
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.registration import register
from fairseq_mmi_nat.run.folder import PACK_SUFFIX, Run, is_named_as_pack
from fairseq_mmi_nat.run.kinds import holds_dialogue


def megabytes(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a size above 0")
    return float(text)


def add_pack(parser: ArgumentParser) -> None:
    add_run(parser)
    add_system(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE.mmi", help="the file to write")
    add("--precision", choices=("int8", "fp32"), default="int8", help="of the weights")
    add(
        "--lm-size",
        type=megabytes,
        metavar="MB",
        help="prune the LM to this much of the file (default: 6, or no limit in fp32)",
    )
    add(
        "--shortlist",
        type=whole,
        metavar="N",
        help="score only the N commonest tokens and those related to the source; 0 scores all "
        "(default: the fewest that spell 99.5%% of the run's valid replies, or all in fp32)",
    )
    add("--lines", type=whole, default=1000, help="valid lines to check on; 0 checks none")
    add("--overwrite", action="store_true", help="replace the file")
    add_privacy(parser.add_argument_group("for a run of an earlier release, or from a --data-bin"))


def run_pack(args: Namespace) -> None:
    folder = Run.open(args.run)
    if not is_named_as_pack(args.out):
        raise UserError(f"--out {args.out} is no name for a packed model: give FILE{PACK_SUFFIX}")
    refuse_overwrite(args.out, overwrite=args.overwrite)
    from fairseq_mmi_nat.run.loading import import_plugins, open_run

    flags = parse_flags(args.flags)
    import_plugins(flags.get("user_dir"))
    from fairseq_mmi_nat.run.steps.packing.pack import (
        PackOptions,
        compare,
        describe,
        make_pack,
        packable_system,
    )
    from fairseq_mmi_nat.run.steps.packing.scrubbing import secrets_to_leave_out

    system = packable_system(folder, args.system)
    hub = open_run(folder, system, flags)
    dialogue = holds_dialogue(folder)
    about = describe(replace(folder.facts, dialogue=dialogue), system, hub, args.precision)
    sources, references = _valid_lines(folder, args.lines)
    secrets = secrets_to_leave_out(folder, dialogue, args.redact, args.min_conversations)
    asked = list(map(hub.vocabulary.source_ids, sources))
    examples = list(zip(asked, hub.best_tokens(asked), strict=True))
    wanted = PackOptions(args.precision, args.lm_size, args.shortlist, secrets)
    pack = make_pack(hub, about, wanted, examples)
    pack.save(args.out)
    listed = f", a shortlist of {pack.shortlist.size}" if pack.shortlist else ""
    print(f"{args.out}: {system}, {args.precision}{listed}, {args.out.stat().st_size / 1e6:.2f} MB")
    if examples:
        print(compare(hub, args.out, sources, references))


def _valid_lines(folder: Run, count: int) -> tuple[list[str], list[str]]:
    """Sources and references, spread evenly over the valid set."""
    if count == 0:
        return [], []
    try:
        sources, references = (folder.lines("valid", lang) for lang in folder.langs)
        if not 0 < len(sources) == len(references):
            raise UserError(
                f"the valid set has {len(sources)} sources and {len(references)} references: "
                "prepare the run again"
            )
    except UserError as error:
        raise UserError(f"{error}, or give --lines 0 to pack it unchecked") from error
    from fairseq_mmi_nat.run.steps.tune import pick_lines

    return pick_lines(sources, count, spread=True), pick_lines(references, count, spread=True)


logger = logging.getLogger(__name__)


def add_export(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("--path", type=Path, help="the mmi_ar checkpoint (default: the run's)")
    add("--out", type=Path, help="folder for forward.pt and backward.pt (default: RUN/export)")
    add("--overwrite", action="store_true", help="replace those files")


def run_export(args: Namespace) -> None:
    folder = Run.open(args.run)
    if (checkpoint := args.path or folder.checkpoint("ar")) is None:
        raise UserError(f"{args.run / 'ar'} has no checkpoint: train --arch mmi_ar there")
    register()
    from fairseq_mmi_nat.run.steps.checkpoints import export

    for path in export(folder, checkpoint, args.out or args.run / "export", args.overwrite):
        logger.info(f"wrote {path}")
