"""Decoding a held-out set with each system, and measuring it. Several runs count as seeds."""

import logging
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_mmi_nat.common.files import UNKNOWN_WORD, read_lines, write_lines
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.common.symbols import UNK
from fairseq_mmi_nat.decoding.candidate import Tokens
from fairseq_mmi_nat.decoding.options import MACHINE_FLAGS, Flags
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import (
    AdversarialData,
    Explanation,
    Scorer,
    ScoringOptions,
    SweepPoint,
    evaluate,
    write_report,
)
from fairseq_mmi_nat.evaluation.compare import check_baseline
from fairseq_mmi_nat.evaluation.hits import SUGGESTIONS, Suggestions
from fairseq_mmi_nat.evaluation.options import MAX_EXTRA_PAIRS
from fairseq_mmi_nat.evaluation.results import RETRIEVAL, Evaluation
from fairseq_mmi_nat.evaluation.robustness import measure_robustness
from fairseq_mmi_nat.evaluation.robustness_table import Robustness
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.folder import DECODED_WITH, Run
from fairseq_mmi_nat.run.loading import chosen_systems, open_run
from fairseq_mmi_nat.run.steps.report_left_out import left_out
from fairseq_mmi_nat.run.steps.report_robustness import StoredTranslator, usual_lines
from fairseq_mmi_nat.run.steps.tune import Trials
from fairseq_mmi_nat.run.systems import as_arguments, find_system

logger = logging.getLogger(__name__)

TRAINING_SAMPLE = "train-sample"
SUGGESTED = ".suggestions.tsv"
BLOCK_LINES = 1000
HIT_LINES, HIT_LINES_WITH_AR = 2000, 300  # three suggestions take three searches

# The weight that the plot moves, for the systems where moving it is cheap.
SWEEPS = {
    "ar-mmi": ("rerank_lambda", (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)),
    "nat-fast": ("mmi_lambda", (0.0, 0.5, 0.75, 0.85, 0.9, 0.95)),
    "dag-mmi": ("mmi_lambda", (0.0, 0.15, 0.3, 0.47, 0.6, 0.72)),
}
SWEEP_LINES = 300
EXPLAINED_LINES = 4


@dataclass(frozen=True)
class ReportSettings:
    split: str
    lines: int | None
    baseline: str | None
    adversarial_contexts: int
    reuse: bool
    title: str | None
    scoring: ScoringOptions
    flags: Flags  # generation flags, for every system
    page: Path | None  # where to write the page, beside a single run's own
    dialogue: bool = False
    hit_lines: int | None = None
    robustness_lines: int | None = 0  # None is the usual number


@dataclass
class Output:
    """One system of one run. Its models are loaded only when they are needed."""

    run: Run
    system: str
    settings: ReportSettings

    @cached_property
    def model(self) -> Model:
        return open_run(self.run, self.system, self.settings.flags)

    def text(self, part: str, inputs: Sequence[str]) -> list[str]:
        """Decode the inputs into the run's output/, or take the text that is there."""
        path = self.run.decoded(part, self.system)
        return self._lines(path, inputs, lambda texts: "".join(texts[:1]))

    def suggestions(self, part: str, inputs: Sequence[str]) -> list[list[str]]:
        """The same for three varied replies. They are stale once the text is decoded again."""
        text = self.run.decoded(part, self.system)
        flags = {"nbest": SUGGESTIONS, "varied": True}
        lines = self._lines(text.with_suffix(SUGGESTED), inputs, _tabbed, [text], **flags)
        return [line.split("\t") for line in lines]

    def robustness(self, held_out: "HeldOut", lines: int, tokenize: str) -> dict[str, float]:
        """Only this is decoded as a user's text would be, and not always verbatim."""
        settings = self.settings
        text = self.run.decoded(settings.split, self.system)
        translate = StoredTranslator(text, settings.flags, settings.reuse, self._decode)
        sources, references = held_out.contexts[:lines], held_out.references[:lines]
        return measure_robustness(sources, references, translate, tokenize)

    def _lines(
        self,
        path: Path,
        inputs: Sequence[str],
        as_line: Callable[[list[str]], str],
        after: Sequence[Path] = (),
        **flags: Any,
    ) -> list[str]:
        lines = _stored(path, after) if self.settings.reuse else []
        if len(lines) < len(inputs):
            logger.info(f"decoding with {self.system}, into {path}")
            # Verbatim, it equals what fairseq-generate makes of the binarised set.
            replies = self._decode(inputs, verbatim=True, **flags)
            lines = list(map(as_line, progress(replies, "decoding", "lines", len(inputs))))
            write_lines(path, lines)
            path.with_suffix(DECODED_WITH).unlink(missing_ok=True)
        elif inputs and (idle := self._flags_not_in(path)):
            name = flag_name(min(idle))
            logger.warning(f"warning: {name} does not change {path}: leave out --reuse")
        return lines[: len(inputs)]

    def _flags_not_in(self, path: Path) -> set[str]:
        """The given flags that a stored text is not known to have been decoded with."""
        used = set(_stored(path.with_suffix(DECODED_WITH), ()))
        given = self.settings.flags.items()
        unused = {name for name, value in given if not used.issuperset(as_arguments({name: value}))}
        return unused - {*MACHINE_FLAGS, "verbatim"}

    def _decode(self, inputs: Sequence[str], **flags: Any) -> Iterator[list[str]]:
        for start in range(0, len(inputs), BLOCK_LINES):
            yield from self.model.texts(inputs[start : start + BLOCK_LINES], start + 1, **flags)


