"""What an evaluation found, as values, as a table for the terminal and as JSON."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.bootstrap import CONFIDENCE, Estimate
from fairseq_mmi_nat.evaluation.left_out import LeftOut
from fairseq_mmi_nat.evaluation.robustness_table import Robustness

HUMAN = "human"
"""The name of the references' row."""
RETRIEVAL = "retrieval"
"""The name of the baseline that a verdict is against."""

RELIABLE_ACCURACY = 0.65
UNRELIABLE = f"?: unreliable, since human/random is under {RELIABLE_ACCURACY}"


@dataclass(frozen=True)
class Measure:
    """A column of the tables. Its values are multiplied by `scale` for display."""

    key: str
    title: str
    meaning: str
    scale: int = 100
    digits: int = 1
    against_references: bool = False
    """Such a measure is 100 for the references themselves, which tables do not show."""

    @property
    def adversarial(self) -> bool:
        return self.key.startswith("adversarial")

    def format(self, value: float) -> str:
        return f"{value * self.scale:.{self.digits}f}"


MEASURES = (
    Measure("hit_at_1", "Hit@1 %", "lines whose reference is the first suggestion"),
    Measure("hit_at_3", "Hit@3 %", "lines whose reference is one of three suggestions"),
    Measure("bleu", "BLEU", "word overlap with the references", 1, 2, True),
    Measure("tokenized_bleu", "Tok. BLEU", "BLEU on tokenised text, unsmoothed", 1, 2, True),
    Measure("chrf", "chrF", "character overlap with the references", 1, 2, True),
    Measure("distinct1", "Dist-1 %", "different tokens among all tokens"),
    Measure("distinct2", "Dist-2 %", "different bigrams among all bigrams"),
    Measure("avg_length", "Length", "tokens in a reply", 1),
    Measure("stopword_rate", "Stop %", "tokens that are stop words"),
    Measure("repeat_rate", "Repeat %", "adjacent tokens that are equal"),
    Measure("echo_rate", "Echo %", "content words that stand in the source"),
    Measure("commonest_rate", "Commonest %", "replies equal to the commonest one"),
    Measure("adversarial_success", "Adv. success %", "machine replies taken for human"),
    Measure("adversarial_error", "Adv. error %", "1 - the evaluator's accuracy"),
)


@dataclass(frozen=True)
class Reliability:
    """The adversarial evaluator's accuracy on three tasks whose right outcome is known."""

    human_vs_human: float
    machine_vs_machine: float
    human_vs_random: float

    @property
    def reliable(self) -> bool:
        return self.human_vs_random >= RELIABLE_ACCURACY


@dataclass(frozen=True)
class SystemResult:
    runs: Sequence[Sequence[str]]
    estimates: Mapping[str, Estimate]
    reliability: Reliability | None = None

    @property
    def unreliable(self) -> bool:
        return self.reliability is not None and not self.reliability.reliable


