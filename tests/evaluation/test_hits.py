"""The hits, the baseline retrieval, and the verdict on the two."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from scipy import sparse

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import evaluate, retrieval
from fairseq_mmi_nat.evaluation.retrieval import nearest, retrieve

from commands import mmi_nat

TRUTHS = [f"Reply number {n}." for n in range(200)]
DESK = [
    *[(f"when do you open on day {n}", "At nine.") for n in range(4)],
    ("when do you open", "at nine"),
    *[(f"hi ¦ Shall I book it? ¦ yes {n}", "It is booked.") for n in range(3)],
    *[(f"hi ¦ Shall I cancel it? ¦ yes {n}", "It is cancelled.") for n in range(3)],
    ("where do you live", "In \u2047"),
    ("多少钱", "十元。"),
]


def suggested(hits, miss="zzz"):
    """The first `hits` lines have the truth in second place."""
    return [[miss, truth if n < hits else "no"] for n, truth in enumerate(TRUTHS)]


def compared(**runs):
    texts = {name: [[line[0] for line in run] for run in runs[name]] for name in runs}
    return evaluate(texts, TRUTHS, suggestions=runs, resamples=200)


def test_evaluate_counts_hits_in_any_spelling_and_of_any_reference(tmp_path):
    files = {
        "hyp": "YES!\tno\na\tb\tit is 3.5\na\tb\tc\tfourth\n\nit is 35\n",
        "ref": "Yes.\nIt is 3.5.\nfourth\n\nIt is 3.5\n",
        "other": "x\nx\nb\nx\nx\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = [tmp_path / "hyp", "--suggestions", "--json", "--ref", tmp_path / "ref"]
    for more, hits in (([], (0.2, 0.4)), (["--ref", tmp_path / "other"], (0.2, 0.6))):
        entry = json.loads(mmi_nat("evaluate", *flags, *more))["hyp"]
        assert (entry["hit_at_1"], entry["hit_at_3"]) == hits
    assert entry["avg_length"] == 7 / 5


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        ([100], 60, "nat wins with 50.0% against 30.0% for retrieval, which is beyond chance"),
        ([100, 102, 98], 60, "so the model beats retrieval."),
        ([140, 20, 140], 60, "so the model is not shown to beat retrieval."),
        ([60], 100, "retrieval wins with 50.0% against 30.0% for nat"),
        ([60], 100, "so the model does not beat retrieval."),
        ([61], 60, "nat leads with 30.5% against 30.0% for retrieval, which may be chance"),
        ([60], 60, "nat and retrieval are level at 30.0%, so the model is not shown to beat"),
    ],
)
def test_the_verdict_is_on_the_best_model(ours, theirs, words):
    runs = list(map(suggested, ours))
    evaluation = compared(ar=[suggested(1)], nat=runs, retrieval=[suggested(theirs)])
    verdict = evaluation.to_dict()["retrieval"]["verdict"]
    assert words in verdict["sentence"] and evaluation.table().endswith(verdict["sentence"])
    assert verdict["beats_retrieval"] == ("model beats" in verdict["sentence"])


def test_rare_hits_leave_the_verdict_to_chrf():
    verdict = compared(nat=[suggested(0, "Reply")], retrieval=[suggested(9)]).verdict
    assert verdict.sentence.startswith("Hits are too rare to tell (at best 9 in 200 lines)")
    assert (verdict.measure, verdict.beats_retrieval) == ("chrf", True)
    assert compared(nat=[suggested(9)]).verdict is None


@pytest.mark.parametrize(
    "suggestions",
    [{"a": [suggested(0)]}, {"a": [TRUTHS], "b": [TRUTHS]}, {"a": [[["x"]]], "b": [suggested(0)]}],
)
def test_suggestions_that_cannot_be_paired_are_refused(suggestions):
    with pytest.raises(UserError, match="needs suggestions"):
        evaluate({"a": [TRUTHS], "b": [TRUTHS]}, TRUTHS, suggestions=suggestions)


def test_the_nearest_rows_are_those_of_a_full_sort(monkeypatch):
    monkeypatch.setattr(retrieval, "SIMILARITIES_AT_ONCE", 100)
    known, asked = (np.random.default_rng(size).integers(3, size=(size, 6)) for size in (40, 9))
    for count in (5, 99):
        found = nearest(sparse.csr_matrix(known), sparse.csr_matrix(asked), count)
        rows = (asked @ known.T).tolist()
        assert list(found) == [sorted(enumerate(row), key=lambda x: -x[1])[:count] for row in rows]


def test_only_the_nearest_vote():
    draw = random.Random(1)
    keys = draw.choices("abcdefgh", k=60)
    neighbours = list(enumerate(sorted((draw.random() for _ in keys), reverse=True)))
    votes = Counter()
    for key, (_, similarity) in zip(keys[:9], neighbours, strict=False):
        votes[key] += similarity**2
    ranked = [key for key, _ in votes.most_common()]
    assert retrieval.vote(neighbours, keys, 9) == list(dict.fromkeys(ranked + keys))


def test_retrieval_reads_the_history_and_merges_spellings():
    asked = [
        "When do you open?",
        "Shall I cancel it? ¦ yes",
        "这个多少钱？",
        "where do you live",
        "",
    ]
    found = retrieve(DESK, asked)
    assert [line[0] for line in found[:3]] == ["At nine.", "It is cancelled.", "十元。"]
    assert found[3] == found[4] == ["At nine.", "It is booked.", "It is cancelled."]
    assert retrieve([("a", "\u2047")], ["a"], ["b"]) == [[]]


def test_retrieval_keeps_to_a_list_even_of_new_replies():
    asked = ["When do you open?", "Shall I cancel it? ¦ yes"]
    assert retrieve(DESK, asked, ["it is CANCELLED", "AT NINE"]) == [
        ["AT NINE", "it is CANCELLED"],
        ["it is CANCELLED", "AT NINE"],
    ]
    written = ["Sorry.", "I have cancelled it.", "We open at nine.", "I have booked it."]
    found = retrieve(DESK, asked, written)
    assert [line[0] for line in found] == ["We open at nine.", "I have cancelled it."]
    assert all(len(set(line) & set(written)) == 3 for line in found)
