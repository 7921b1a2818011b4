"""The tuning metric for dialogue, and its judge of fluency."""

import json
import math
import shutil

import numpy as np
import pytest

import fairseq_mmi_nat
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.fluency import Fluency, find_judge
from fairseq_mmi_nat.run.steps.objectives import dialogue_score, reader_score
from fairseq_mmi_nat.search import NgramModel

from commands import mmi_nat

GOOD = {"bleu2": 7, "chrf": 14, "distinct2": 0.3, "repeat_rate": 0, "length_ratio": 1}
GOOD |= {"fluency": 0.9, "echo_rate": 0.08, "human_echo_rate": 0.08}


@pytest.mark.parametrize(
    "fault", [{"fluency": 0.4}, {"echo_rate": 0.5}, {"length_ratio": 0.6}, {"length_ratio": 1.7}]
)
def test_diversity_does_not_pay_for_a_fault_as_it_does_in_the_old_metric(fault):
    worse = GOOD | {"distinct2": 0.5} | fault
    assert reader_score(worse) < reader_score(GOOD) and dialogue_score(worse) > dialogue_score(GOOD)


def test_dull_replies_lose_and_less_echo_than_the_humans_gains_nothing():
    assert reader_score(GOOD | {"distinct2": 0.1, "fluency": 1}) < reader_score(GOOD)
    assert reader_score(GOOD | {"echo_rate": 0}) == reader_score(GOOD)


def test_fluency_counts_only_surprise_beyond_the_humans_and_judges_a_reply_once():
    asked = []

    def judge(sources, replies):
        asked.extend(replies)
        return [-np.array(reply, float) for reply in replies]

    fluency = Fluency(judge, [[0], [0]], [[1, 3], [2, 2]])
    assert fluency([[0, 0], [2, 1, 2]]) == 1
    assert fluency([[0, 0], [0, 6, 0]]) == pytest.approx((1 + math.exp(-1)) / 2)
    assert len(asked) == 5


def test_a_broken_reply_loses_more_in_fluency_than_its_new_bigrams_gain():
    fluency = Fluency(lambda _, replies: [-np.array(x, float) for x in replies], [[0]] * 100, [[2]])
    plain, rare, names = [2, 2], [2, 7], [6] * 8
    assert fluency([plain] * 99 + [rare]) > 0.99
    # Among a hundred dull replies, one string of names brings about a twentieth of the bigrams.
    spoilt = {"fluency": fluency([plain] * 99 + [names]), "distinct2": 1.05 * GOOD["distinct2"]}
    assert reader_score(GOOD | spoilt) < reader_score(GOOD | {"fluency": 1})


def test_the_judge_is_a_model_that_the_search_does_not_use(graph_run, caplog):
    run, x, y = Run.open(graph_run), [4, 5], [6, 7]
    lm = NgramModel.load(run.language_model, run.dictionary.symbols).score(y)
    ar, graph = (fairseq_mmi_nat.load(graph_run, name, cpu=True) for name in ("ar", "dag-mmi"))
    np.testing.assert_allclose(find_judge(run, ar)([x], [y]), [lm])
    (given,) = ar.rerank(ar.vocabulary.text(x), [ar.vocabulary.text(y)])
    assert find_judge(run, graph)([x], [y])[0].sum() == pytest.approx(given.parts["ar_forward"])
    assert "fairer judge" not in caplog.text
    shutil.rmtree(graph_run / "ar")
    np.testing.assert_allclose(find_judge(run, graph)([x], [y]), [lm])
    assert "fairer judge" in caplog.text


def test_tuning_for_a_reader_stores_the_echo_discount_too(graph_run):
    mmi_nat("tune", graph_run, "--system", "dag-mmi", "--metric", "reader", "--lines", 8)
    tuned = json.loads((graph_run / "tuned.json").read_text())["systems"]["dag-mmi"]
    assert (tuned["metric"], tuned["lines"]) == ("reader", 8) and "echo_discount" in tuned["flags"]
    assert tuned["score"] >= tuned["untuned_score"] > 0
    assert mmi_nat("decode", graph_run, stdin="cat dog") == "cup drum\n"


def test_only_tuning_moves_a_stored_run_to_the_gain_of_the_sentence(graph_run):
    def counts_score():
        return fairseq_mmi_nat.load(graph_run, "dag-mmi").options().counts_score

    tuning = ("tune", graph_run, "--system", "dag-mmi", "--lines", 2)
    assert counts_score() == "tokens"
    mmi_nat(*tuning)
    assert counts_score() == "sentence"
    mmi_nat(*tuning, "--counts-score", "tokens")
    assert counts_score() == "tokens"


def test_a_run_without_a_judge_is_tuned_by_the_old_metric(run, monkeypatch, caplog):
    monkeypatch.setattr("fairseq_mmi_nat.cli.steps.holds_dialogue", lambda *_: True)
    command = ("tune", run, "--system", "nat", "--lines", 4, "--max-len-b", 50)
    assert mmi_nat(*command).startswith("nat: reader")
    shutil.rmtree(run / "ar")
    (run / "lm.arpa").unlink()
    assert mmi_nat(*command).startswith("nat: dialogue") and "to judge fluency" in caplog.text
