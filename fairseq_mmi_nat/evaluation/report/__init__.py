"""One self-contained HTML page: the table, the plot, the replies and the per-token view."""

from fairseq_mmi_nat.evaluation.report.page import write_report

__all__ = ["write_report"]
