import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from fairseq_mmi_nat.cli.main import main

REFERENCES = "The cat sat on the mat.\nIt's a well-known fact, isn't it?\nNo.\nSee you at 5:30.\n"
HYPOTHESES = "the cat sat on a mat.\nIt's a well-known fact.\n\nSee you you at 5:30.\n"
KEYS = {"bleu", "chrf", "distinct1", "distinct2", "avg_length", "stopword_rate", "repeat_rate"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ref").write_text(REFERENCES)
    Path("hyp").write_text(HYPOTHESES)
    Path("short").write_text("a\n")
    Path("empty").touch()


@pytest.fixture
def scores(capsys):
    def run(arguments):
        assert main(["evaluate", "--ref=ref", "--json", "--resamples=20", *arguments.split()]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def test_bleu_and_chrf_equal_the_sacrebleu_command(scores):
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        "ref",
        "-i",
        "hyp",
        "-m",
        "bleu",
        "chrf",
        "-w",
        "6",
    ]
    theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = scores("hyp")["hyp"]
    for key, expected in zip(("bleu", "chrf"), theirs, strict=True):
        assert ours[key] == pytest.approx(expected["score"], abs=1e-6)
        assert ours["signatures"][key] == expected["signature"]


def test_json_holds_systems_only_and_intervals_hold_their_estimates(scores):
    Path("lambda=0.5").write_text("\n" * 4)
    Path("other").mkdir()
    Path("other/hyp").write_text(HYPOTHESES)
    result = scores("nat=hyp lambda=0.5 nat=ref hyp other/hyp")
    assert list(result) == ["nat", "lambda=0.5", "hyp", "other/hyp", "human"]
    assert (result["nat"]["runs"], result["hyp"]["baseline"]) == (2, "nat")
    for entry in result.values():
        assert set(entry) >= KEYS and entry["intervals"]
        assert all(low <= entry[key] <= high for key, (low, high) in entry["intervals"].items())


def test_files_as_windows_saves_them(scores):
    saved = HYPOTHESES.rstrip().replace("\n", "\r\n").encode("utf-8-sig")
    Path("saved.gz").write_bytes(gzip.compress(saved))
    assert scores("a=saved.gz") == scores("a=hyp")


@pytest.mark.parametrize(
    "text", ["cat\nmat\n", "\ufeffCAT \r\n\r\nMat", "cat, mat", "cat;\nmat;\n"]
)
def test_stop_word_files(scores, text):
    Path("stop").write_bytes(text.encode())
    entry = scores("hyp --stopwords stop")["hyp"]
    assert entry["stopword_rate"] == 2 / 20


def test_subword_marks_warn(scores, caplog):
    scores("hyp")
    assert not caplog.text
    Path("hyp").write_text(HYPOTHESES.replace("mat", "m@@ at"))
    scores("hyp")
    assert "hyp still holds sub-word marks" in caplog.text


def test_adversarial_flags_and_a_sweep_reach_the_page(scores):
    Path("train").write_text(REFERENCES * 5)
    Path("dull").write_text("no idea\n" * 20)
    result = scores(
        "nat@0=hyp nat@.5=ref --src ref --train-src train --train-ref train "
        "--train-hyp nat@0=dull --extra-pairs train dull --html page.html"
    )
    assert [name for name, entry in result.items() if "adversarial_success" in entry] == ["nat@0"]
    page = Path("page.html").read_text(encoding="utf-8")
    assert "nat, λ = 0.5" in page and "Human against a random reply" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("short", "ref has 4 lines and short has 1"),
        ("hyp --src short", "short has 1"),
        ("hyp --ref short", "short has 1"),
        ("hyp --ref other/../ref", "given twice, once as ref"),
        ("hyp --src ref --src hyp", "--src is given twice"),
        ("hyp --stopwords ref --stopwords hyp", "--stopwords is given twice"),
        ("hyp --train-ref ref --train-ref hyp", "--train-ref is given twice"),
        ("hyp --extra-pairs ref hyp --extra-pairs hyp ref", "--extra-pairs is given twice"),
        ("hyp --html a --html b", "--html is given twice"),
        ("hyp --baseline hyp --baseline human", "--baseline is given twice"),
        ("hyp --csv table --latex table", "a file of its own"),
        ("hyp --markdown short", "--overwrite"),
        ("ref --ref hyp --csv hyp --overwrite", "also an input"),
        ("hyp --measures BLUE", "not a measure"),
        ("hyp --measures echo_rate", "was not measured"),
        ("a=absent", "absent: No such file"),
        ("=hyp", "NAME=FILE"),
        ("human=hyp", "references' row"),
        ("a=hyp a=hyp", "twice"),
        ("hyp --baseline ar", "name one of hyp, human"),
        ("hyp --resamples 0", "at least 1"),
        ("hyp --compound-split", "add --tokenized-bleu"),
        ("hyp --train-src ref", "needs --train-ref and --train-hyp"),
        ("hyp --train-src ref --train-ref ref --train-hyp hyp", "at least 20"),
        ("hyp --html short", "--overwrite"),
        ("hyp --html hyp --overwrite", "also an input"),
    ],
)
def test_bad_input_is_one_sentence(arguments, message, capsys):
    assert main(["evaluate", "--ref", "ref", *arguments.split()]) == 1
    out, error = capsys.readouterr()
    assert not out and message in error and error.count("\n") == 1
    assert Path("hyp").read_text() == HYPOTHESES


def test_empty_files_are_refused(capsys):
    assert main(["evaluate", "empty", "--ref", "empty"]) == 1
    assert "empty is empty" in capsys.readouterr().err


def test_no_model_library_is_loaded():
    code = (
        "import sys; from fairseq_mmi_nat.cli.main import main;"
        "assert main('evaluate hyp --ref ref --stopwords short'.split()) == 0;"
        "assert not {'torch', 'fairseq', 'sklearn', 'jinja2'} & set(sys.modules)"
    )
    table = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert table.split()[:3] == [b"System", b"BLEU", b"chrF"]
