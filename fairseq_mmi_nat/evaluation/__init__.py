"""Measures, significance, the adversarial evaluator and the report. Nothing here needs a model."""

from fairseq_mmi_nat.evaluation.compare import evaluate
from fairseq_mmi_nat.evaluation.material import AdversarialData, Explanation, SweepPoint
from fairseq_mmi_nat.evaluation.metrics import Scorer
from fairseq_mmi_nat.evaluation.publishing import to_csv, to_latex, to_markdown
from fairseq_mmi_nat.evaluation.report import write_report
from fairseq_mmi_nat.evaluation.results import (
    HUMAN,
    Estimate,
    Evaluation,
    Reliability,
    SystemResult,
)
from fairseq_mmi_nat.evaluation.text import ScoringOptions

__all__ = [
    "HUMAN",
    "AdversarialData",
    "Estimate",
    "Evaluation",
    "Explanation",
    "Reliability",
    "Scorer",
    "ScoringOptions",
    "SweepPoint",
    "SystemResult",
    "evaluate",
    "to_csv",
    "to_latex",
    "to_markdown",
    "write_report",
]
