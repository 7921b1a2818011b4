"""An evaluation as a table to publish: Markdown, LaTeX or CSV, each with its signatures."""

import csv
import io
import re

from tabulate import tabulate

from fairseq_mmi_nat.evaluation.bootstrap import SIGNIFICANCE
from fairseq_mmi_nat.evaluation.results import UNRELIABLE, Evaluation, Measure, format_p_value

CSV_ENCODING = "utf-8-sig"
"""Excel takes a file for UTF-8 only if it starts with a BOM."""

_CSV_DETAILS = {"sd": "deviation", "low": "low", "high": "high", "p": "p_value"}
_LATEX_TABLE = r"""% Needs \usepackage{{booktabs}}.
\begin{{table}}
\centering\small
{caption}\begin{{tabular}}{{l{columns}}}
\toprule
{body}
\bottomrule
\end{{tabular}}
\par\smallskip\scriptsize\raggedright
{notes}\end{{table}}
"""

_MARKDOWN_SIGN = re.compile(r"[\\`*_\[\]|]")
# Not every dialect lets a backslash escape these.
_MARKDOWN_ENTITIES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", "~": "&#126;", "$": "&#36;"}
)
_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    # After the \\ that ends a row, these would be its arguments.
    | {sign: f"{{{sign}}}" for sign in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",  # the default text font has no straight one
        "±": r"$\pm$",
        "λ": r"$\lambda$",
    }
)
_LATEX_LIGATURE = re.compile(r"([-',])(?=\1)")
_FORMULA_AFTER_SEPARATOR = re.compile(r'([,;|]"*)(?=[=+\-@])')
_VALUE_IN_WORDS = re.compile(
    r"true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d", re.IGNORECASE
)


def to_markdown(evaluation: Evaluation, title: str | None = None) -> str:
    """Return a pipe table with its notes and signatures.

    Args:
        evaluation: What `evaluate` returned. Its `only` narrows the table to some measures.
        title: A line in bold above the table.
    """
    header, *rows = (list(map(for_markdown, row)) for part in _parts(evaluation) for row in part)
    sides = ["left", *["right"] * (len(header) - 1)]
    table = tabulate(rows, header, "pipe", disable_numparse=True, colalign=sides if rows else None)
    notes = [f"- {for_markdown(note)}" for note in _notes(evaluation)]
    notes += [f"- {name}: `{text}`" for name, text in evaluation.signatures.items()]
    heading = [f"**{for_markdown(title)}**", ""] if title else []
    return "\n".join([*heading, table, "", *notes, ""])


def to_latex(evaluation: Evaluation, title: str | None = None) -> str:
    """Return a `table` float to \\input, which needs only the booktabs package.

    Args:
        evaluation: What `evaluate` returned. Its `only` narrows the table to some measures.
        title: The caption.
    """
    body = "\n\\midrule\n".join(
        "\n".join(" & ".join(map(_latex_cell, row)) + r" \\" for row in part)
        for part in _parts(evaluation)
    )
    signatures = [f"{name}: {text}" for name, text in evaluation.signatures.items()]
    notes = "".join(f"{for_latex(note)}\\par\n" for note in _notes(evaluation) + signatures)
    return _LATEX_TABLE.format(
        caption=f"\\caption{{{for_latex(title)}}}\n" if title else "",
        columns="r" * len(evaluation.measures),
        body=body,
        notes=notes.replace(r"\textbar{}", r"\textbar\allowbreak{}"),
    )


def to_csv(evaluation: Evaluation) -> str:
    """Return one row for each system, with the keys and the unrounded figures of the JSON.

    Args:
        evaluation: What `evaluate` returned.
    """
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
        row |= {f"{key}_{end}": getattr(estimate, attr, None) for end, attr in _CSV_DETAILS.items()}
    row["adversarial_reliable"] = system.reliability and system.reliability.reliable
    row["baseline"] = baseline and for_sheet(baseline)
    return row | {f"{key}_signature": for_sheet(s) for key, s in evaluation.signatures.items()}


def _parts(evaluation: Evaluation) -> list[list[list[str]]]:
    """Return three groups of rows: the header, the systems' figures and their p-values."""
    measures = evaluation.measures
    figures, p_values = [], []
    for name in evaluation.systems:
        shown = [evaluation.shown(name, measure) for measure in measures]
        if any(shown):
            figures.append([name, *(_figure(evaluation, name, measure) for measure in measures)])
        if any(cells := [format_p_value(e.p_value) if e else "" for e in shown]):
            p_values.append([f"p: {name}", *cells])
    header = [["System", *(measure.title for measure in measures)]]
    return [part for part in (header, figures, p_values) if part]


def _figure(evaluation: Evaluation, name: str, measure: Measure) -> str:
    if (estimate := evaluation.shown(name, measure)) is None:
        return "-"
    text = measure.format(estimate.value)
    if estimate.deviation is not None:
        text += f" ± {measure.format(estimate.deviation)}"
    if evaluation.systems[name].unreliable and measure.adversarial:
        text += "?"
    return f"{text}*" if estimate.significant else text


def _latex_cell(text: str) -> str:
    """Escape a cell. A star hangs in the margin, so that the digits of a column stay in line."""
    is_starred = text.endswith("*") and text[:1].isdigit()
    return for_latex(text[:-1]) + r"\rlap{*}" if is_starred else for_latex(text)


def _notes(evaluation: Evaluation) -> list[str]:
    runs = evaluation.run_counts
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


def _one_line(text: str) -> str:
    return " ".join(text.split())


def for_markdown(text: str) -> str:
    return _MARKDOWN_SIGN.sub(r"\\\g<0>", _one_line(text)).translate(_MARKDOWN_ENTITIES)


def for_latex(text: str) -> str:
    """Escape the signs. A script other than Latin is kept, and needs an engine and font for it."""
    return _LATEX_LIGATURE.sub(r"\1{}", _one_line(text).translate(_LATEX))


def without_formulas(text: str) -> str:
    """Put a space between any separator and a sign that opens a formula.

    A spreadsheet that expects another separator would otherwise start a cell there, and run it.
    """
    return _FORMULA_AFTER_SEPARATOR.sub(r"\1 ", _one_line(text))


def for_sheet(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula or a value."""
    text = without_formulas(text)
    is_plain = not text or (text[0].isalpha() and not _VALUE_IN_WORDS.fullmatch(text))
    return text if is_plain else f"'{text}"
