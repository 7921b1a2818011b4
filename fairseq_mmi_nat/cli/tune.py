"""`mmi-nat tune`."""

import logging
from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli.arguments import add_run, add_systems, add_tokenize, positive
from fairseq_mmi_nat.common.tokenizers import choose_tokenizer, misfit
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.objectives import OBJECTIVES, READER, is_dialogue
from fairseq_mmi_nat.run.systems import as_arguments, store_tuned

logger = logging.getLogger(__name__)

TAKES_FAIRSEQ_FLAGS = True


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_systems(parser)
    add = parser.add_argument
    add(
        "--metric",
        choices=OBJECTIVES,
        help="what to maximise (default: reader if both sides are in one language, else bleu)",
    )
    add("--lines", type=positive, default=1000, help="most valid lines to use")
    add_tokenize(parser)
    add("--dry-run", action="store_true", help="print the weights and store nothing")


def run(args: Namespace) -> None:
    folder = Run.open(args.run)
    from fairseq_mmi_nat.run.loading import chosen_systems
    from fairseq_mmi_nat.run.steps.fluency import has_judge
    from fairseq_mmi_nat.run.steps.tune import tune

    names = chosen_systems(folder, args.systems, args.flags)
    sources, targets = (folder.lines("valid", lang) for lang in folder.langs)
    metric = args.metric or (READER if is_dialogue(sources, targets) else "bleu")
    tokenizer = choose_tokenizer(args.tokenize, targets)
    if warning := misfit(tokenizer, targets, "the valid set"):
        logger.warning(f"warning: {warning}")
    if metric == READER and not args.metric and not has_judge(folder):
        logger.warning("the run has no LM and no AR model to judge fluency, so that is not counted")
        metric = "dialogue"
    for name in names:
        logger.info(f"tuning {name} for the metric {metric}, with the tokeniser {tokenizer}")
        tuned = tune(folder, name, parse_flags(args.flags), metric, args.lines, tokenizer)
        if not args.dry_run:
            store_tuned(folder, name, vars(tuned))
        change = f"{metric} {tuned.untuned_score:.2f} -> {tuned.score:.2f}"
        print(f"{name}: {change} with", *as_arguments(tuned.flags), flush=True)
