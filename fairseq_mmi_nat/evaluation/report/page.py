"""Fill the report's template."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.evaluation import bootstrap, results
from fairseq_mmi_nat.evaluation.report import plot
from fairseq_mmi_nat.evaluation.results import HUMAN, Evaluation

_COLOURS = 10
_DARKEST_COST = 8.0
"""Nats at which a log-probability gets the full shade."""


@dataclass(frozen=True)
class Explanation:
    """What each model gave to each token of one reply, in nats, for the report to shade.

    Args:
        system: The name of the system that replied.
        source: The text that it replied to.
        tokens: The reply's tokens.
        forward: The forward model's log-probability of each token.
        backward: Each token's PMI with the source. Above 0, it makes the source more likely.
        lm: The language model's log-probability of each token.
    """

    system: str
    source: str
    tokens: Sequence[str]
    forward: Sequence[float]
    backward: Sequence[float] | None = None
    lm: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for values in (self.forward, self.backward, self.lm):
            if values is not None and len(values) != len(self.tokens):
                raise ValueError(f"{len(values)} values for {len(self.tokens)} tokens")


def write_report(
    path: Path,
    evaluation: Evaluation,
    sweep: Sequence[plot.SweepPoint] = (),
    explanations: Sequence[Explanation] = (),
    *,
    title: str | None = None,
) -> None:
    """Write an evaluation as one HTML page, which loads nothing from elsewhere.

    Args:
        path: The file to write. An existing one is replaced.
        evaluation: What `evaluate` returned.
        sweep: Points to plot as a curve over λ for each system. Without any, a system is a point.
        explanations: Replies to show token by token, with what each model gave them.
        title: The page's heading, by default "Evaluation report".
    """
    import jinja2  # only here, so that a run without a report does not wait for it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    # Colours repeat after ten, so the systems with curves take theirs first.
    names = [*(p.system for p in sweep), *evaluation.systems, *(e.system for e in explanations)]
    machines = dict.fromkeys(name for name in names if name != HUMAN)
    colours = {name: f"c{i % _COLOURS}" for i, name in enumerate(machines)} | {HUMAN: "human"}
    by_source: dict[str, list[Explanation]] = {}
    for explanation in explanations:
        by_source.setdefault(explanation.source, []).append(explanation)
    gains = [abs(gain) for e in explanations if e.backward is not None for gain in e.backward]
    texts = [(name, colours[name], system.runs[0]) for name, system in evaluation.systems.items()]
    for number, lines in enumerate(evaluation.other_references, 2):
        texts.append((f"{HUMAN} {number}", colours[HUMAN], lines))
    page = environment.get_template("report.html").render(
        title=title or "Evaluation report",
        evaluation=evaluation,
        results=results,
        bootstrap=bootstrap,
        colours=colours,
        longest_bars={m.key: _longest_bar(evaluation, m) for m in evaluation.measures},
        frame=plot,
        plots=[plot.quality_plot(evaluation, sweep, name) for name in ("BLEU", "chrF")],
        sweep=sweep,
        explanations=by_source,
        darkest_cost=_DARKEST_COST,
        darkest_gain=min(max(gains, default=0.0), _DARKEST_COST) or 1.0,
        sources=None if evaluation.sources is None else list(evaluation.sources),
        replies=[{"name": name, "colour": c, "lines": list(lines)} for name, c, lines in texts],
    )
    with write_text(path) as stream:
        stream.write(page)


def _longest_bar(evaluation: Evaluation, measure: results.Measure) -> float:
    shown = (evaluation.shown(name, measure) for name in evaluation.systems)
    return max((estimate.high for estimate in shown if estimate), default=0)