@dataclass(frozen=True)
class Verdict:
    """The best model against retrieval."""

    measure: str
    model: str
    p_value: float
    beats_retrieval: bool
    """Whether the model is ahead beyond chance."""
    sentence: str


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. `table`, `to_dict` and `to_json` give its figures."""

    systems: Mapping[str, SystemResult]
    """In the order given, with the references last, under HUMAN."""
    sources: Sequence[str] | None
    baseline: str | None
    signatures: Mapping[str, str]
    warnings: Sequence[str]
    other_references: Sequence[Sequence[str]] = ()
    """The references after the first. The first is the one run of HUMAN."""
    verdict: Verdict | None = None
    robustness: Robustness | None = None
    left_out: Mapping[str, Sequence[LeftOut]] = field(default_factory=dict)
    """By system: the training pairs that were too long for each of its models."""

    @property
    def left_out_by_model(self) -> list[LeftOut]:
        """Each model's counts once, though systems share models."""
        return list(dict.fromkeys(model for models in self.left_out.values() for model in models))

    @property
    def measures(self) -> list[Measure]:
        """The columns to show: every measure that at least one system has."""
        keys = {key for system in self.systems.values() for key in system.estimates}
        return [measure for measure in MEASURES if measure.key in keys]

    @property
    def run_counts(self) -> dict[str, int]:
        return {name: len(system.runs) for name, system in self.systems.items() if name != HUMAN}

    @property
    def test(self) -> str:
        """The significance test behind the p-values, in words."""
        if max(self.run_counts.values(), default=1) == 1:
            return f"paired bootstrap against {self.baseline}, two-sided"
        text = f"two-sided test against {self.baseline}, over both the test lines and the seeds"
        if single := [x for x, count in self.run_counts.items() if count == 1 and x != RETRIEVAL]:
            text += f" (one run cannot show the variance of {', '.join(single)})"
        return text

    def only(self, keys: Collection[str]) -> "Evaluation":
        """Return a copy with only the measures of these JSON keys, for a narrower table."""
        measured = [measure.key for measure in self.measures]
        if unknown := [key for key in keys if key not in measured]:
            raise UserError(f"{unknown[0]} was not measured: choose from {', '.join(measured)}")
        judged = any(measure.adversarial for measure in self.measures if measure.key in keys)
        systems = {}
        for name, system in self.systems.items():
            kept = {key: estimate for key, estimate in system.estimates.items() if key in keys}
            systems[name] = SystemResult(system.runs, kept, system.reliability if judged else None)
        return replace(self, systems=systems)

    def shown(self, name: str, measure: Measure) -> Estimate | None:
        """The estimate that a table shows in this cell, if any."""
        if name == HUMAN and measure.against_references:
            return None
        return self.systems[name].estimates.get(measure.key)

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """Return each system's entry of the JSON: its measures, intervals and p-values."""
        entries = {name: self._entry(system) for name, system in self.systems.items()}
        if self.verdict:  # not at the top, where every key is a system
            entries[RETRIEVAL]["verdict"] = asdict(self.verdict)
        if self.robustness:
            for name in self.robustness.systems:
                entries[name]["robustness"] = self.robustness.entry(name)
        for name, models in self.left_out.items():
            entries[name]["left_out"] = list(map(asdict, models))
        return entries

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def table(self) -> str:
        """Lay the figures out for a terminal."""
        rows = [["System", *(measure.title for measure in self.measures)]]
        for name in self.systems:
            rows += self._rows(name)
        parts = [align(rows), "", *self._legend()]
        parts += [f"{name}: {text}" for name, text in self.signatures.items()]
        parts += ["", self.robustness.table()] if self.robustness else []
        parts += ["", *(x.sentence for x in self.left_out_by_model)] if self.left_out else []
        return "\n".join(parts + (["", self.verdict.sentence] if self.verdict else []))

    def _entry(self, system: SystemResult) -> dict[str, Any]:
        estimates = system.estimates.items()
        entry: dict[str, Any] = {key: estimate.value for key, estimate in estimates}
        entry.setdefault("stopword_rate", None)  # without a list for the language
        entry["runs"] = len(system.runs)
        entry["intervals"] = {key: [e.low, e.high] for key, e in estimates}
        if len(system.runs) > 1:
            entry["deviations"] = {key: e.deviation for key, e in estimates}
            entry["run_values"] = {key: list(e.run_values) for key, e in estimates}
        if p_values := {key: e.p_value for key, e in estimates if e.p_value is not None}:
            entry |= {"baseline": self.baseline, "p_values": p_values}
        if system.reliability is not None:
            entry["adversarial_reliable"] = system.reliability.reliable
            entry["adversarial_reliability"] = asdict(system.reliability)
        return entry | {"signatures": dict(self.signatures)}

    def _rows(self, name: str) -> list[list[str]]:
        system = self.systems[name]
        titles = name, f"  {CONFIDENCE:.0%} interval", f"  sd of {len(system.runs)} runs", "  p"
        values, intervals, deviations, p_values = ([title] for title in titles)
        for measure in self.measures:
            e = self.shown(name, measure)
            doubt = "?" if system.unreliable and measure.adversarial else ""
            values.append(measure.format(e.value) + doubt if e else "-")
            intervals.append(f"{measure.format(e.low)}-{measure.format(e.high)}" if e else "")
            deviations.append(measure.format(e.deviation) if e and e.deviation is not None else "")
            p_values.append(format_p_value(e.p_value) if e else "")
        return [row for row in (values, intervals, deviations, p_values) if any(row[1:])]

    def _legend(self) -> list[str]:
        lines = []
        checks = [
            [name, *(f"{accuracy:.3f}" for accuracy in asdict(system.reliability).values())]
            for name, system in self.systems.items()
            if system.reliability is not None
        ]
        if checks:
            header = ["Evaluator's accuracy", "human/human", "machine/machine", "human/random"]
            lines += [align([header, *checks, ["should be", "near 0.5", "near 0.5", "high"]]), ""]
        if any(system.unreliable for system in self.systems.values()):
            lines.append(UNRELIABLE)
        if self.baseline is not None:
            lines.append(f"p: {self.test}")
        return lines


def format_p_value(p_value: float | None) -> str:
    return "" if p_value is None else f"{max(p_value, 0.001):.3f}"
