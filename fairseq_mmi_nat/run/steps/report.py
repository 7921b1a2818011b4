"""A run's results.json and report.html: each system on a held-out set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import write_lines
from fairseq_mmi_nat.evaluation import Explanation, Scorer, SweepPoint, write_report
from fairseq_mmi_nat.evaluation.compare import check_baseline
from fairseq_mmi_nat.evaluation.results import Evaluation
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.held_out import TRAINING_SAMPLE, HeldOut, Output, ReportSettings
from fairseq_mmi_nat.run.steps.trials import Trials

RESULTS, PAGE = "results.json", "report.html"

# The weight that the plot moves, for the systems where moving it is cheap.
SWEEPS = {
    "ar-mmi": ("rerank_lambda", (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)),
    "nat-fast": ("mmi_lambda", (0.0, 0.5, 0.75, 0.85, 0.9, 0.95)),
    "dag-mmi": ("mmi_lambda", (0.0, 0.15, 0.3, 0.47, 0.6, 0.72)),
}
SWEEP_LINES = 300
EXPLAINED_LINES = 4


def report(
    run: Run,
    names: Sequence[str],
    flags: Sequence[str],
    settings: ReportSettings,
    page: Path | None = None,
) -> Evaluation:
    """`page` is where a second copy of report.html goes."""
    check_baseline(settings.baseline, names)
    held_out = HeldOut.of(run, settings)
    outputs, training_replies = {}, {}
    sweep: list[SweepPoint] = []
    explanations: list[Explanation] = []
    for name in names:
        output = Output(run, name, flags, settings.reuse)
        hub = output.hub
        outputs[name] = [output.text(settings.split, held_out.sources)]
        training_replies[name] = output.text(TRAINING_SAMPLE, held_out.judged_sources)
        if name in SWEEPS:
            scorer = Scorer(held_out.references[:SWEEP_LINES], held_out.scoring)
            sweep += _sweep(name, Trials(hub, held_out.sources[:SWEEP_LINES]), scorer)
        if hub.options().eq7_lambda or hub.options().ngram_lm:
            sources = held_out.sources[:EXPLAINED_LINES]
            explanations += _explain(name, hub, sources, held_out.contexts)

    evaluation = held_out.evaluate(outputs, training_replies, output)
    write_lines(run.folder / RESULTS, [evaluation.to_json()])
    for path in filter(None, (run.folder / PAGE, page)):
        write_report(path, evaluation, sweep, explanations, title=settings.title_of([run]))
    return evaluation


def _sweep(name: str, trials: Trials, scorer: Scorer) -> Iterator[SweepPoint]:
    weight, values = SWEEPS[name]
    tuned = getattr(trials.decoder.options, weight) or 0.0
    for value in sorted({*values, tuned}):
        scores = scorer.score(trials.texts(**{weight: value}))
        yield SweepPoint.of(name, value, scores, value == tuned)


def _explain(
    name: str, hub: MmiHub, sources: Sequence[Sequence[int]], contexts: Sequence[str]
) -> Iterator[Explanation]:
    nbest = hub.decoder.decode(sources, hub.options())
    for context, (best, *_) in zip(contexts, nbest, strict=False):
        if (nat := best.nat) is not None:
            pieces = [hub.vocabulary.symbols[token] for token in best.tokens]
            gain = None if nat.gain is None else nat.gain.tolist()
            lm = None if nat.lm is None else nat.lm[:-1].tolist()
            yield Explanation(name, context, pieces, nat.forward.tolist(), gain, lm)
