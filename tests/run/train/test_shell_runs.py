"""Runs that the shell recipes started or finished are resumed, and not retrained."""

import shutil
from pathlib import Path

import pytest

from fairseq_mmi_nat.models.checkpoints import read_checkpoint

from synthetic import pairs, write_corpus

SHELL = Path(__file__).parents[2] / "frozen/shell"
KEPT = ["prepare", "counts", "lm", "ar", "distill"]
ITS_FLAGS = ["--recipe", "translation", "--systems", "dag-mmi", "--updates", 40, "--embed-dim", 8]
ITS_FLAGS += ["--teacher-flags", "--beam 1 --max-len-b 8", "--dag-flags", "--extra-vertices 10"]


@pytest.fixture
def again(train, graph_run, tmp_path):
    for model in ("ar", "nat", "dag", "critic"):
        shutil.rmtree(graph_run / model)
    (graph_run / "tuned.json").unlink()
    shutil.copytree(graph_run / "data-bin", graph_run / "data-bin-distilled")
    shutil.copytree(SHELL, graph_run, dirs_exist_ok=True)
    write_corpus(tmp_path / "text")
    return lambda *flags: train("--data", "text/", "--out", graph_run, *flags)


def kept(notes):
    return [name for name, note in notes.items() if note.startswith("done already")]


@pytest.mark.parametrize("flags", [[], ITS_FLAGS])
def test_the_graph_goes_on_with_the_flags_that_it_began_with(again, in_process, graph_run, flags):
    notes = again(*flags)
    assert kept(notes) == KEPT and notes["dag"].startswith("resuming")
    state = read_checkpoint(graph_run / "dag/checkpoint_last.pt")
    assert [step["num_updates"] for step in state["optimizer_history"]] == [6, 40]
    assert state["cfg"].model.extra_vertices == 10 and (graph_run / "report.html").exists()
    for others in ([], ITS_FLAGS):
        assert kept(again(*others))[:6] == [*KEPT, "dag"]
    assert not list(graph_run.glob("superseded/[ad][ra]*"))


@pytest.mark.parametrize(
    ("flags", "stage", "cause"),
    [
        (["--updates", 41], "ar", "--max-update is 41 and was 40"),
        (["--dag-flags=--lr=1"], "dag", "--lr is 1.0 and was 0.004"),
        (["--teacher", "ar-mmi"], "distill", "--teacher is ar-mmi and was ar"),
        (["--teacher-flags", "--beam 2"], "distill", "--teacher-flags changed"),
        (["--teacher", "none"], "dag", "it was trained on data-bin-distilled"),
    ],
)
def test_a_flag_that_contradicts_a_stage_redoes_it(again, calls, flags, stage, cause):
    notes = again(*flags)
    assert cause in notes[stage] and kept(notes) == list(notes)[: list(notes).index(stage)]


def test_other_training_text_is_noticed(again, calls, tmp_path):
    write_corpus(tmp_path / "text", {"train": [*pairs(600, 1)[:-1], ("ant", "bell")]})
    notes = again()
    assert "the data changed" in notes["prepare"] and kept(notes) == []


def test_a_finished_run_stays_as_it_is(again, calls, graph_run):
    for number, name in enumerate(("dag", "average", "tune", "decode", "report")):
        (graph_run / f"stages/{name}.started").write_text("1 1\n")
        (graph_run / f"stages/{name}.done").write_text(f"1 1 {2**31 + number} 1\n")
    (graph_run / "output").mkdir()
    (graph_run / "output/test.dag-mmi.txt").touch()
    (graph_run / "tuned.json").write_text('{"format": 1, "systems": {"dag-mmi": {}}}')
    (graph_run / "results.json").write_text('{"dag-mmi": {}}')
    assert len(kept(again())) == 10 and calls == []
    assert "it lacks ar" in again("--systems", "dag-mmi,ar")["tune"]


def as_the_first_edition(run):
    """It had no graph, no counted table and no such mark."""
    for name in ("edition", "counts.*", "ar.*", "distill.*", "dag.*"):
        for path in run.glob(f"stages/{name}"):
            path.unlink()
    for name in ("ar", "dag", "data-bin-distilled"):
        shutil.rmtree(run / name)


def test_the_first_edition_keeps_its_optimiser_and_systems(again, calls, graph_run):
    as_the_first_edition(graph_run)
    assert list(again("--recipe", "translation"))[2:6] == ["ar", "distill", "nat", "nat-fast"]
    assert "muon" not in str(calls) and "--lr 0.003" in calls[0] and "--max-update 2200" in calls[0]


def test_there_a_token_mmi_teacher_gets_a_lexical_model_of_the_raw_pairs(again, calls, graph_run):
    as_the_first_edition(graph_run)
    notes = again("--teacher", "ar-token-mmi", "--systems", "nat-best")
    assert list(notes)[2:6] == ["ar", "lexical", "distill", "nat-fast"]
    data = [Path(call.split()[1]).name for call in calls if "fairseq-train" in call]
    assert data == ["data-bin", "data-bin", "data-bin-distilled"]
    notes = again("--teacher", "none", "--systems", "ar-token-mmi")
    assert "lexical" in notes and "nat-fast" not in notes
