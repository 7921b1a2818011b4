"""Several references, against sacrebleu."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from bs4 import BeautifulSoup
from sacrebleu.metrics import BLEU, CHRF

from fairseq_mmi_nat.cli.main import main
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.evaluation import Scorer, ScoringOptions, evaluate, write_report

SIZE = 25


def text(seed):
    """Each seed changes and drops other words of the same sentences."""
    base, own = random.Random(0), random.Random(seed)
    words = ["Der", "Zug", "fährt", "früh", "поезд", "well-known", "a", "b", "No.", "it's"]
    lines = [base.choices(words, k=10) for _ in range(SIZE)]
    changed = [[own.choice([w] * 4 + [own.choice(words), ""]) for w in line] for line in lines]
    return [" ".join(filter(None, line)) for line in changed]


OURS, THEIRS, *REFERENCES = map(text, range(1, 6))
REFERENCES[2][3] = ""


def test_the_command_agrees_with_sacrebleus(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lines in zip(("hyp", "a", "b", "c"), [OURS, *REFERENCES], strict=True):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    command = [sys.executable, "-m", "sacrebleu", *"abc", "-i", "hyp", "-m", "bleu", "chrf", "-w6"]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert main(["evaluate", "--ref", "a", "hyp", "--ref=b", "--ref=c", "--json"]) == 0
    ours = json.loads(capsys.readouterr().out)["hyp"]
    for key, expected in zip(("bleu", "chrf"), theirs, strict=True):
        assert ours[key] == pytest.approx(expected["score"], abs=1e-6)
        assert ours["signatures"][key] == expected["signature"]
        assert expected["signature"].startswith("nrefs:3|")


@pytest.mark.parametrize(
    ("key", "metric"),
    [
        ("bleu", BLEU()),
        ("chrf", CHRF()),
        ("tokenized_bleu", BLEU(tokenize="none", smooth_method="none")),
    ],
)
def test_intervals_and_p_values_are_those_of_rescoring_each_draw(key, metric):
    def score(hypotheses, lines):
        drawn, *references = ([own[i] for i in lines] for own in (hypotheses, *REFERENCES))
        return metric.corpus_score(drawn, references).score

    draws = np.random.default_rng(1).integers(SIZE, size=(19, SIZE))
    ours, theirs = (
        np.array([score(own, lines) for lines in [range(SIZE), *draws]]) for own in (OURS, THEIRS)
    )
    gain, *gains = ours - theirs
    found = evaluate(
        {"ours": [OURS], "theirs": [THEIRS]},
        REFERENCES,
        baseline="theirs",
        options=ScoringOptions(tokenized_bleu="none"),
        resamples=19,
    ).to_dict()["ours"]
    assert found[key] == pytest.approx(ours[0])
    assert found["intervals"][key] == pytest.approx(np.quantile(ours[1:], [0.025, 0.975]))
    assert found["p_values"][key] == (sum(abs(gains - gain) >= abs(gain)) + 1) / 20
    assert found["signatures"][key].startswith(str(metric.get_signature()))


def test_a_scorer_takes_one_reference_bare_or_several_in_a_list():
    assert Scorer(REFERENCES[:1]).score(OURS) == Scorer(REFERENCES[0]).score(OURS)
    expected = BLEU().corpus_score(OURS, REFERENCES).score
    assert Scorer(REFERENCES).score(OURS)["bleu"] == pytest.approx(expected)


def test_the_first_is_the_human_row_and_the_page_shows_all(tmp_path):
    evaluation = evaluate({"nat": [["a"]]}, [["a b"], ["a b c d"]], resamples=5)
    assert evaluation.to_dict()["human"]["avg_length"] == 2
    write_report(tmp_path / "page", evaluation)
    page = BeautifulSoup((tmp_path / "page").read_text(encoding="utf-8"), "html.parser")
    shown = {s["name"]: s["lines"] for s in json.loads(page.select_one("#data").string)["systems"]}
    assert shown == {"nat": ["a"], "human": ["a b"], "human 2": ["a b c d"]}


def test_a_later_reference_is_doubted_too():
    evaluation = evaluate({"nat": [["café"]]}, [["café"], ["ca@@ fe\u0301"]], resamples=5)
    (marks,) = evaluation.warnings
    assert "reference 2 still holds sub-word marks" in marks
    assert evaluation.signatures["unicode"] == "NFC"


@pytest.mark.parametrize(
    ("references", "cause"),
    [
        ([["a", "b"], ["a"]], "reference 2 has 1 lines and the first has 2"),
        (["a", ["b"]], "a list of lines"),
        ([["a", "b"], ["a", None]], "a list of lines"),
        ([[], []], "empty"),
    ],
)
def test_references_of_another_shape_are_refused(references, cause):
    with pytest.raises(UserError, match=cause):
        Scorer(references)
