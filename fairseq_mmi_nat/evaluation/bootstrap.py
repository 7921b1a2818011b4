"""Confidence intervals and paired p-values by resampling lines, and p-values over seeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
from numpy.typing import ArrayLike

from fairseq_mmi_nat.errors import UserError

CONFIDENCE = 0.95
SIGNIFICANCE = 0.05
DEFAULT_RESAMPLES = 1000


@dataclass(frozen=True)
class Statistic:
    """A measure as a function of sums over lines, so that a resample costs only a sum."""

    rows: np.ndarray
    """Counts, one row for each line of the corpus."""
    from_totals: Callable[[list[float]], float]
    """The measure, given the sum of any sample of the rows."""

    def value(self) -> float:
        return self.from_totals(self.rows.sum(0).tolist())


def ratio(numerators: ArrayLike, denominators: ArrayLike) -> Statistic:
    """One sum over another, and 0 where there is nothing to count."""
    rows = np.column_stack([numerators, denominators])
    return Statistic(rows, lambda totals: totals[0] / totals[1] if totals[1] else 0.0)


def mean(values: ArrayLike) -> Statistic:
    return ratio(values, np.ones_like(values, float))


@dataclass(frozen=True)
class Resampled:
    """A measure of one run: its value on the test set, and its samples on the resamples."""

    value: float
    samples: np.ndarray

    def interval(self) -> tuple[float, float]:
        """The percentile interval, stretched to the value where a tiny corpus leaves that out."""
        tail = (1 - CONFIDENCE) / 2
        low, high = np.quantile(self.samples, [tail, 1 - tail]).tolist()
        return min(low, self.value), max(high, self.value)

    def p_value(self, baseline: "Resampled") -> float:
        """Two-sided p-value: how often resampling moves the difference by its own size or more."""
        difference = self.value - baseline.value
        noise = self.samples - baseline.samples - difference
        # Rates move in steps, so ties are common, and rounding must not break them.
        as_large = np.abs(noise) >= abs(difference) - 1e-12
        return (int(as_large.sum()) + 1) / (len(noise) + 1)


@dataclass(frozen=True)
class Estimate:
    """A measure of one system: the mean over its runs, with the mean's confidence interval."""

    value: float
    low: float
    high: float
    deviation: float | None
    """The sample standard deviation over runs, where there are several."""
    p_value: float | None
    """The p-value against the baseline, where there is one."""
    run_values: Sequence[float]

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < SIGNIFICANCE


def estimate(runs: Sequence[Resampled], baseline: Sequence[Resampled] | None) -> Estimate:
    pooled = mean_of_runs(runs)
    values = tuple(run.value for run in runs)
    deviation = stdev(values) if len(runs) > 1 else None
    p_value = p_value_of_runs(runs, baseline) if baseline else None
    return Estimate(pooled.value, *pooled.interval(), deviation, p_value, values)


def mean_of_runs(runs: Sequence[Resampled]) -> Resampled:
    return Resampled(fmean(run.value for run in runs), np.mean([run.samples for run in runs], 0))


def p_value_of_runs(runs: Sequence[Resampled], baseline: Sequence[Resampled]) -> float:
    """Two-sided p-value, where chance is both the choice of lines and the choice of seeds.

    This is the Behrens-Fisher test: the bootstrap's noise plus Student's t for the seeds. With
    few seeds, resampling them or pooling the degrees of freedom finds too many differences.
    """
    system, rival = mean_of_runs(runs), mean_of_runs(baseline)
    error, freedom = _seed_error(*(np.array([r.value for r in side]) for side in (runs, baseline)))
    if error < 1e-12:
        return system.p_value(rival)
    from scipy.special import stdtr  # slow to import

    difference = system.value - rival.value
    noise = system.samples - rival.samples - difference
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
    """Bootstrap the measures. Calls with one seed draw the same lines, and so are paired."""
    if resamples < 1 or seed < 0:
        raise UserError("--resamples must be at least 1, and --seed at least 0")
    rows = np.hstack([statistic.rows for statistic in statistics.values()], dtype=float)
    size = len(rows)
    random = np.random.default_rng(seed)
    draws = (random.integers(size, size=size) for _ in range(resamples))
    totals = np.array([np.bincount(lines, minlength=size) @ rows for lines in draws])
    resampled = {}
    for name, statistic in statistics.items():
        columns, totals = np.hsplit(totals, [statistic.rows.shape[1]])
        samples = np.array([statistic.from_totals(row) for row in columns.tolist()])
        resampled[name] = Resampled(statistic.value(), samples)
    return resampled
