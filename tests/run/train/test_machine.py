"""`train` plans for the devices that fairseq will find, and names what ended a stage."""

import re
from types import SimpleNamespace

import pytest

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.run.train.launch import Command, Launcher

from commands import mmi_nat, refusal
from synthetic import write_corpus

TRAIN = ["train", "--data", "text", "--out", "run"]


@pytest.fixture
def gpus(monkeypatch, tmp_path, calls):
    """Set what torch counts, and whether it can use them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    write_corpus(tmp_path / "text")

    def install(count, usable=True):
        monkeypatch.setattr("torch.cuda.device_count", lambda: count)
        monkeypatch.setattr("torch.cuda.is_available", lambda: usable and count > 0)

    return install


def training(calls):
    return next(call for call in calls if "fairseq-train" in call)


@pytest.mark.parametrize(
    ("count", "usable", "flags", "words"),
    [
        (0, True, ["--gpus", 1], "more than the 0 .* give --cpu"),
        (2, False, ["--gpus", 1], "more than the 0"),
        (2, True, ["--gpus", 3], "give at most 2"),
        (0, True, ["--gpus", 2, "--launcher", "srun"], "more than the 0"),  # tuning runs here
        (2, True, ["--workers", 3], "need a GPU each"),
        (2, True, ["--gpus", 1, "--cpu"], "contradicts"),
    ],
)
def test_gpus_that_are_not_there_are_refused(gpus, tmp_path, count, usable, flags, words):
    gpus(count, usable)
    assert re.search(words, refusal(*TRAIN, *flags)) and not (tmp_path / "run").exists()


def test_a_refusal_names_the_variable_that_hides_gpus(gpus, monkeypatch):
    gpus(1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert "CUDA_VISIBLE_DEVICES=3" in refusal(*TRAIN, "--gpus", 2)


@pytest.mark.parametrize(("usable", "words"), [(True, "size 2 --fp16"), (False, "size 1 --cpu")])
def test_all_gpus_that_torch_can_use_are_taken(gpus, calls, usable, words):
    gpus(2, usable)
    mmi_nat(*TRAIN, "--stage", "prepare,dag")
    assert words in training(calls)


def test_gpus_need_not_be_where_no_stage_uses_them(gpus, calls, caplog):
    gpus(0)
    mmi_nat(*TRAIN, "--gpus", 8, "--stage", "prepare,counts,lm")
    mmi_nat(*TRAIN, "--gpus", 8, "--stage", "dag", "--launcher", "srun")
    assert training(calls).startswith("srun") and "another machine" not in caplog.text
    mmi_nat(*TRAIN, "--gpus", 8, "--dry-run")
    assert "another machine" in caplog.text


def test_fp16_on_a_cpu_is_called_that_and_not_mixed_with_bf16(gpus, calls, monkeypatch, caplog):
    gpus(0)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"amx_bf16": True})
    mmi_nat(*TRAIN, "--fp16", "--stage", "prepare,dag")
    assert "on the CPU in fp16" in caplog.text and "--cpu-autocast" not in training(calls)


@pytest.mark.parametrize(
    ("flags", "cost"), [(["--batch-tokens", 700], ["700"]), (["--max-tokens", 9000], [])]
)
def test_batch_tokens_limit_the_cost_of_a_batch(gpus, calls, flags, cost):
    mmi_nat(*TRAIN, *flags, "--stage", "prepare,dag")
    assert re.findall(r"--max-batch-cost (\d+)", training(calls)) == cost


def test_windows_is_refused(gpus, monkeypatch):
    monkeypatch.setattr("fairseq_mmi_nat.cli.train.sys", SimpleNamespace(platform="win32"))
    assert "Windows" in refusal(*TRAIN) and "Windows" in refusal("stage", "run", "x", "--", "true")


@pytest.mark.parametrize(
    "script", ["kill -9 $$", "echo 'failed (exitcode: -9) local_rank: 1'; echo SomeError; exit 1"]
)
def test_a_killed_stage_points_to_memory(tmp_path, script):
    launcher = Launcher(tmp_path)
    with launcher.stage("dag"), pytest.raises(UserError, match="when memory runs out"):
        launcher.run(Command(["sh", "-c", script]))
