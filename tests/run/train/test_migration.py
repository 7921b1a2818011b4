"""What earlier releases stored is converted: kept or resumed, and not retrained."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.run import migrate
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.steps.distill import Distillation

from commands import mmi_nat, refusal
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
        (["--lm-flags=--order=3"], "lm", "--lm-flags is --order 3 and was the default"),
        (["--teacher", "none"], "dag", "its input from distill changed"),
    ],
)
def test_a_flag_that_contradicts_a_stage_redoes_it(again, calls, flags, stage, cause):
    notes = again(*flags)
    assert cause in notes[stage]
    assert kept(notes)[: list(notes).index(stage)] == list(notes)[: list(notes).index(stage)]
    assert stage not in kept(notes) and "tune" not in kept(notes)


def test_what_was_not_recorded_is_named_and_force_redoes_it(again, calls):
    flags = ["--teacher-flags", "--beam 2", "--stage", "distill"]
    assert "no record of --teacher-flags to check (--force" in again(*flags)["distill"]
    assert calls == [] and "afresh" in again(*flags, "--force")["distill"]
    assert again(*flags)["distill"] == "done already"
    assert "afresh" in again("--teacher-flags", "--beam 3", "--stage", "distill")["distill"]


def test_other_training_text_is_noticed_once_it_was_seen(again, calls, tmp_path):
    assert "no record of the data" in again()["prepare"]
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
    assert "--systems is ar dag-mmi and was dag-mmi" in again("--systems", "dag-mmi,ar")["tune"]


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


def content(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_dry_run_converts_in_memory(again, graph_run):
    before = content(graph_run)
    script = mmi_nat("train", "--data", "text", "--out", graph_run, "--dry-run")
    assert "# == distill: done already" in script and "--extra-vertices=10" in script
    assert content(graph_run) == before


def test_a_conversion_that_is_killed_at_any_write_ends_alike(again, graph_run, monkeypatch):
    before = content(graph_run)
    whole = Run(Path(shutil.copytree(graph_run, "whole")))
    expected = migrate.migrate(whole, write=True)
    assert migrate.migrate(whole, write=True) == {}
    write = migrate.write_record

    def write_and_die(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(migrate, "write_record", write_and_die)
    for _ in expected:
        with pytest.raises(KeyboardInterrupt):
            migrate.migrate(Run(graph_run), write=True)
    after = content(graph_run)
    assert before.items() <= after.items() and len(after) == len(before) + len(expected) > 7
    for path in expected:
        assert after[graph_run / path.relative_to(whole.folder)] == path.read_bytes()


@pytest.fixture
def public_run(graph_run):
    """A copy that another user can reach, as pytest's own folders are private."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(shutil.copytree(graph_run, folder, dirs_exist_ok=True))


def test_a_read_only_run_that_train_holds_still_decodes(public_run, monkeypatch):
    command = ["decode", public_run, "--system", "nat-fast", "--json"]
    expected, user = mmi_nat(*command, stdin="cat dog\n"), os.geteuid()
    assert json.loads((public_run / "tuned.json").read_text())["format"] == 1
    (public_run / "lm.arpa.cache").unlink()
    with lock_run(public_run):
        monkeypatch.delenv("MMI_NAT_HELD_RUNS")  # as another command sees it
        for path in (public_run, *public_run.rglob("*")):
            path.chmod(0o555)
        try:
            os.seteuid(user or 65534)  # root could write all the same
            with pytest.raises(PermissionError):
                (public_run / "new").touch()
            assert mmi_nat(*command, stdin="cat dog\n") == expected
        finally:
            os.seteuid(user)


def test_weights_that_name_no_backward_model_keep_the_lexical_one(graph_run):
    command = ["decode", graph_run, "--system", "ar-token-mmi", "--print-flags"]
    assert "--lexical-path" in (flags := mmi_nat(*command))
    mmi_nat("tune", graph_run, "--system", "ar", "--lines", 2)
    stored = json.loads((graph_run / "tuned.json").read_text())
    assert stored["systems"]["ar-token-mmi"]["flags"]["backward_model"] == "lexical"
    assert stored["format"] == 2 and mmi_nat(*command) == flags


@pytest.mark.parametrize("systems", [[], {"ar": 3}, {"ar": {"flags": []}}])
def test_damaged_weights_get_one_sentence(run, systems):
    (run / "tuned.json").write_text(json.dumps({"format": 1, "systems": systems}))
    assert "tuned.json is damaged" in refusal("decode", run, "--system", "ar")


def test_old_distilled_targets_count_only_for_the_teacher_that_wrote_them(again, graph_run):
    command = ["distill", graph_run, "--system", "ar", "--beam", 1, "--max-len-b"]
    before = content(graph_run / "data-bin-distilled")
    assert "--overwrite" in refusal(*command, 1)
    assert content(graph_run / "data-bin-distilled") == before
    mmi_nat(*command, 8)
    changed = content(graph_run / "data-bin-distilled").items() - before.items()
    assert [path.name for path, _ in changed] == ["teacher.json"]


@pytest.mark.parametrize(("longest", "decoded"), [(200, [0, 200]), (2, [0, 0, 200, 400])])
def test_old_blocks_serve_the_teacher_that_wrote_them(run, monkeypatch, longest, decoded):
    command = ["distill", run, "--beam", 1, "--block-size", 200]
    mmi_nat(*command, "--num-shards", 2)
    (blocks,) = run.glob("distilling/*")
    blocks.rename(run / "distilling/55f5e458b27abdbb-200")
    starts, decode = [], Distillation._decode_block
    monkeypatch.setattr(Distillation, "_decode_block", lambda *a: starts.append(a[1]) or decode(*a))
    mmi_nat(*command, "--max-len-b", longest)
    assert starts == decoded
