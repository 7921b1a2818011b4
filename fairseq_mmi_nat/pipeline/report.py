"""A run's results.json and report.html: each system on a held-out set."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from fairseq_mmi_nat.evaluation import (
    AdversarialData,
    Evaluation,
    Explanation,
    Scorer,
    ScoringOptions,
    SweepPoint,
    evaluate,
    write_report,
)
from fairseq_mmi_nat.evaluation.compare import check_baseline
from fairseq_mmi_nat.evaluation.material import MAX_EXTRA_PAIRS
from fairseq_mmi_nat.files import read_lines, write_lines
from fairseq_mmi_nat.hub import MmiHub
from fairseq_mmi_nat.pipeline.loading import open_hub
from fairseq_mmi_nat.pipeline.run import Run
from fairseq_mmi_nat.pipeline.trials import Trials
from fairseq_mmi_nat.progress import progress

logger = logging.getLogger(__name__)

# The weight that the plot moves, for the systems where moving it is cheap.
SWEEPS = {
    "ar-mmi": ("rerank_lambda", (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)),
    "nat-fast": ("mmi_lambda", (0.0, 0.5, 0.75, 0.85, 0.9, 0.95)),
    "dag-mmi": ("mmi_lambda", (0.0, 0.15, 0.3, 0.47, 0.6, 0.72)),
}
SWEEP_LINES = 300
EXPLAINED_LINES = 4
BLOCK_LINES = 1000


@dataclass(frozen=True)
class ReportSettings:
    split: str = "test"
    lines: int | None = None
    baseline: str | None = None
    adversarial_contexts: int = 0
    reuse: bool = False
    title: str | None = None
    scoring: ScoringOptions = field(default_factory=ScoringOptions)


def report(
    run: Run, names: Sequence[str], flags: Sequence[str], settings: ReportSettings
) -> Evaluation:
    check_baseline(settings.baseline, names)
    split, count = settings.split, settings.lines
    scoring = replace(settings.scoring, tokenize=run.tokenizer(settings.scoring.tokenize))
    sources = run.sources(split)[:count]
    contexts, references = (run.lines(split, lang)[:count] for lang in run.langs)
    training = _training_sample(run) if settings.adversarial_contexts else []
    judged = training[: settings.adversarial_contexts]
    outputs, training_replies = {}, {}
    sweep: list[SweepPoint] = []
    explanations: list[Explanation] = []
    for name in names:
        logger.info(f"decoding with {name}")
        hub = open_hub(run, name, flags)
        jobs = {split: sources, "train-sample": [source for source, _ in judged]}
        texts = {}
        for part, inputs in jobs.items():
            path = run.folder / "output" / f"{part}.{name}.txt"
            kept = list(read_lines(path)) if settings.reuse and path.exists() else []
            if len(kept) < len(inputs):
                kept = _decode(hub, inputs)
                write_lines(path, kept)
            texts[part] = kept[: len(inputs)]
        outputs[name], training_replies[name] = [texts[split]], texts["train-sample"]
        if name in SWEEPS:
            scorer = Scorer(references[:SWEEP_LINES], scoring)
            sweep += _sweep(name, Trials(hub, sources[:SWEEP_LINES]), scorer)
        if hub.options().eq7_lambda or hub.options().ngram_lm:
            explanations += _explain(name, hub, sources[:EXPLAINED_LINES], contexts)

    adversarial = None
    if judged:
        pairs = [(hub.text(source), hub.text(target)) for source, target in training]
        asked, answered = zip(*pairs[: len(judged)], strict=True)
        adversarial = AdversarialData(asked, answered, training_replies, pairs)
    baseline = settings.baseline or (names[0] if len(names) > 1 else None)
    evaluation = evaluate(
        outputs,
        references,
        contexts,
        baseline=baseline,
        adversarial=adversarial,
        options=scoring,
    )
    write_lines(run.folder / "results.json", [evaluation.to_json()])
    title = settings.title or f"{run.folder.resolve().name}: {split} set"
    write_report(run.folder / "report.html", evaluation, sweep, explanations, title=title)
    return evaluation


def _training_sample(run: Run) -> list[tuple[list[int], list[int]]]:
    sources, targets = (run.binarised("train", lang) for lang in run.langs)
    rows = random.Random(1).sample(range(len(sources)), min(len(sources), MAX_EXTRA_PAIRS))
    return [(sources[row][:-1].tolist(), targets[row][:-1].tolist()) for row in rows]


def _decode(hub: MmiHub, sources: Sequence[Sequence[int]]) -> list[str]:
    texts: list[str] = []
    with progress(None, "decoding", "lines", len(sources)) as bar:
        for start in range(0, len(sources), BLOCK_LINES):
            found = hub.best_tokens(sources[start : start + BLOCK_LINES], start + 1)
            texts += map(hub.text, found)
            bar.update(len(found))
    return texts


def _sweep(name: str, trials: Trials, scorer: Scorer) -> Iterator[SweepPoint]:
    weight, values = SWEEPS[name]
    for value in values:
        scores = scorer.score(trials.texts(**{weight: value}))
        keys = ("bleu", "chrf", "distinct2", "repeat_rate")
        yield SweepPoint(name, value, *(scores[key] for key in keys))


def _explain(
    name: str, hub: MmiHub, sources: Sequence[Sequence[int]], contexts: Sequence[str]
) -> Iterator[Explanation]:
    for context, (best, *_) in zip(contexts, hub.candidates(sources), strict=False):
        if (nat := best.nat) is not None:
            pieces = [hub.tgt_dict[token] for token in best.tokens]
            gain = None if nat.gain is None else nat.gain.tolist()
            lm = None if nat.lm is None else nat.lm[:-1].tolist()
            yield Explanation(name, context, pieces, nat.forward.tolist(), gain, lm)
