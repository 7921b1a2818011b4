"""A toy language in which a reply shares no word with its context, but follows from its topic."""

import random

import numpy as np
import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import AdversarialData, evaluate
from fairseq_mmi_nat.evaluation.adversarial import _derange


def dialogues(size, seed, related=True):
    draw = random.Random(seed)

    def line(letter, topic):
        return " ".join(f"{letter}{topic}{letter}{word}" for word in draw.sample(range(12), 4))

    topics = [draw.randrange(12) for _ in range(size)]
    return (
        [line("q", topic) for topic in topics],
        [line("r", topic if related else draw.randrange(12)) for topic in topics],
    )


def judge(machines, related=True, size=300, extra=()):
    contexts, replies = dialogues(size, 0, related)
    sources, references = dialogues(300, 1, related)
    data = AdversarialData(contexts, replies, {n: f(replies) for n, f in machines.items()}, extra)
    systems = {name: [machine(references)] for name, machine in machines.items()}
    return evaluate(systems, references, sources, adversarial=data, resamples=20)


def dull(replies):
    return ["i do not know"] * len(replies)


def test_the_evaluator_catches_dull_and_unrelated_replies_but_not_a_perfect_machine():
    result = judge({"dull": dull, "unrelated": lambda r: r[::-1], "perfect": list}).to_dict()
    assert result["dull"]["adversarial_success"] == 0
    assert result["unrelated"]["adversarial_success"] < 0.2
    assert result["unrelated"]["adversarial_error"] < 0.15
    assert result["perfect"]["adversarial_error"] == 0.5
    assert "adversarial_success" not in result["human"]
    checks = result["unrelated"]["adversarial_reliability"]
    assert checks["human_vs_human"] == pytest.approx(0.5, abs=0.1)
    assert checks["machine_vs_machine"] == pytest.approx(0.5, abs=0.1)
    assert checks["human_vs_random"] > 0.85 and result["unrelated"]["adversarial_reliable"]


def test_extra_pairs_that_are_training_or_test_pairs_are_left_out():
    leak = [*zip(*dialogues(20, 0), strict=True), *zip(*dialogues(300, 1), strict=True)]
    assert judge({"dull": dull}, size=20, extra=leak) == judge({"dull": dull}, size=20)


def test_a_weak_evaluator_is_marked():
    evaluation = judge({"dull": dull}, related=False)
    assert evaluation.systems["dull"].reliability.human_vs_random == pytest.approx(0.5, abs=0.08)
    assert evaluation.to_dict()["dull"]["adversarial_reliable"] is False
    assert "0.0?" in evaluation.table() and "unreliable" in evaluation.table()


def test_extra_pairs_strengthen_a_small_training_set():
    alone, helped = (
        judge({"dull": dull}, size=20, extra=extra).systems["dull"].reliability.human_vs_random
        for extra in ((), list(zip(*dialogues(600, 2), strict=True)))
    )
    assert helped > max(0.85, alone + 0.1)


def test_blank_text_is_judged_a_tie():
    data = AdversarialData([""] * 20, [""] * 20, {"blank": [""] * 20})
    result = evaluate({"blank": [[""]]}, [""], [""], adversarial=data, resamples=5).to_dict()
    assert result["blank"]["adversarial_success"] == 0.5


def test_a_random_reply_is_never_the_true_one():
    for size in range(2, 9):
        rows = np.arange(5, 5 + size)
        shuffled = _derange(rows, np.random.default_rng(size))
        assert sorted(shuffled) == list(rows) and (shuffled != rows).all()


def test_unequal_training_sides_are_refused():
    with pytest.raises(UserError, match="nat has 29 training replies for 30"):
        AdversarialData(["a"] * 30, ["b"] * 30, {"nat": ["c"] * 29})
