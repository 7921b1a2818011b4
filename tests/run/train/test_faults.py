"""Kills, second commands, links and leftovers: nothing is lost, and nothing is done twice."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest

from fairseq_mmi_nat.common.locking import lock_run
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models.checkpoints import read_checkpoint

from commands import SMALL, mmi_nat, refusal
from synthetic import pairs, write_corpus

QUICK = [*SMALL, "--encoder-layers", 1, "--decoder-layers", 1, "--max-tokens", 128]


def weights(run, model):
    state = read_checkpoint(run / model / "checkpoint_average.pt")["model"]
    return {name: value.tolist() for name, value in state.items()}


def is_free(run):
    try:
        with lock_run(run):
            return True
    except UserError:
        return False


def wait_until_free(run):
    """A killed command's training and loaders hold the lock until they have ended too."""
    deadline = time.monotonic() + 120
    while not is_free(run):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def die_at_a_new_write(journal):
    """Kill this process when it is about to finish a file that no earlier one died on."""
    seen = journal.read_text().splitlines()

    def mortal(write, harm):
        def call(source, target, **flags):
            name = f"{write.__name__} {re.sub(r'[.][0-9]+([.]old)?[.]partial', '', str(target))}"
            if name not in seen and "killed" in name:
                harm(target)
                journal.write_text("\n".join([*seen, name]))
                os.kill(os.getpid(), signal.SIGKILL)
            return write(source, target, **flags)

        return call

    os.replace, os.rename = (mortal(move, str) for move in (os.replace, os.rename))
    shutil.copyfile = mortal(shutil.copyfile, lambda target: Path(target).write_bytes(b""))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_run_killed_at_every_write_ends_like_one_that_was_not(train, in_process, tmp_path):
    write_corpus(tmp_path, {"all": pairs(200, 1)})
    flags = ["--data", "all", "--updates", 4, *QUICK, "--tune-lines", 2, "--teacher", "ar"]
    flags += ["--teacher-flags", "--beam 1 --max-len-b 4", "--systems", "dag-mmi"]
    stages = train(*flags, "--out", "whole")
    journal = tmp_path / "journal"
    journal.touch()
    for _ in range(200):
        if not (child := os.fork()):
            try:
                die_at_a_new_write(journal)
                train(*flags, "--out", "killed")
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
            break
        wait_until_free(tmp_path / "killed")
    deaths, whole, killed = journal.read_text(), tmp_path / "whole", tmp_path / "killed"
    assert status == 0, deaths
    assert len(stages) == 11 and all(f"stages/{name}.json" in deaths for name in stages)
    assert "copyfile killed/dag/.checkpoint_last.pt" in deaths
    assert all(weights(killed, model) == weights(whole, model) for model in ("ar", "dag"))
    for name in ("lm.arpa", "tuned.json", "output/test.dag-mmi.txt", "results.json"):
        assert (killed / name).read_text() == (whole / name).read_text()
    assert not (killed / "superseded").exists() and not list(killed.rglob("*.partial"))


def test_a_run_is_locked_until_its_command_and_its_training_are_dead(tmp_path):
    write_corpus(tmp_path / "text")
    run, program = tmp_path / "run", Path(sys.executable).with_name("mmi-nat")
    flags = ["train", "--data", tmp_path / "text", "--out", run, "--cpu", "--systems", "ar"]
    flags += ["--updates", 10**7, "--save-interval-updates", 2, *QUICK]
    with subprocess.Popen([program, *map(str, flags)]) as first:
        try:
            while not (run / "ar/checkpoint_last.pt").exists() and first.poll() is None:
                time.sleep(0.05)
            for second in (flags, ["lm", run], ["tune", run], ["stage", run, "mine", "true"]):
                assert "another command is writing" in refusal(*second)
            assert "== ar: resuming" in mmi_nat(*flags, "--dry-run")
        finally:
            first.kill()
    wait_until_free(run)
    assert read_checkpoint(run / "ar/checkpoint_last.pt")["model"]


def test_single_steps_share_a_run_but_keep_train_out(run, monkeypatch):
    (run / ".lock").touch()
    with lock_run(run, shared=True):
        monkeypatch.delenv("MMI_NAT_HELD_RUNS")  # as another command sees it
        mmi_nat("counts", run)
        assert "another command" in refusal("train", "--out", run)
    assert (run / "counts.npz").exists() and is_free(run)


def test_a_linked_data_bin_is_filled_and_never_emptied(train, in_process, tmp_path):
    text = write_corpus(tmp_path / "text")
    disk, link = tmp_path / "big disk", tmp_path / "run/data-bin"
    for folder in (disk, link.parent):
        folder.mkdir()
    link.symlink_to(disk)
    train("--data", "text", "--out", "run", "--stage", "prepare")
    assert link.is_symlink() and (stored := (disk / "dict.src.txt").read_bytes())
    mmi_nat("prepare", *text, "--out", "run", "--vocab-size", 40, "--overwrite")
    assert (disk / "dict.src.txt").read_bytes() == stored != (link / "dict.src.txt").read_bytes()


def test_leftovers_of_a_process_with_the_same_number_do_no_harm(data, tmp_path):
    leftover = tmp_path / f"new/.data-bin.{os.getpid()}.partial"
    shutil.copytree(data, leftover)
    (leftover / "stale").touch()
    mmi_nat("prepare", "--data-bin", data, "--out", tmp_path / "new")
    assert {path.name for path in (tmp_path / "new").iterdir()} == {"data-bin"}
    assert not (tmp_path / "new/data-bin/stale").exists()
