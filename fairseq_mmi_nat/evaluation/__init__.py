"""Measures, significance tests, the adversarial evaluator and the report. No model is needed."""

from fairseq_mmi_nat.evaluation.compare import evaluate
from fairseq_mmi_nat.evaluation.metrics import Scorer
from fairseq_mmi_nat.evaluation.options import AdversarialData, ScoringOptions
from fairseq_mmi_nat.evaluation.report.page import Explanation, write_report
from fairseq_mmi_nat.evaluation.report.plot import SweepPoint
from fairseq_mmi_nat.evaluation.tables import to_csv, to_latex, to_markdown

__all__ = [
    "AdversarialData",
    "Explanation",
    "Scorer",
    "ScoringOptions",
    "SweepPoint",
    "evaluate",
    "to_csv",
    "to_latex",
    "to_markdown",
    "write_report",
]
