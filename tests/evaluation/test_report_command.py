"""`mmi-nat report` over one run and over several."""

import json
import os
import shutil
import statistics
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from sacrebleu.metrics import CHRF

from fairseq_mmi_nat import load
from fairseq_mmi_nat.common.locking import HELD, lock_run
from fairseq_mmi_nat.run.steps import report as report_step

from commands import mmi_nat, refusal

SEEDS = ["s1", "s2", "s3"]
MAIN_TABLE = ["--robustness-lines", 0]
REUSING = ["--systems", "ar,dag,dag-mmi", "--reuse", *MAIN_TABLE]


def lines_of(path):
    return Path(path).read_text().splitlines()


def save(path, lines):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("".join(f"{line}\n" for line in lines))


def contents():
    return {path: path.read_bytes() for path in Path().glob("s?/**/*") if path.is_file()}


@pytest.fixture
def seeds(frozen_graph, tmp_path, monkeypatch):
    """Three runs whose stored outputs have more or fewer wrong lines."""
    monkeypatch.chdir(tmp_path)
    references = lines_of(frozen_graph / "data-bin/text/test.tgt")
    wrong = {"ar": (0, 5, 2), "dag": (7, 9, 11), "dag-mmi": (1, 2, 3)}
    for seed, name in enumerate(SEEDS):
        shutil.copytree(frozen_graph, name)
        for own in ("results.json", "report.html"):
            Path(name, own).write_text("its own")
        for system, counts in wrong.items():
            lines = ["zzz"] * counts[seed] + references[counts[seed] :]
            save(f"{name}/output/test.{system}.txt", lines)
    return references


def test_stored_outputs_give_the_joint_table_and_no_run_changes(seeds, monkeypatch):
    monkeypatch.setattr(report_step, "open_run", lambda *_: pytest.fail("a model was loaded"))
    before = contents()
    files = ["--markdown", "t.md", "--latex", "t.tex", "--csv", "t.csv", "--html", "t.html"]
    found = json.loads(mmi_nat("report", *SEEDS, *REUSING, "--baseline", "dag", "--json", *files))
    assert contents() == before
    outputs = [lines_of(f"{name}/output/test.dag-mmi.txt") for name in SEEDS]
    scores = [CHRF().corpus_score(lines, [seeds]).score for lines in outputs]
    mean, deviation, entry = statistics.mean(scores), statistics.stdev(scores), found["dag-mmi"]
    assert entry["run_values"]["chrf"] == pytest.approx(scores)
    assert (entry["chrf"], entry["deviations"]["chrf"]) == pytest.approx((mean, deviation))
    assert entry["baseline"] == "dag" and entry["p_values"]["chrf"] < 0.05
    for name in ("t.md", "t.tex", "t.html"):
        text = Path(name).read_text("utf-8")
        assert f"{mean:.2f}" in text and f"{deviation:.2f}" in text and "and the seeds" in text
    assert str(entry["chrf"]) in Path("t.csv").read_text("utf-8")


def test_only_what_a_run_lacks_is_decoded(seeds):
    Path("s2/output/test.dag.txt").unlink()
    before = contents()
    flags = ["--system", "dag", "--reuse", "--adversarial", 20, *MAIN_TABLE]
    table = mmi_nat("report", *SEEDS, *flags)
    assert "sd of 3 runs" in table and "Adv. success" in table
    new = {str(path) for path, _ in contents().items() - before.items() if path.suffix != ".cache"}
    assert new == {"s2/output/test.dag.txt", "s1/output/train-sample.dag.txt"}


def test_without_names_the_systems_are_those_of_every_run(seeds, caplog):
    shutil.rmtree("s1/ar")
    shutil.rmtree("s2/nat")
    found = json.loads(mmi_nat("report", *SEEDS, "--reuse", "--json", *MAIN_TABLE))
    assert list(found) == ["dag", "dag-mmi", "human"] and "left out" in caplog.text
    assert "s1/ar" in refusal("report", *SEEDS, *REUSING)


@pytest.mark.parametrize(
    ("side", "last", "cause"),
    [
        ("tgt", ["other"], "in the reference of line 13"),
        ("src", ["other"], "in the source of line 13"),
        ("tgt", [], "13 lines against 12"),
    ],
)
def test_runs_with_other_test_sets_are_refused(seeds, side, last, cause):
    path = f"s3/data-bin/text/test.{side}"
    save(path, lines_of(path)[:-1] + last)
    assert f"test sets of s1 and s3 differ ({cause})" in refusal("report", *SEEDS, *REUSING)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("s1 s2 s1", "s1 is given twice"),
        ("s1 link", "link is given twice, once as s1"),
        ("s1 --json s2", "side by side"),
        ("s1 s2 --html s2/report.html --overwrite", "that run's own report"),
        ("s1 s2 --csv s1/tuned.json", "--overwrite"),
        ("s1 s2 --baseline nat", "name one of ar, dag, dag-mmi"),
        ("s1 --hit-lines 5", "--hit-lines is for dialogue"),
        ("s1 --baseline retrieval", "give --kind dialogue"),
        ("s1 s2 --markdwon t.md", "unrecognized arguments: --markdwon"),
    ],
)
def test_refusals_change_nothing(seeds, arguments, cause):
    Path("link").symlink_to("s1")
    before = contents()
    assert cause in refusal("report", *arguments.split(), *REUSING)
    assert contents() == before


