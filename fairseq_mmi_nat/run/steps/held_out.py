"""What every report needs of a run: its held-out set, and each system's text for it."""

import logging
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from fairseq_mmi_nat.common.files import read_lines, write_lines
from fairseq_mmi_nat.common.flags import flag_name
from fairseq_mmi_nat.common.progress import progress
from fairseq_mmi_nat.decoding.command_line import parse_flags
from fairseq_mmi_nat.evaluation import AdversarialData, ScoringOptions, evaluate
from fairseq_mmi_nat.evaluation.options import MAX_EXTRA_PAIRS, Runs
from fairseq_mmi_nat.evaluation.results import Evaluation
from fairseq_mmi_nat.plugin.hub import MmiHub
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import open_run

logger = logging.getLogger(__name__)

TRAINING_SAMPLE = "train-sample"
BLOCK_LINES = 1000
# They say how to run a system, and not what it should write.
_MACHINE_FLAGS = {"cpu", "fp16", "batch_size", "max_tokens", "user_dir"}


@dataclass(frozen=True)
class ReportSettings:
    split: str = "test"
    lines: int | None = None
    baseline: str | None = None
    adversarial_contexts: int = 0
    reuse: bool = False
    title: str | None = None
    scoring: ScoringOptions = field(default_factory=ScoringOptions)

    def title_of(self, runs: Sequence[Run]) -> str:
        names = ", ".join(run.folder.resolve().name for run in runs)
        return self.title or f"{names}: {self.split} set"


@dataclass
class Output:
    """One system of one run. Its models are loaded only when they are needed."""

    run: Run
    system: str
    flags: Sequence[str]
    reuse: bool

    @cached_property
    def hub(self) -> MmiHub:
        return open_run(self.run, self.system, parse_flags(self.flags))

    def text(self, part: str, sources: Sequence[Sequence[int]]) -> list[str]:
        path = self.run.decoded(part, self.system)
        lines = list(read_lines(path)) if self.reuse and path.exists() else []
        given = parse_flags(self.flags).keys() - _MACHINE_FLAGS
        if len(lines) < len(sources):
            logger.info(f"decoding with {self.system}, into {path}")
            lines = self._decode(sources)
            write_lines(path, lines)
        elif sources and given:
            idle = flag_name(min(given))
            logger.warning(f"warning: {idle} does not change {path}: leave out --reuse")
        return lines[: len(sources)]

    def _decode(self, sources: Sequence[Sequence[int]]) -> list[str]:
        hub = self.hub
        texts: list[str] = []
        with progress(None, "decoding", "lines", len(sources)) as bar:
            for start in range(0, len(sources), BLOCK_LINES):
                replies = hub.best_tokens(sources[start : start + BLOCK_LINES], start + 1)
                texts += map(hub.vocabulary.text, replies)
                bar.update(len(replies))
        return texts


@dataclass(frozen=True)
class HeldOut:
    settings: ReportSettings
    scoring: ScoringOptions
    sources: list[list[int]]
    contexts: list[str]
    """The sources as text."""
    references: list[str]
    training: list[tuple[list[int], list[int]]]
    """Pairs for the adversarial evaluator, if it is wanted."""

    @classmethod
    def of(cls, run: Run, settings: ReportSettings) -> "HeldOut":
        split, count = settings.split, settings.lines
        scoring = replace(settings.scoring, tokenize=run.tokenizer(settings.scoring.tokenize))
        sources = run.sources(split)[:count]
        contexts, references = (run.lines(split, lang)[:count] for lang in run.langs)
        training = _training_sample(run) if settings.adversarial_contexts else []
        return cls(settings, scoring, sources, contexts, references, training)

    @property
    def judged_sources(self) -> list[list[int]]:
        """The training contexts that each system answers for the adversarial evaluator."""
        return [source for source, _ in self.training[: self.settings.adversarial_contexts]]

    def evaluate(
        self,
        outputs: Mapping[str, Runs],
        training_replies: Mapping[str, Sequence[str]],
        speller: Output,
    ) -> Evaluation:
        """`speller` is any system of this run: it turns the training pairs into text."""
        adversarial = None
        if self.training:
            text = speller.hub.vocabulary.text
            pairs = [(text(source), text(target)) for source, target in self.training]
            asked, answered = zip(*pairs[: self.settings.adversarial_contexts], strict=True)
            adversarial = AdversarialData(asked, answered, training_replies, pairs)
        first = next(iter(outputs)) if len(outputs) > 1 else None
        return evaluate(
            outputs,
            self.references,
            self.contexts,
            baseline=self.settings.baseline or first,
            adversarial=adversarial,
            options=self.scoring,
        )


def _training_sample(run: Run) -> list[tuple[list[int], list[int]]]:
    sources, targets = (run.binarised("train", lang) for lang in run.langs)
    rows = random.Random(1).sample(range(len(sources)), min(len(sources), MAX_EXTRA_PAIRS))
    return [(sources[row][:-1].tolist(), targets[row][:-1].tolist()) for row in rows]
