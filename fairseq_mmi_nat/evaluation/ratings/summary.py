"""From ratings to the paper's Table 3."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

import numpy as np

from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.bootstrap import CONFIDENCE, mean, resample
from fairseq_mmi_nat.evaluation.compare import check_baseline
from fairseq_mmi_nat.evaluation.ratings.sheets import QUESTIONS, Answers, Key
from fairseq_mmi_nat.evaluation.results import format_p_value

DISAGREE, UNSURE, AGREE = range(3)
_COLLAPSED = {1: DISAGREE, 2: DISAGREE, 3: UNSURE, 4: AGREE, 5: AGREE}
_HEADER = ("Disagree %", "Unsure %", "Agree %", f"{CONFIDENCE:.0%} interval", "p", "Contexts")


@dataclass(frozen=True)
class Shares:
    """How one system was rated on one question. The interval and p-value are those of `agree`."""

    disagree: float
    unsure: float
    agree: float
    interval: tuple[float, float]
    p_value: float | None
    contexts: int


@dataclass(frozen=True)
class Summary:
    questions: Mapping[str, Mapping[str, Shares]]
    baseline: str

    def to_json(self) -> str:
        systems: dict[str, dict[str, object]] = {}
        for question, rated in self.questions.items():
            for name, shares in rated.items():
                entry = systems.setdefault(name, {"baseline": self.baseline})
                entry[question.replace(" ", "_")] = asdict(shares)
        return json.dumps(systems, indent=2, allow_nan=False)

    def table(self) -> str:
        rows = []
        for question, rated in self.questions.items():
            rows.append([question.capitalize(), *_HEADER])
            for name, s in rated.items():
                shares = [f"{100 * share:.1f}" for share in (s.disagree, s.unsure, s.agree)]
                interval = "-".join(f"{100 * end:.1f}" for end in s.interval)
                rows.append([name, *shares, interval, format_p_value(s.p_value), str(s.contexts)])
            rows.append([""] * len(rows[0]))
        note = f"p: paired bootstrap of the share that agree, against {self.baseline}"
        return f"{align(rows)}\n{note}"


def summarise(
    judges: Iterable[Answers], key: Key, baseline: str, resamples: int, seed: int
) -> Summary:
    """Compare the systems on each question, over the contexts whose replies are all rated."""
    check_baseline(baseline, key.systems)
    lines = sorted({origin.line for origin in key.rows.values()})
    position = {line: index for index, line in enumerate(lines)}
    votes = {q: {name: np.zeros((len(lines), 3)) for name in key.systems} for q in QUESTIONS}
    for answers in judges:
        for (row_id, question), points in answers.items():
            origin = key.rows[row_id]
            for name in origin.systems:
                votes[question][name][position[origin.line], _COLLAPSED[points]] += 1
    questions = {}
    for question, by_system in votes.items():
        complete = np.all([counts.any(1) for counts in by_system.values()], 0)
        if complete.any():
            paired = {name: counts[complete] for name, counts in by_system.items()}
            questions[question] = _compare(paired, baseline, resamples, seed)
    if not questions:
        raise UserError("no context has all its replies rated yet: fill in the sheets first")
    return Summary(questions, baseline)


def _compare(
    votes: Mapping[str, np.ndarray], baseline: str, resamples: int, seed: int
) -> dict[str, Shares]:
    """Bootstrap votes of shape contexts × verdicts. Each context counts once, whoever saw it."""
    shares = {name: counts / counts.sum(1, keepdims=True) for name, counts in votes.items()}
    agree = resample({name: mean(rows[:, AGREE]) for name, rows in shares.items()}, resamples, seed)
    return {
        name: Shares(
            disagree=float(rows[:, DISAGREE].mean()),
            unsure=float(rows[:, UNSURE].mean()),
            agree=agree[name].value,
            interval=agree[name].interval(),
            p_value=None if name == baseline else agree[name].p_value(agree[baseline]),
            contexts=len(rows),
        )
        for name, rows in shares.items()
    }