def test_a_later_run_that_is_being_written_is_refused(seeds, monkeypatch):
    with lock_run(Path("s3")):
        monkeypatch.setenv(HELD, "")
        assert "another command is writing s3" in refusal("report", *SEEDS, *REUSING)
        monkeypatch.undo()


def test_a_flag_that_stored_text_cannot_obey_draws_a_warning(seeds, caplog):
    mmi_nat("report", *SEEDS, *REUSING, "--cpu")
    assert "does not change" not in caplog.text
    mmi_nat("report", *SEEDS, *REUSING, "--lenpen", 2)
    assert "--lenpen does not change s1/output/test.ar.txt" in caplog.text


def test_one_run_keeps_whole_results_and_plots_its_tuned_weight(graph_run, tmp_path):
    tuned = json.loads((graph_run / "tuned.json").read_text())
    tuned["systems"]["dag-mmi"] = {"flags": {"backward_model": "counts", "mmi_lambda": 0.22}}
    tuned["systems"]["ar-mmi"]["flags"]["rerank_lambda"] = 0.4
    (graph_run / "tuned.json").write_text(json.dumps(tuned))
    flags = ["--measures", "bleu", "--html", tmp_path / "page", *MAIN_TABLE]
    assert "chrF" not in mmi_nat("report", graph_run, "--systems", "ar-mmi,dag-mmi", *flags)
    assert "chrf" in json.loads((graph_run / "results.json").read_text())["dag-mmi"]
    page = (graph_run / "report.html").read_text("utf-8")
    assert page == (tmp_path / "page").read_text("utf-8")
    points = [t.text.split(":")[0] for t in BeautifulSoup(page, "html.parser").svg.select("title")]
    assert [point for point in points if "in use" in point] == [
        "ar-mmi, λ = 0.4 (in use)",
        "dag-mmi, λ = 0.22 (in use)",
    ]
    assert len(points) == 6 + 7


def test_dialogue_gets_hits_retrieval_and_a_verdict(graph_run):
    flags = ["--system", "dag", "--kind", "dialogue"]
    table = mmi_nat("report", graph_run, *flags)
    found = json.loads((graph_run / "results.json").read_text())
    assert list(found) == ["dag", "retrieval", "human"] and found["dag"]["baseline"] == "retrieval"
    sources, references = (lines_of(graph_run / f"data-bin/text/test.{x}") for x in ("src", "tgt"))
    suggested = load(graph_run, "dag").texts(sources, nbest=3, varied=True, verbatim=True)
    assert lines_of(graph_run / "output/test.dag.suggestions.tsv") == [*map("\t".join, suggested)]
    hits = statistics.mean(map(list.__contains__, suggested, references))
    assert found["dag"]["hit_at_3"] == pytest.approx(hits)
    verdict = found["retrieval"]["verdict"]
    assert verdict["p_value"] == found["dag"]["p_values"][verdict["measure"]]
    page = BeautifulSoup((graph_run / "report.html").read_text("utf-8"), "html.parser")
    assert page.select_one("#verdict").text == verdict["sentence"] == table.splitlines()[-1]
    assert "Hit@3" in table and "Hit@3" in page.table.text


def test_seeds_share_retrieval_and_reuse_suggestions_that_are_not_stale(seeds, monkeypatch):
    flags = ["s1", "s2", "--systems", "ar,dag", "--reuse", "--kind", "dialogue", "--json"]
    first = mmi_nat("report", *flags, "--hit-lines", 3)
    found = json.loads(first)
    assert (found["ar"]["runs"], found["retrieval"]["runs"]) == (2, 1)
    assert found["dag"]["signatures"]["hits"] == "lines:3" and found["dag"]["baseline"] == "ar"
    with monkeypatch.context() as patch:
        patch.setattr(report_step, "open_run", lambda *_: pytest.fail("a model was loaded"))
        assert mmi_nat("report", *flags, "--hit-lines", 3) == first
        assert "hit_at_1" not in mmi_nat("report", *flags, "--hit-lines", 0)
    save(stale := "s2/output/test.dag.suggestions.tsv", ["old"] * 3)
    os.utime(stale, (0, 0))
    assert mmi_nat("report", *flags, "--hit-lines", 3) == first and "old" not in lines_of(stale)


def test_the_model_and_retrieval_choose_from_one_list(seeds):
    listed = [f"{reference.upper()} ☃" for reference in seeds[:4]]
    save("list.txt", listed)
    mmi_nat("report", "s1", "s2", "--system", "dag", "--kind", "dialogue", "--replies", "list.txt")
    for name in ("dag", "retrieval"):
        assert set(lines_of(f"s1/output/test.{name}.txt")) <= set(listed)
        suggested = "\t".join(lines_of(f"s1/output/test.{name}.suggestions.tsv")).split("\t")
        assert len(suggested) > len(seeds) and set(suggested) <= set(listed)