def _stored(path: Path, after: Sequence[Path]) -> list[str]:
    """The file's lines, or none if it is absent, or older than a file that it should follow."""
    newest = max((other.stat().st_mtime for other in after if other.exists()), default=-math.inf)
    return list(read_lines(path)) if path.exists() and path.stat().st_mtime >= newest else []


def _tabbed(texts: Sequence[str]) -> str:
    return "\t".join(text.replace("\t", " ") for text in texts)


class HeldOut(NamedTuple):
    """The lines of a valid or test set that a report decodes."""

    sources: list[list[int]]
    contexts: list[str]  # the sources as text
    references: list[str]
    inputs: list[str]  # the sources as the model takes them

    @classmethod
    def of(cls, run: Run, split: str, count: int | None) -> "HeldOut":
        contexts, references = (run.lines(split, lang)[:count] for lang in run.langs)
        sources = run.sources(split)[:count]
        inputs = contexts if run.codec.sentencepiece else [_input(run, x) for x in sources]
        return cls(sources, contexts, references, inputs)


def _input(run: Run, source: Tokens) -> str:
    """A text that encodes as these tokens. A run without SentencePiece takes pieces."""
    if run.codec.sentencepiece:
        return run.text(source)
    return " ".join(UNKNOWN_WORD if token == UNK else run.dictionary[token] for token in source)


def report(
    runs: Sequence[Run], names: Sequence[str] | None, settings: ReportSettings
) -> Evaluation:
    """Measure the named systems, or all. A single run also gets its results.json and its page."""
    names = _common_systems(runs, names, settings.flags)
    compared = [*names, RETRIEVAL] if settings.dialogue else names
    check_baseline(settings.baseline, compared)
    sets = _same_sets(runs, settings)
    scoring = replace(settings.scoring, tokenize=runs[0].tokenizer(settings.scoring.tokenize))
    if settings.flags and len(runs) > 1:  # refuse a mistyped flag, even if nothing is decoded
        open_run(runs[0], names[0], settings.flags)
    # Seeds share an adversarial evaluator, which learns from the first run.
    training = _training_sample(runs[0]) if settings.adversarial_contexts else []
    judged = [_input(runs[0], source) for source, _ in training[: settings.adversarial_contexts]]
    hit_lines = _hit_lines(names, settings)
    robust_lines = _robustness_lines(names, sets[0], settings)

    outputs: dict[str, list[list[str]]] = {name: [] for name in names}
    suggestions: dict[str, list[Suggestions]] = {name: [] for name in names}
    robust: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    judged_replies = {}
    sweep: list[SweepPoint] = []
    explanations: list[Explanation] = []
    for (run, held_out), name in product(zip(runs, sets, strict=True), names):
        output = Output(run, name, settings)
        outputs[name].append(output.text(settings.split, held_out.inputs))
        suggestions[name].append(output.suggestions(settings.split, held_out.inputs[:hit_lines]))
        if robust_lines:
            robust[name].append(output.robustness(held_out, robust_lines, scoring.tokenize))
        if run is runs[0]:
            judged_replies[name] = output.text(TRAINING_SAMPLE, judged)
        if len(runs) == 1:
            sweep += _sweep(name, output.model, held_out, scoring)
            explanations += _explain(name, output.model, held_out)
    if settings.dialogue:  # it has no seed, so the first run serves for all
        retrieved = _retrieved(runs[0], names, sets[0].contexts, settings)
        outputs[RETRIEVAL] = [["".join(texts[:1]) for texts in retrieved]]
        suggestions[RETRIEVAL] = [retrieved[:hit_lines]]

    usual_baseline = names[0] if len(names) > 1 else RETRIEVAL if settings.dialogue else None
    evaluation = evaluate(
        outputs,
        sets[0].references,
        sets[0].contexts,
        baseline=settings.baseline or usual_baseline,
        adversarial=_adversarial(runs[0], training, judged_replies) if training else None,
        options=scoring,
        suggestions=suggestions if hit_lines else None,
    )
    if robust_lines:
        verbatim = bool(settings.flags.get("verbatim"))
        evaluation = replace(evaluation, robustness=Robustness(robust, robust_lines, verbatim))
    evaluation = replace(evaluation, left_out=left_out(runs, names))
    _write(runs, settings, evaluation, sweep, explanations)
    return evaluation


def _write(
    runs: Sequence[Run],
    settings: ReportSettings,
    evaluation: Evaluation,
    sweep: Sequence[SweepPoint],
    explanations: Sequence[Explanation],
) -> None:
    pages = [settings.page] if settings.page else []
    if len(runs) == 1:
        write_lines(runs[0].results, [evaluation.to_json()])
        pages.append(runs[0].report_page)
    folders = ", ".join(run.folder.resolve().name for run in runs)
    title = settings.title or f"{folders}: {settings.split} set"
    for path in pages:
        write_report(path, evaluation, sweep, explanations, title=title)


