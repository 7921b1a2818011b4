"""One table over several runs, which are seeds of one recipe."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import write_report
from fairseq_mmi_nat.evaluation.compare import check_baseline
from fairseq_mmi_nat.evaluation.results import Evaluation
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import chosen_systems
from fairseq_mmi_nat.run.steps.held_out import TRAINING_SAMPLE, HeldOut, Output, ReportSettings

logger = logging.getLogger(__name__)


def common_systems(
    runs: Sequence[Run], names: Sequence[str] | None, flags: Sequence[str]
) -> list[str]:
    """Those named, or all that every run has."""
    each = [chosen_systems(run, names, flags) for run in runs]
    common = [name for name in each[0] if all(name in own for own in each)]
    if not common:
        raise UserError("no system is in all of these runs: give seeds of one recipe")
    if others := dict.fromkeys(name for own in each for name in own if name not in common):
        logger.warning(f"warning: left out, since only some runs have them: {', '.join(others)}")
    return common


def joint_report(
    runs: Sequence[Run],
    names: Sequence[str],
    flags: Sequence[str],
    settings: ReportSettings,
    page: Path | None = None,
) -> Evaluation:
    """Of each run it writes only what it decodes into output/."""
    check_baseline(settings.baseline, names)
    # Seeds share an adversarial evaluator, which learns from the first run.
    first = HeldOut.of(runs[0], settings)
    others = [HeldOut.of(run, replace(settings, adversarial_contexts=0)) for run in runs[1:]]
    for run, other in zip(runs[1:], others, strict=True):
        if cause := _difference(first, other):
            raise UserError(
                f"the {settings.split} sets of {runs[0].folder} and {run.folder} differ ({cause}): "
                "give runs that were prepared from the same files"
            )
    speller = Output(runs[0], names[0], flags, settings.reuse)
    if flags:
        speller.hub  # noqa: B018 (refuses a mistyped flag, even if nothing is decoded)

    outputs: dict[str, list[list[str]]] = {name: [] for name in names}
    training_replies = {}
    for run, held_out in zip(runs, [first, *others], strict=True):
        for name in names:
            output = Output(run, name, flags, settings.reuse)
            outputs[name].append(output.text(settings.split, held_out.sources))
            if held_out is first:
                training_replies[name] = output.text(TRAINING_SAMPLE, first.judged_sources)
    evaluation = first.evaluate(outputs, training_replies, speller)
    if page is not None:
        write_report(page, evaluation, title=settings.title_of(runs))
    return evaluation


def _difference(first: HeldOut, other: HeldOut) -> str | None:
    """By their text, since each seed may have its own sub-words."""
    if len(first.references) != len(other.references):
        return f"{len(first.references)} lines against {len(other.references)}"
    sides = {
        "source": zip(first.contexts, other.contexts, strict=False),
        "reference": zip(first.references, other.references, strict=True),
    }
    for side, pairs in sides.items():
        for number, (one, another) in enumerate(pairs, 1):
            if one != another:
                return f"in the {side} of line {number}"
    return None
