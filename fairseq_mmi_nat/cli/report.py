"""`mmi-nat report`."""

import logging
from argparse import ArgumentParser, Namespace

from fairseq_mmi_nat.cli.arguments import add_run, add_systems, positive
from fairseq_mmi_nat.cli.evaluate import add_scoring_arguments, scoring_options
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.material import MIN_TRAINING_CONTEXTS
from fairseq_mmi_nat.pipeline.run import Run

logger = logging.getLogger(__name__)

TAKES_FAIRSEQ_FLAGS = True


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add_systems(parser)
    add = parser.add_argument
    add("--split", choices=("test", "valid"), help="set to decode (default: test, if there is one)")
    add("--lines", type=positive, help="use only its first lines (default: all)")
    add("--baseline", metavar="NAME", help="the system that p-values are against (default: first)")
    add(
        "--adversarial",
        type=int,
        default=0,
        metavar="N",
        help="measure adversarial success, from each system's replies to N training contexts",
    )
    add("--reuse", action="store_true", help="take the text in RUN/output, where there is some")
    add("--title", help="what was tested, above the table and the page (default: the run's name)")
    add("--encoding", default="utf-8", help="encoding of the stop words")
    add_scoring_arguments(parser)


def run(args: Namespace) -> None:
    if args.adversarial and args.adversarial < MIN_TRAINING_CONTEXTS:
        raise UserError(f"--adversarial {args.adversarial}: give {MIN_TRAINING_CONTEXTS} or more")
    folder, scoring = Run.open(args.run), scoring_options(args)
    from fairseq_mmi_nat.pipeline.loading import chosen_systems
    from fairseq_mmi_nat.pipeline.report import ReportSettings, report

    split = args.split or ("test" if any(folder.data_bin.glob("test.*.idx")) else "valid")
    settings = ReportSettings(
        split, args.lines, args.baseline, args.adversarial, args.reuse, args.title, scoring
    )
    names = chosen_systems(folder, args.systems, args.flags)
    table = report(folder, names, args.flags, settings).table()
    print(f"{args.title}\n\n{table}" if args.title else table)
    logger.info(f"wrote {args.run / 'results.json'} and {args.run / 'report.html'}")
