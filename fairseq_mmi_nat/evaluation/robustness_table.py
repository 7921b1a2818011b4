"""The figures of `measure_robustness` for several systems and seeds, as a table and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from fairseq_mmi_nat.common.tables import align
from fairseq_mmi_nat.evaluation.insertions import KINDS
from fairseq_mmi_nat.evaluation.robustness import inserted_lines


@dataclass(frozen=True)
class Robustness:
    systems: Mapping[str, Sequence[Mapping[str, float]]]
    """The figures of each run of each system."""
    lines: int
    verbatim: bool = False

    @property
    def title(self) -> str:
        return "Robustness with --verbatim" if self.verbatim else "Robustness"

    @property
    def notes(self) -> list[str]:
        runs = max(map(len, self.systems.values()))
        return [
            f"BLEU: uncased, on the first {self.lines:,} lines; every row is scored in the "
            "paragraphs of joined, so compare it only with clean",
            f"Kept: inserted things that come out once and unchanged, "
            f"in {inserted_lines(self.lines):,} lines for each kind",
            *([f"Each figure is the mean of {runs} runs"] if runs > 1 else []),
        ]

    def means(self, name: str) -> dict[str, float]:
        runs = self.systems[name]
        return {key: fmean(run[key] for run in runs) for key in runs[0]}

    def rows(self) -> list[list[str]]:
        """A title and each system's figure, for each condition."""
        means = list(map(self.means, self.systems))
        return [
            [f"Kept %, {key}", *(f"{100 * figures[key]:.0f}" for figures in means)]
            if key in KINDS
            else [f"BLEU, {key.replace('_', ' ')}", *(f"{figures[key]:.2f}" for figures in means)]
            for key in means[0]
        ]

    def table(self) -> str:
        return "\n".join([align([[self.title, *self.systems], *self.rows()]), "", *self.notes])

    def entry(self, name: str) -> dict[str, Any]:
        """A system's part of the JSON."""
        means, runs = self.means(name), self.systems[name]
        entry: dict[str, Any] = {"lines": self.lines, "verbatim": self.verbatim, **means}
        if len(runs) > 1:
            entry["run_values"] = {key: [run[key] for run in runs] for key in means}
        return entry
