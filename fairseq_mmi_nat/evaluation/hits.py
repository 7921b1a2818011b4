"""Hits: how often the true reply is among a system's suggestions."""

from collections.abc import Sequence

from fairseq_mmi_nat.evaluation.bootstrap import Statistic, mean
from fairseq_mmi_nat.evaluation.options import Runs
from fairseq_mmi_nat.placeholders.templates import says

SUGGESTIONS = 3
Suggestions = Sequence[Sequence[str]]
"""One run's suggestions for each test line, best first. They may cover only the first lines."""


def hit_statistics(suggestions: Suggestions, references: Runs) -> dict[str, Statistic]:
    """Any of a line's references counts, in any spelling or as a template, unless blank."""
    first, among = [], []
    for texts, truths in zip(suggestions, zip(*references, strict=True), strict=False):
        hits = [any(says(text, truth) for truth in truths) for text in texts[:SUGGESTIONS]]
        first.append(any(hits[:1]))
        among.append(any(hits))
    return {"hit_at_1": mean(first), "hit_at_3": mean(among)}
