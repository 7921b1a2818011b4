import math

import numpy as np
import pytest

from fairseq_mmi_nat.evaluation import evaluate
from fairseq_mmi_nat.evaluation.bootstrap import ratio, resample
from fairseq_mmi_nat.evaluation.metrics import Scorer, distinct


def mean_of(values):
    return resample({"mean": ratio(values, np.ones(len(values)))}, 2000, seed=0)["mean"]


def test_interval_and_p_value_of_a_mean_agree_with_normal_theory():
    random = np.random.default_rng(0)
    base, noise = 10 * random.normal(size=400), random.normal(size=400)
    low, high = mean_of(base).interval()
    assert high - low == pytest.approx(2 * 1.96 * base.std() / 20, rel=0.1)
    # Two standard errors of the paired difference, and a tenth of that without pairing.
    better = base + (noise - noise.mean()) / noise.std() + 2 / 20
    p_value = mean_of(better).p_value(mean_of(base))
    assert p_value == pytest.approx(math.erfc(2 / math.sqrt(2)), abs=0.015)
    assert mean_of(base).p_value(mean_of(better)) == p_value
    assert mean_of(base).p_value(mean_of(base)) == 1


def test_a_resample_equals_scoring_the_drawn_lines():
    references = ["a b c d e", "b c d e f g", "x y z", "a a b b c"]
    hypotheses = ["a b c d", "b c d e f f", "x z", "a b b c"]
    samples = resample(next(Scorer(references).statistics([hypotheses])), 5, seed=3)
    random = np.random.default_rng(3)
    for index in range(5):
        lines = random.integers(4, size=4)
        drawn = Scorer([references[i] for i in lines]).score([hypotheses[i] for i in lines])
        for key in ("bleu", "chrf", "avg_length", "repeat_rate"):
            assert samples[key].samples[index] == pytest.approx(drawn[key])


def test_distinct_intervals_are_centred_and_as_wide_as_the_true_spread():
    random = np.random.default_rng(0)
    corpora = [[random.zipf(1.3, random.integers(3, 12)) for _ in range(150)] for _ in range(80)]
    results = [resample({"d": distinct(corpus)}, 100, seed=0)["d"] for corpus in corpora]
    spread = np.std([result.value for result in results])
    assert np.mean([r.samples.std() for r in results]) == pytest.approx(spread, rel=0.25)
    assert all(abs(r.samples.mean() - r.value) < spread / 2 for r in results)


def test_seeds_give_a_mean_and_a_deviation():
    systems = {
        "seeds": [["a"] * 3, ["a b c"] * 3],
        "same": [["a b"] * 3],
        "long": [["a b c d"] * 3],
    }
    result = evaluate(systems, ["a b"] * 3, baseline="same", resamples=99).to_dict()
    assert result["seeds"]["avg_length"] == 2
    assert result["seeds"]["deviations"]["avg_length"] == pytest.approx(math.sqrt(2))
    assert result["seeds"]["p_values"]["avg_length"] == 1
    assert result["long"]["p_values"]["avg_length"] == 1 / 100
    assert "p_values" not in result["same"] and "deviations" not in result["same"]