def _robustness_lines(names: Sequence[str], held_out: HeldOut, settings: ReportSettings) -> int:
    asked = settings.robustness_lines
    return min(usual_lines(names) if asked is None else asked, len(held_out.references))


def _hit_lines(names: Sequence[str], settings: ReportSettings) -> int:
    if not settings.dialogue:
        return 0
    usual = HIT_LINES_WITH_AR if any(find_system(name).ar for name in names) else HIT_LINES
    return usual if settings.hit_lines is None else settings.hit_lines


def _retrieved(
    run: Run, names: Sequence[str], contexts: Sequence[str], settings: ReportSettings
) -> list[list[str]]:
    """The suggestions of retrieval, which chooses from the first system's list if that has one."""
    text = run.decoded(settings.split, RETRIEVAL)
    path, rival = text.with_suffix(SUGGESTED), run.decoded(settings.split, names[0])
    lines = _stored(path, [rival, rival.with_suffix(SUGGESTED)]) if settings.reuse else []
    if len(lines) < len(contexts):
        from fairseq_mmi_nat.evaluation.retrieval import retrieve  # scikit-learn is slow to load

        logger.info(f"retrieving from the training pairs, into {text}")
        listed = open_run(run, names[0], settings.flags).options().replies
        pairs = ((run.text(source), run.text(target)) for source, target in _training_sample(run))
        lines = list(map(_tabbed, retrieve(pairs, contexts, listed or None)))
        write_lines(text, (line.partition("\t")[0] for line in lines))
        write_lines(path, lines)
    return [line.split("\t") for line in lines[: len(contexts)]]


def _same_sets(runs: Sequence[Run], settings: ReportSettings) -> list[HeldOut]:
    sets = [HeldOut.of(run, settings.split, settings.lines) for run in runs]
    for run, held_out in zip(runs, sets, strict=True):
        if cause := _difference(sets[0], held_out):
            raise UserError(
                f"the {settings.split} sets of {runs[0].folder} and {run.folder} differ ({cause}): "
                "give runs that were prepared from the same files"
            )
    return sets


def _common_systems(runs: Sequence[Run], names: Sequence[str] | None, flags: Flags) -> list[str]:
    each = [chosen_systems(run, names, flags) for run in runs]
    common = [name for name in each[0] if all(name in held for held in each)]
    if not common:
        raise UserError("no system is in all of these runs: give seeds of one recipe")
    if others := dict.fromkeys(name for held in each for name in held if name not in common):
        logger.warning(f"warning: left out, since only some runs have them: {', '.join(others)}")
    return common


def _difference(first: HeldOut, other: HeldOut) -> str | None:
    """Say where two sets differ, by their text, since each seed may have its own sub-words."""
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


def _training_sample(run: Run, most: int = MAX_EXTRA_PAIRS) -> list[tuple[list[int], list[int]]]:
    sources, targets = (run.binarised("train", lang) for lang in run.langs)
    own = len(sources) - run.facts.augmented_pairs
    rows = random.Random(1).sample(range(own), min(own, most))
    return [(sources[row][:-1].tolist(), targets[row][:-1].tolist()) for row in rows]


def _adversarial(
    run: Run, training: Sequence[tuple[Tokens, Tokens]], replies: dict[str, list[str]]
) -> AdversarialData:
    """`replies` holds each system's replies to the first sources of the `training` pairs."""
    pairs = [(run.text(source), run.text(target)) for source, target in training]
    asked, answered = zip(*pairs[: max(map(len, replies.values()))], strict=True)
    return AdversarialData(asked, answered, replies, pairs)


def _sweep(
    name: str, model: Model, held_out: HeldOut, scoring: ScoringOptions
) -> Iterator[SweepPoint]:
    if name not in SWEEPS:
        return
    weight, values = SWEEPS[name]
    trials = Trials(model, held_out.sources[:SWEEP_LINES])
    scorer = Scorer(held_out.references[:SWEEP_LINES], scoring)
    tuned = getattr(model.options(), weight)
    for value in sorted({*values, tuned}):
        texts = list(map(model.vocabulary.text, trials.tokens(verbatim=True, **{weight: value})))
        yield SweepPoint.of(name, value, scorer.score(texts), value == tuned)


def _explain(name: str, model: Model, held_out: HeldOut) -> Iterator[Explanation]:
    options = model.options(verbatim=True)
    if not (options.eq7_lambda or options.ngram_lm):
        return
    nbest = model.decoder.decode(held_out.sources[:EXPLAINED_LINES], options)
    for context, (best, *_) in zip(held_out.contexts, nbest, strict=False):
        if (nat := best.nat) is not None:
            pieces = [model.vocabulary.symbols[token] for token in best.tokens]
            gain = None if nat.gain is None else nat.gain.tolist()
            lm = None if nat.lm is None else nat.lm[:-1].tolist()
            yield Explanation(name, context, pieces, nat.forward.tolist(), gain, lm)
