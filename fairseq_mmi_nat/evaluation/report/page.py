"""Fill the report's template."""

from collections.abc import Sequence
from pathlib import Path

from fairseq_mmi_nat.common.files import write_text
from fairseq_mmi_nat.evaluation import results
from fairseq_mmi_nat.evaluation.bootstrap import CONFIDENCE
from fairseq_mmi_nat.evaluation.material import Explanation, SweepPoint
from fairseq_mmi_nat.evaluation.report import plot
from fairseq_mmi_nat.evaluation.results import Evaluation

DEFAULT_TITLE = "Evaluation report"

_COLOURS = 10
_DARKEST_COST = 8.0
"""Nats at which a log-probability gets the full shade."""


def write_report(
    path: Path,
    evaluation: Evaluation,
    sweep: Sequence[SweepPoint] = (),
    explanations: Sequence[Explanation] = (),
    *,
    title: str = DEFAULT_TITLE,
) -> None:
    """Write the page, which loads nothing from anywhere. It replaces a file of that name."""
    import jinja2  # only here, so that a run without a report does not wait for it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    # Colours run out, and curves need their own most.
    names = dict.fromkeys(
        [*(p.system for p in sweep), *evaluation.systems, *(e.system for e in explanations)]
    )
    names.pop(results.HUMAN)
    colours = {name: f"c{i % _COLOURS}" for i, name in enumerate(names)} | {results.HUMAN: "human"}
    by_source: dict[str, list[Explanation]] = {}
    for explanation in explanations:
        by_source.setdefault(explanation.source, []).append(explanation)
    gains = [abs(gain) for e in explanations if e.backward is not None for gain in e.backward]
    texts = [(name, colours[name], system.runs[0]) for name, system in evaluation.systems.items()]
    for number, lines in enumerate(evaluation.other_references, 2):
        texts.append((f"{results.HUMAN} {number}", colours[results.HUMAN], lines))
    page = environment.get_template("report.html").render(
        title=title,
        evaluation=evaluation,
        results=results,
        confidence=CONFIDENCE,
        colours=colours,
        longest_bars={
            m.key: max(
                (e.high for n in evaluation.systems if (e := evaluation.shown(n, m))), default=0
            )
            for m in evaluation.measures
        },
        frame=plot,
        plots=[
            plot.quality_plot(evaluation, sweep, key, name)
            for key, name in (("bleu", "BLEU"), ("chrf", "chrF"))
        ],
        has_sweep=bool(sweep),
        has_tuned=any(point.tuned for point in sweep),
        explanations=by_source,
        darkest_cost=_DARKEST_COST,
        darkest_gain=min(max(gains, default=0.0), _DARKEST_COST) or 1.0,
        replies={
            "sources": None if evaluation.sources is None else list(evaluation.sources),
            "systems": [
                {"name": name, "colour": colour, "lines": list(lines)}
                for name, colour, lines in texts
            ],
        },
    )
    with write_text(path) as stream:
        stream.write(page)
