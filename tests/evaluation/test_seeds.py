"""The test that counts the seeds' variance beside that of the test lines."""

import numpy as np
import pytest
from scipy import stats

from fairseq_mmi_nat.evaluation import evaluate
from fairseq_mmi_nat.evaluation.bootstrap import Resampled, mean_of_runs, p_value_of_runs

LINES, TRIALS = 100, 2000


def rejections(runs, rivals, seed_noise, gain=0.0):
    """How often p < 0.05: counting the seeds, by the lines of their mean, and by one run's lines.

    A line scores its system's knack for it, its seed's luck, and noise. `seed_noise` and `gain`
    are in standard errors of one run's mean over lines.
    """
    random = np.random.default_rng(0)
    draws = random.multinomial(LINES, np.full(LINES, 1 / LINES), 399) / LINES

    def system(count, level):
        lines = (random.normal(size=LINES) + random.normal(size=(count, LINES))) / 2**0.5
        lines += (level + seed_noise * random.normal(size=(count, 1))) / LINES**0.5
        return [Resampled(run.mean(), draws @ run) for run in lines]

    found = []
    for _ in range(TRIALS):
        ours, theirs = system(runs, gain), system(rivals, 0)
        by_lines = mean_of_runs(ours).p_value(mean_of_runs(theirs))
        found.append([p_value_of_runs(ours, theirs), by_lines, ours[0].p_value(theirs[0])])
    return (np.array(found) < 0.05).mean(0)


@pytest.mark.parametrize(
    ("runs", "rivals", "seed_noise"), [(3, 3, 1), (3, 3, 4), (2, 2, 4), (5, 3, 4)]
)
def test_it_holds_its_level_where_a_bootstrap_of_lines_does_not(runs, rivals, seed_noise):
    counting_seeds, by_lines, one_run = rejections(runs, rivals, seed_noise)
    assert counting_seeds < 0.06
    assert by_lines > 0.08 and one_run > 0.12


def test_it_finds_a_real_gain_with_three_seeds():
    assert rejections(3, 3, seed_noise=1, gain=6)[0] > 0.7


def steady(values):
    return [Resampled(value, np.full(9999, value)) for value in values]


def test_without_noise_of_lines_it_is_the_paired_t_test():
    ours, theirs = [31.0, 35.2, 28.9], [30.6, 34.5, 28.6]
    expected = stats.ttest_rel(ours, theirs).pvalue
    assert p_value_of_runs(steady(ours), steady(theirs)) == pytest.approx(expected, abs=2e-4)
    expected = stats.ttest_1samp(ours, 25).pvalue
    assert p_value_of_runs(steady([25.0]), steady(ours)) == pytest.approx(expected, abs=2e-4)


def test_where_seeds_nearly_agree_it_is_the_bootstrap():
    noise = np.random.default_rng(0).normal(size=9999)
    ours = [Resampled(value, value + noise) for value in (2, 2.0001, 2)]
    assert p_value_of_runs(ours, steady([0.0] * 3)) == pytest.approx(
        2 * stats.norm.sf(2), abs=0.005
    )


def test_one_lucky_seed_is_no_finding():
    def runs(*lengths):
        return [[" ".join("a" * length)] * 30 for length in lengths]

    systems = {"base": runs(3, 5, 7), "lucky": runs(4, 4, 16), "once": runs(6)}
    evaluation = evaluate(systems, ["a"] * 30, baseline="base")
    lucky = evaluation.to_dict()["lucky"]
    assert lucky["run_values"]["avg_length"] == [4, 4, 16]
    expected = stats.ttest_rel([4, 4, 16], [3, 5, 7]).pvalue
    assert lucky["p_values"]["avg_length"] == pytest.approx(expected, abs=0.001)
    assert "and the seeds (one run cannot show the variance of once)" in evaluation.table()
    assert [warning.split(":")[0] for warning in evaluation.warnings] == [
        "runs 1 and 2 of lucky have the same text"
    ]
