"""An evaluation as a table to publish: Markdown, LaTeX or CSV, each with its signatures."""

import csv
import io

from fairseq_mmi_nat.evaluation.escaping import for_latex, for_markdown, for_sheet
from fairseq_mmi_nat.evaluation.results import (
    HUMAN,
    SIGNIFICANCE,
    UNRELIABLE,
    Evaluation,
    Measure,
    format_p_value,
)

Rows = list[list[str]]

_CSV_DETAILS = {"sd": "deviation", "low": "low", "high": "high", "p": "p_value"}


def to_markdown(evaluation: Evaluation, title: str | None = None) -> str:
    from tabulate import tabulate

    header, *rows = (list(map(for_markdown, row)) for part in _parts(evaluation) for row in part)
    sides = ["left", *["right"] * (len(header) - 1)]
    table = tabulate(rows, header, "pipe", disable_numparse=True, colalign=sides if rows else None)
    notes = [f"- {for_markdown(note)}" for note in _notes(evaluation)]
    notes += [f"- {name}: `{text}`" for name, text in evaluation.signatures.items()]
    heading = [f"**{for_markdown(title)}**", ""] if title else []
    return "\n".join([*heading, table, "", *notes, ""])


def to_latex(evaluation: Evaluation, title: str | None = None) -> str:
    """A float to \\input, which needs only booktabs."""
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(map(_latex_cell, row)) + r" \\" for row in part)
        for part in _parts(evaluation)
    )
    signatures = [f"{name}: {text}" for name, text in evaluation.signatures.items()]
    notes = [
        for_latex(note).replace(r"\textbar{}", r"\textbar\allowbreak{}") + r"\par"
        for note in _notes(evaluation) + signatures
    ]
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\small",
            *([rf"\caption{{{for_latex(title)}}}"] if title else []),
            rf"\begin{{tabular}}{{l{'r' * len(evaluation.measures)}}}",
            r"\toprule",
            body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\scriptsize\raggedright",
            *notes,
            r"\end{table}",
            "",
        ]
    )


def to_csv(evaluation: Evaluation) -> str:
    """One row for each system, with the keys and the unrounded figures of the JSON."""
    rows = [_csv_row(evaluation, name) for name in evaluation.systems]
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    text = io.StringIO()
    writer = csv.DictWriter(text, keys, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _csv_row(evaluation: Evaluation, name: str) -> dict[str, object]:
    system, baseline = evaluation.systems[name], evaluation.baseline
    shown = {measure.key: evaluation.shown(name, measure) for measure in evaluation.measures}
    row: dict[str, object] = {"system": for_sheet(name), "runs": len(system.runs)}
    row |= {key: estimate and estimate.value for key, estimate in shown.items()}
    for key, estimate in shown.items():
        row |= {f"{key}_{end}": getattr(estimate, own, None) for end, own in _CSV_DETAILS.items()}
    row["adversarial_reliable"] = system.reliability and system.reliability.reliable
    row["baseline"] = baseline and for_sheet(baseline)
    return row | {f"{key}_signature": for_sheet(s) for key, s in evaluation.signatures.items()}


def _parts(evaluation: Evaluation) -> list[Rows]:
    """The header, the systems' figures and their p-values, as plain text."""
    measures = evaluation.measures
    figures, p_values = [], []
    for name in evaluation.systems:
        shown = [evaluation.shown(name, measure) for measure in measures]
        if any(shown):
            figures.append([name, *(_figure(evaluation, name, measure) for measure in measures)])
        if any(found := [format_p_value(e.p_value) if e else "" for e in shown]):
            p_values.append([f"p: {name}", *found])
    header = [["System", *(measure.title for measure in measures)]]
    return [part for part in (header, figures, p_values) if part]


def _figure(evaluation: Evaluation, name: str, measure: Measure) -> str:
    if (estimate := evaluation.shown(name, measure)) is None:
        return "-"
    text = measure.format(estimate.value)
    if estimate.deviation is not None:
        text += f" ± {measure.format(estimate.deviation)}"
    doubtful = evaluation.systems[name].unreliable and measure.adversarial
    return text + "?" * doubtful + "*" * estimate.significant


def _latex_cell(text: str) -> str:
    """A star hangs in the margin, so that the digits of a column stay in line."""
    is_starred = text.endswith("*") and text[:1].isdigit()
    return for_latex(text[:-1]) + r"\rlap{*}" if is_starred else for_latex(text)


def _notes(evaluation: Evaluation) -> list[str]:
    runs = {name: len(s.runs) for name, s in evaluation.systems.items() if name != HUMAN}
    notes = []
    if max(runs.values(), default=1) > 1:
        counts = ", ".join(f"{count} of {name}" for name, count in runs.items())
        which = f"{max(runs.values())} runs" if len(set(runs.values())) == 1 else f"runs ({counts})"
        notes.append(f"Mean ± sample standard deviation over {which}")
    if evaluation.baseline is not None:
        notes.append(f"p: {evaluation.test}; * marks p < {SIGNIFICANCE}")
    if any(system.unreliable for system in evaluation.systems.values()):
        notes.append(UNRELIABLE)
    return notes
