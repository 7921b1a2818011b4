"""From the texts of several systems to the paper's Table 1."""

import logging
from collections.abc import Mapping, Sequence
from statistics import stdev

from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.bootstrap import (
    DEFAULT_RESAMPLES,
    Resampled,
    mean_of_runs,
    p_value_of_runs,
    resample,
)
from fairseq_mmi_nat.evaluation.doubts import find_doubts
from fairseq_mmi_nat.evaluation.material import AdversarialData
from fairseq_mmi_nat.evaluation.metrics import Scorer
from fairseq_mmi_nat.evaluation.results import HUMAN, Estimate, Evaluation, SystemResult
from fairseq_mmi_nat.evaluation.stopwords import NO_LIST
from fairseq_mmi_nat.evaluation.text import References, ScoringOptions, reference_sets

logger = logging.getLogger(__name__)

Runs = Sequence[Sequence[str]]


def evaluate(
    systems: Mapping[str, Runs],
    references: References,
    sources: Sequence[str] | None = None,
    *,
    baseline: str | None = None,
    adversarial: AdversarialData | None = None,
    options: ScoringOptions | None = None,
    resamples: int = DEFAULT_RESAMPLES,
    seed: int = 1,
) -> Evaluation:
    """Measure each system, given as one list of lines for each of its runs (seeds).

    BLEU and chrF use every reference. The first stands for the human in all else.
    """
    sets = reference_sets(references)
    human = sets[0]
    _check_texts(systems, human, sources)
    texts = {**systems, HUMAN: [human]}
    check_baseline(baseline, list(texts))
    scorer = Scorer(sets, options, sources)
    warnings = list(find_doubts(systems, sets, sources, scorer.options))
    if scorer.stopwords.name == NO_LIST:
        warnings.append(
            "there is a list of stop words only for English, so none are counted: "
            "give --stopwords FILE for this language"
        )
    for warning in warnings:
        logger.warning("warning: %s", warning)
    judge = None
    if adversarial is not None:
        if sources is None:
            raise UserError("the adversarial evaluator reads the test contexts: give --src")
        if strays := [name for name in adversarial.replies if name not in systems]:
            raise UserError(
                f"there are training replies for {strays[0]}, which is not being evaluated: "
                f"name one of {', '.join(systems)}"
            )
        from fairseq_mmi_nat.evaluation.adversarial import Adversary  # scikit-learn is slow to load

        judge = Adversary(adversarial, sources, human, scorer.tokens, seed)

    resampled, reliabilities = {}, {}
    measured = scorer.statistics_of_each([run for runs in texts.values() for run in runs])
    for name, runs in progress(texts.items(), "resampling", "systems"):
        statistics = [next(measured) for _ in runs]
        if judge is not None and name in judge.systems:
            verdicts, reliabilities[name] = judge.measure(name, runs)
            statistics = [own | more for own, more in zip(statistics, verdicts, strict=True)]
        per_run = [resample(run, resamples, seed) for run in statistics]
        resampled[name] = {key: [run[key] for run in per_run] for key in per_run[0]}

    results = {}
    for name, measures in resampled.items():
        rival = resampled[baseline] if baseline is not None and baseline != name else {}
        estimates = {key: _estimate(runs, rival.get(key)) for key, runs in measures.items()}
        results[name] = SystemResult(texts[name], estimates, reliabilities.get(name))
    signatures = scorer.signatures() | {"bootstrap": f"resamples:{resamples}|seed:{seed}"}
    if baseline is not None and any(len(runs) > 1 for runs in systems.values()):
        signatures["bootstrap"] += "|runs:behrens-fisher"
    return Evaluation(results, sources, baseline, signatures, warnings, sets[1:])


def check_baseline(baseline: str | None, names: Sequence[str]) -> None:
    if baseline is not None and baseline not in names:
        raise UserError(f"the baseline {baseline} is not a system: name one of {', '.join(names)}")


def _check_texts(
    systems: Mapping[str, Runs], references: Sequence[str], sources: Sequence[str] | None
) -> None:
    if HUMAN in systems:
        raise UserError(f"{HUMAN} names the references' row: give the system another name")
    for name, runs in systems.items():
        if not runs or any(isinstance(run, str) for run in runs):
            raise UserError(f"{name} needs a list of runs, each of them a list of lines")
    sizes = [(name, len(run)) for name, runs in systems.items() for run in runs]
    if sources is not None:
        sizes.append(("the source", len(sources)))
    for name, size in sizes:
        if size != len(references):
            raise UserError(
                f"{name} has {size} lines and the references have {len(references)}: "
                "give one line for each reference"
            )


def _estimate(runs: Sequence[Resampled], baseline: Sequence[Resampled] | None) -> Estimate:
    mean = mean_of_runs(runs)
    return Estimate(
        mean.value,
        *mean.interval(),
        deviation=stdev(run.value for run in runs) if len(runs) > 1 else None,
        p_value=p_value_of_runs(runs, baseline) if baseline else None,
        run_values=tuple(run.value for run in runs),
    )
