"""Which stages run and with what flags, with stand-ins for the commands."""

import gzip
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.systems import SYSTEMS

from commands import mmi_nat, refusal
from synthetic import pairs, write_corpus

HERE = ["--data", "text", "--out", "run"]
LATER = ["average", "tune", "decode", "report"]


@pytest.fixture
def work(train, calls, tmp_path):
    """The stages that were not skipped."""
    write_corpus(tmp_path / "text")
    return lambda *flags: [x for x, note in train(*HERE, *flags).items() if "done al" not in note]


def value(command, flag):
    return re.findall(f"--{flag} (\\S+)", command)[-1]


def trainings(calls):
    return {value(call, "save-dir"): call for call in calls if "fairseq-train" in call}


def test_only_what_the_systems_need_is_made(work, calls):
    assert work("--systems", "ar") == ["prepare", "counts", "ar", *LATER]
    assert work() == ["lm", "dag", *LATER]
    assert work("--systems", "nat-best,ar-mmi-rl") == ["nat-fast", "average", "critic", *LATER[1:]]
    assert "mmi_dag_tiny" in trainings(calls)["run/dag"]


def test_augmented_pairs_get_updates_of_their_own_which_a_resumed_run_keeps(train, calls, tmp_path):
    write_corpus(
        tmp_path / "text", {"train": pairs(1200, 1), "valid": pairs(20, 2), "test": pairs(20, 3)}
    )
    updates = []
    for flag in ("--no-augment", "--augment"):
        train(*HERE, flag)
        updates.append(int(value(trainings(calls)["run/dag"], "max-update")))
    assert updates[1] == round(1.2 * updates[0])
    assert "done al" in train(*HERE)["dag"]


@pytest.mark.parametrize(
    ("flags", "is_shallow"),
    [
        ([], True),
        (["--kind", "dialogue", "--min-conversations", 1], False),
        (["--recipe", "translation"], False),
        (["--dag-flags=--decoder-layers 2"], False),
    ],
)
def test_a_graph_for_translation_has_a_shallow_decoder_and_more_updates(
    work, calls, monkeypatch, flags, is_shallow
):
    monkeypatch.setitem(DEFAULTS.sizes, "tiny", replace(DEFAULTS.sizes["tiny"], passes=10**6))
    work(*flags, "--no-augment")
    command = trainings(calls)["run/dag"]
    assert ("--encoder-layers 3 --decoder-layers 1" in command) == is_shallow
    assert value(command, "max-update") == ("3600" if is_shallow else "3000")


@pytest.mark.parametrize("system", [*SYSTEMS, "nat-counts"])
def test_every_system_can_be_planned(work, calls, system):
    assert work("--systems", system)[-3:] == LATER[1:]
    assert ("run/ar" in trainings(calls)) == bool(re.match("ar|.*(best|npd)|nat-mmi", system))


def test_a_stage_is_redone_when_its_flags_or_inputs_change(work, train, tmp_path):
    table = ["--recipe", "translation"]
    assert work(*table) == ["prepare", "counts", "lm", "ar", "distill", "dag", "nat", *LATER]
    assert work(*table, "--dag-flags", "--extra-vertices 8") == ["dag", *LATER]
    notes = train(*HERE, *table, "--dag-flags=--extra-vertices=9", "--nat-flags=--lr=1")
    assert "--extra-vertices is 9 and was 8" in notes["dag"] and "--lr is 1.0" in notes["nat"]
    assert len(list(tmp_path.glob("run/superseded/nat.*/nat/checkpoint_last.pt"))) == 1
    assert work("--stage", "lm", "--force") == ["lm"]
    (tmp_path / "text/valid.src").write_text("other\n")
    assert len(work(*table)) == 11


