"""Confidence intervals and paired p-values by resampling lines, and p-values over seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation.metrics import Statistic

CONFIDENCE = 0.95
DEFAULT_RESAMPLES = 1000


@dataclass(frozen=True)
class Resampled:
    value: float
    samples: np.ndarray
    """The measure in each resample."""

    def interval(self) -> tuple[float, float]:
        """The percentile interval, stretched to the value where a tiny corpus leaves that out."""
        tail = (1 - CONFIDENCE) / 2
        low, high = np.quantile(self.samples, [tail, 1 - tail]).tolist()
        return min(low, self.value), max(high, self.value)

    def p_value(self, baseline: "Resampled") -> float:
        """Two-sided: how often chance alone moves the difference by as much as its own size."""
        difference = self.value - baseline.value
        noise = self.samples - baseline.samples - difference
        # Rates move in steps, so ties are common, and rounding must not break them.
        as_large = np.abs(noise) >= abs(difference) - 1e-12
        return (int(as_large.sum()) + 1) / (len(noise) + 1)


def mean_of_runs(runs: Sequence[Resampled]) -> Resampled:
    return Resampled(fmean(run.value for run in runs), np.mean([run.samples for run in runs], 0))


def p_value_of_runs(runs: Sequence[Resampled], baseline: Sequence[Resampled]) -> float:
    """Two-sided, where chance is both the choice of lines and the choice of seeds.

    This is the Behrens-Fisher test: the bootstrap's noise plus Student's t for the seeds. With
    few seeds, resampling them or pooling the degrees of freedom finds too many differences.
    """
    mean, rival = mean_of_runs(runs), mean_of_runs(baseline)
    error, freedom = _seed_error(*(np.array([r.value for r in side]) for side in (runs, baseline)))
    if error < 1e-12:
        return mean.p_value(rival)
    from scipy.special import stdtr  # slow to import

    difference = mean.value - rival.value
    noise = mean.samples - rival.samples - difference
    as_large = sum(stdtr(freedom, (side - abs(difference)) / error) for side in (noise, -noise))
    return min((float(np.sum(as_large)) + 1) / (len(noise) + 1), 1.0)


def _seed_error(values: np.ndarray, baseline: np.ndarray) -> tuple[float, int]:
    """The standard error that seeds give the difference of means, and its degrees of freedom."""
    sides = [values - baseline] if len(values) == len(baseline) else [values, baseline]
    sides = [side for side in sides if len(side) > 1]
    variance = sum(side.var(ddof=1) / len(side) for side in sides)
    return variance**0.5, min(map(len, sides), default=1) - 1


def resample(
    statistics: Mapping[str, Statistic], resamples: int, seed: int
) -> dict[str, Resampled]:
    """Calls with one seed and one number of lines draw the same lines, and so are paired."""
    if resamples < 1 or seed < 0:
        raise UserError("--resamples must be at least 1, and --seed at least 0")
    rows = np.hstack([statistic.rows for statistic in statistics.values()])
    size = len(rows)
    random = np.random.default_rng(seed)
    totals = np.array(
        [
            np.bincount(random.integers(size, size=size), minlength=size) @ rows
            for _ in range(resamples)
        ]
    )
    ends = np.cumsum([statistic.rows.shape[1] for statistic in statistics.values()])
    return {
        name: Resampled(
            statistic.value(), np.array([statistic.from_totals(row) for row in own.tolist()])
        )
        for (name, statistic), own in zip(
            statistics.items(), np.hsplit(totals, ends[:-1]), strict=True
        )
    }
