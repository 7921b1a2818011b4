"""The table of robustness in `mmi-nat report`."""

import json
import os
import shutil
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

from fairseq_mmi_nat import load
from fairseq_mmi_nat.evaluation import evaluate, write_report
from fairseq_mmi_nat.evaluation.robustness import measure_robustness
from fairseq_mmi_nat.evaluation.robustness_table import Robustness
from fairseq_mmi_nat.replies import Model
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.report_robustness import StoredTranslator, has_robustness

from commands import mmi_nat, refusal

FEW = ["--system", "dag", "--robustness-lines", 4]


@pytest.fixture
def calls(monkeypatch):
    """For each call of a model, whether it was verbatim."""
    seen, texts = [], Model.texts

    def watched(model, inputs, first_line=1, **flags):
        seen.append(model.options(**flags).verbatim)
        return texts(model, inputs, first_line, **flags)

    monkeypatch.setattr(Model, "texts", watched)
    return seen


def test_the_models_figures_are_printed_stored_and_on_the_page(graph_run):
    table = mmi_nat("report", graph_run, *FEW)
    sides = (Run.open(graph_run).lines("test", lang)[:4] for lang in ("src", "tgt"))
    figures = measure_robustness(*sides, load(graph_run, "dag").translate)
    found = json.loads((graph_run / "results.json").read_text())
    assert found["dag"]["robustness"] == {"lines": 4, "verbatim": False, **figures}
    page = BeautifulSoup((graph_run / "report.html").read_text("utf-8"), "html.parser")
    rows = [list(row.stripped_strings) for row in page.select("#robustness tbody tr")]
    assert len(rows) == 11 and rows[0] == ["BLEU, clean", f"{figures['clean']:.2f}"]
    assert all(" ".join(row) in " ".join(table.split()) for row in rows)


def test_only_this_table_follows_verbatim_and_both_texts_are_reused(graph_run, calls, caplog):
    first = mmi_nat("report", graph_run, *FEW)
    assert calls == [True, False]
    assert "Robustness with --verbatim" in mmi_nat(
        "report", graph_run, *FEW, "--reuse", "--verbatim"
    )
    assert calls == [True, False, True] and "does not change" not in caplog.text
    assert mmi_nat("report", graph_run, *FEW, "--reuse") == first and len(calls) == 3


def test_seeds_give_the_mean(graph_run, tmp_path):
    one = json.loads(mmi_nat("report", graph_run, *FEW, "--json"))["dag"]["robustness"]
    other = shutil.copytree(graph_run, tmp_path / "other")
    stored = other / "output/test.dag.robustness.json"
    record = json.loads(stored.read_text("utf-8"))
    stored.write_text(json.dumps(record | {"texts": dict.fromkeys(record["texts"], "")}))
    both = json.loads(mmi_nat("report", graph_run, other, *FEW, "--reuse", "--json"))
    assert both["dag"]["robustness"]["run_values"]["clean"] == [one["clean"], 0]
    assert both["dag"]["robustness"]["clean"] == one["clean"] / 2 > 0


def test_stored_text_serves_unless_stale_damaged_or_of_other_flags(tmp_path):
    output = tmp_path / "test.dag.txt"
    output.touch()

    def decoded(inputs, reuse=True, **flags):
        seen = []
        decode = lambda texts: ([seen.append(text) or text.upper()] for text in texts)  # noqa: E731
        assert StoredTranslator(output, flags, reuse, decode)(list(inputs)) == list(inputs.upper())
        return "".join(seen)

    assert [decoded("ab"), decoded("bä\t", cpu=True), decoded("\täa")] == ["ab", "ä\t", ""]
    assert [decoded("a", reuse=False), decoded("a", beam=2), decoded("a")] == ["a"] * 3
    os.utime(stored := tmp_path / "test.dag.robustness.json", (0, 0))
    assert decoded("a") == "a"
    stored.write_text("{")
    assert decoded("a") == "a"


def test_only_translation_of_raw_text_gets_the_table(graph_run):
    runs = [Run.open(graph_run)]
    assert has_robustness(runs, None, {}, None) and not has_robustness(runs, None, {}, 0)
    assert not has_robustness(runs, "dialogue", {}, None)
    assert not has_robustness(runs, None, {"source_orders": "orders"}, None)
    assert "is for translation" in refusal("report", graph_run, *FEW, "--kind", "dialogue")
    assert "drop one of them" in refusal("report", graph_run, *FEW, "--source-orders", __file__)
    (graph_run / "data-bin/sentencepiece.model").unlink()
    (graph_run / "data-bin/corpus.json").unlink()
    assert "no SentencePiece model" in refusal("report", graph_run, *FEW)


def test_the_page_escapes_a_systems_name(tmp_path):
    name = "<img src=x>"
    evaluation = replace(
        evaluate({name: [["a b"]]}, ["a b"]), robustness=Robustness({name: [{"tags": 0.5}]}, 1)
    )
    write_report(tmp_path / "page", evaluation)
    section = BeautifulSoup((tmp_path / "page").read_text("utf-8"), "html.parser").find(
        id="robustness"
    )
    assert not section.img and name in section.thead.text and section.td.text == "50"