def test_spelling_and_the_machine_redo_nothing(work, tmp_path):
    work("--lr", "4e-3", "--dropout", 0.2, "--updates", 30)
    same = ["--max-update=30", "--dropout=0.20"]
    (tmp_path / "link").symlink_to("text")
    shutil.copytree(tmp_path / "text", tmp_path / "zipped")
    for path in list((tmp_path / "zipped").iterdir()):
        Path(f"{path}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    for data in ("text/", "./text", tmp_path / "text", "link", "zipped"):
        assert work(*same, "--data", data, "--out", "./run/") == []
    assert work(*same, "--workers", 4, "--log-interval", 3, "--num-workers", 2, "--seed", 1) == []
    (tmp_path / "run").rename(tmp_path / "moved")
    assert work(*same, "--out", "moved", "--size", "TINY") == []


def test_a_prepared_run_needs_its_text_no_more(work, train, tmp_path):
    work()
    shutil.rmtree(tmp_path / "text")
    assert set(train("--out", "run").values()) == {"done already"}
    assert work("--stage", "dag") == []


def test_a_flag_that_is_changed_back_costs_no_training(work, calls, tmp_path):
    work()
    (tmp_path / "run/dag/mine").touch()
    work("--lr", 1)
    assert not (tmp_path / "run/dag/mine").exists()
    calls.clear()
    work()
    assert (tmp_path / "run/dag/mine").exists() and not trainings(calls)


def test_data_that_is_changed_back_is_planned_for_as_before(work, train, calls, tmp_path):
    work()
    write_corpus(tmp_path / "more", {"train": pairs(8000, 1), "valid": pairs(9, 2)})
    work("--data", "more")
    calls.clear()
    work()
    assert not trainings(calls) and set(train("--out", "run").values()) == {"done already"}


def test_a_wrong_flag_is_refused_before_anything_moves(work, tmp_path):
    work()
    write_corpus(tmp_path / "run/data-bin/mine")
    for flags, cause in (
        (["--lrr", 1], "takes --lrr 1"),
        (["--dropout", "much"], "--dropout"),
        (["--systems", "ar", "--extra-vertices", 3], "--dag-flags"),
        (["--systems", "dog"], "no system"),
        (["--stage", "dog"], "no stage"),
        (["--teacher", "dag"], "AR system"),
        (["--save-dir", "there"], "drop --save-dir"),
        (["--init", "run"], "overwritten"),
        (["--out", "a:b"], "':'"),
        (["--out", "new", "--stage", "dag"], "needs prepare"),
        (["--data", "run/data-bin/mine"], "lies in"),
    ):
        assert re.search(cause, refusal("train", *HERE, *flags))
    assert not any((tmp_path / name).exists() for name in ("run/superseded", "a:b", "new"))


def test_a_flag_that_no_stage_takes_is_named(work, caplog):
    work("--teacher-flags", "--beam 2")
    assert "no stage of this plan takes --teacher-flags" in caplog.messages


def test_a_failed_stage_resumes_in_place(work, train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/fail").write_text("dag")
    refusal("train", "--cpu", *HERE)
    (tmp_path / "run/fail").unlink()
    assert train(*HERE)["dag"] == "resuming" and not (tmp_path / "run/superseded").exists()


def test_deleted_output_is_made_again(work, tmp_path):
    work()
    (tmp_path / "run/lm.arpa").unlink()
    assert work() == ["lm", *LATER[1:]]


def test_new_data_sets_aside_the_models_that_the_plan_lacks(work, tmp_path):
    work("--systems", "ar")
    write_corpus(tmp_path / "text", {"train": pairs(500, 9)})
    work()
    assert not (tmp_path / "run/ar").exists() and list(tmp_path.glob("run/superseded/ar.*/ar"))


def test_files_that_no_stage_made_are_left_alone(work, train, run):
    assert "not made by a stage" in refusal("train", *HERE)
    notes = train("--out", run, "--data-bin", run / "data-bin", "--stage", "prepare,dag")
    assert list(notes) == ["prepare", "dag"] and not (run / "superseded").exists()


def test_a_token_mmi_teacher_uses_the_counted_table(work, calls):
    done = work("--teacher", "ar-token-mmi", "--systems", "dag")
    assert done[:6] == ["prepare", "counts", "lm", "ar", "distill", "dag"]
    assert trainings(calls)["run/dag"].startswith("fairseq-train run/data-bin-distilled ")
    assert "mmi-nat tune run --systems ar-token-mmi --lines 8 --metric bleu --cpu" in calls


def test_dialogue_is_recognised_and_gets_its_own_graph(work, calls, tmp_path):
    chats = [(x, y) for (x, _), (y, _) in zip(pairs(90, 1), pairs(90, 2), strict=True)]
    write_corpus(tmp_path / "text", {"train": chats})
    work()
    assert "--vertices-per-token 0" in trainings(calls)["run/dag"] and "reader" in calls[-2]
    work("--kind", "translation")
    assert "--vertices-per-token" not in trainings(calls)["run/dag"] and "bleu" in calls[-2]


def test_a_small_corpus_gets_fewer_updates_and_dropout(work, calls, tmp_path):
    write_corpus(tmp_path / "text", {"train": pairs(8000, 1)})
    work()
    own = trainings(calls)["run/dag"]
    assert 100 < int(value(own, "max-update")) < 400 and value(own, "dropout") == "0.1"
    work("--recipe", "translation", "--systems", "dag")
    table = trainings(calls)["run/dag"]
    assert (value(table, "max-update"), value(table, "dropout")) == ("3000", "0")


def test_another_schedule_drops_the_flags_of_ours(work, calls):
    work("--lr-scheduler", "inverse_sqrt", "--optimizer", "sgd")
    assert not re.search("total-num-update|adam-betas|muon", trainings(calls)["run/dag"])


def planned(*flags):
    script = mmi_nat("train", *HERE, "--dry-run", *flags).replace("=", " ")
    return next(line for line in script.splitlines() if "fairseq-train" in line), script


@pytest.mark.parametrize("workers", [1, 8, 64])
def test_the_papers_batch_is_the_same_on_any_number_of_gpus(train, tmp_path, workers):
    write_corpus(tmp_path / "text")
    flags = ["--size", "paper", "--systems", "nat", "--teacher", "none", "--seed", 7]
    call, script = planned(*flags, "--gpus", 8, "--workers", workers)
    tokens, batches = (int(value(call, name)) for name in ("max-tokens", "update-freq"))
    assert tokens * batches * workers == pytest.approx(100_000, rel=0.01)
    assert all(f in call for f in ("--arch mmi_nat ", "--fp16", "--dropout 0.2", "--seed 7"))
    assert call.startswith("torchrun") == (workers > 1) and value(call, "num-workers") != "0"
    assert re.search("mmi-nat tune .* --fp16", script) and not (tmp_path / "run").exists()


@pytest.mark.parametrize(("flags", "longest"), [([], 256), (["--max-positions", 700], 700)])
def test_a_batch_holds_the_longest_sentence_however_many_workers(train, tmp_path, flags, longest):
    write_corpus(tmp_path / "text")
    call, _ = planned("--gpus", 8, "--workers", 64, "--batch-tokens", 100, *flags)
    assert int(value(call, "max-tokens")) == int(value(call, "max-tokens-valid")) == longest


@pytest.mark.parametrize("able", [True, False])
def test_bf16_is_used_where_the_cpu_has_it(train, tmp_path, monkeypatch, able):
    write_corpus(tmp_path / "text")
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"amx_bf16": able})
    assert ("--cpu-autocast" in planned("--cpu")[0]) == able
    assert "--cpu-autocast" not in planned("--cpu", "--fp32")[0]
