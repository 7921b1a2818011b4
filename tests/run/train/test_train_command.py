"""`mmi-nat train` with real training."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fairseq_mmi_nat.common.progress import StageBar
from fairseq_mmi_nat.evaluation.left_out import LeftOut
from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.run.defaults import DEFAULTS
from fairseq_mmi_nat.run.folder import Run
from fairseq_mmi_nat.run.loading import open_run
from fairseq_mmi_nat.run.steps.report_left_out import left_out

import desk
from commands import SMALL, mmi_nat, refusal
from synthetic import pairs, write_corpus

QUICK = [*SMALL, "--encoder-layers", 1, "--decoder-layers", 1]
HERE = ["--data", "text", "--out", "run"]


def updates(path):
    return read_checkpoint(path)["optimizer_history"][-1]["num_updates"]


def test_the_terminal_gets_bars_and_the_report_and_the_logs_the_rest(
    train, tmp_path, monkeypatch, capfd, caplog
):
    shown = []
    monkeypatch.setattr(StageBar, "show", lambda _, *step: shown.append(step))
    too_long = [(source, "bell " * 30) for source in ("ant", "bee", "cat", "dog")]
    write_corpus(tmp_path / "text", {"train": [*pairs(297, 1), *too_long]})
    run = Path("the 'first' run, é [$1]")
    train("--data", "text", "--out", run, "--updates", 60, *QUICK, "--tensorboard-logdir", "board")
    *_, last = (step for step in shown if step[0] == "dag")
    assert last[1:4] == ("updates", 60, 60) and "loss " in last[4] and "valid " in last[4]
    assert ("dag-mmi", "lines", 15, 15) in shown
    assert capfd.readouterr().err == "" and "too long for their graphs" in caplog.text
    assert "saw only" not in caplog.text
    counted = json.loads((run / "results.json").read_text())["dag-mmi"]["left_out"][0]
    assert f"{counted['too_long_for_graph']} of {counted['pairs']} training targets" in caplog.text
    for report in (train.output, (run / "report.html").read_text()):
        assert f"dag had {counted['too_long_for_graph']} left out as too long" in report
    assert "train_inner" in (run / "dag/train.log").read_text()
    assert train.output.startswith("System") and "mmi-nat decode 'the " in train.output
    assert list(json.loads((run / "results.json").read_text())) == ["dag-mmi", "human"]
    assert open_run(Run.open(run), None, {}).options().counts_score == "sentence"
    board = EventAccumulator("board/dag/train_inner").Reload()
    assert board.Scalars("forward_loss")[-1].step == 60


def test_a_help_desk_is_tuned_decoded_and_reported_within_its_reply_set(
    train, in_process, tmp_path, caplog
):
    desk.write_corpus(tmp_path / "text")
    Path("replies.txt").write_text("\n".join(desk.REPLIES))
    train(*HERE, *QUICK, "--updates", 10, "--kind", "dialogue", "--replies", "replies.txt")
    assert "does not change" not in caplog.text
    assert json.loads(Path("run/tuned.json").read_text())["systems"]["dag-mmi"]["metric"] == "hits"
    assert set(Path("run/output/test.dag-mmi.txt").read_text().splitlines()) <= set(desk.REPLIES)
    assert "retrieval" in train.output and "hit_at_3" in Path("run/results.json").read_text()
    mmi_nat("report", "run", "--reuse", "--kind", "dialogue", "--replies", "none")
    assert "--replies does not change" in caplog.text


def test_neither_a_reply_set_nor_a_deleted_encoder_retrains_a_graph(train, in_process, tmp_path):
    desk.write_corpus(tmp_path / "text")
    Path("replies.txt").write_text("\n".join(desk.REPLIES))
    flags = [*HERE, *QUICK, "--updates", 2, "--kind", "dialogue", "--stage", "prepare,dag"]
    train(*flags)
    assert train(*flags, "--replies", "replies.txt")["dag"] == "done already"
    flags += ["--encoder", desk.write_encoder(tmp_path / "bert")]
    assert train(*flags)["dag"].startswith("afresh")
    shutil.rmtree("bert")
    assert train(*flags)["dag"] == "done already"


def test_a_contrastive_model_learns_from_real_replies_at_every_size(train, tmp_path):
    desk.write_corpus(tmp_path / "text")
    flags = [*HERE, "--kind", "dialogue", "--size", "small", "--dry-run"]
    for model, is_taught in (("counts", True), ("contrastive", False)):
        train(*flags, "--backward-model", model)
        assert ("mmi-nat distill" in train.output) == is_taught


def test_a_failure_names_its_cause_and_its_log(train, tmp_path):
    write_corpus(tmp_path / "text")
    message = refusal("train", *HERE, "--systems", "ar", "--embed-dim", 33)
    assert "stage ar failed: --embed-dim must be even" in message and "run/ar/train.log" in message


def test_the_dry_run_is_a_script_that_makes_the_run(train, tmp_path):
    write_corpus(tmp_path / "text")
    train(*HERE, "--out", "my run", "--dry-run", "--systems", "ar", "--updates", 4, *QUICK)
    assert not (tmp_path / "my run").exists()
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", "-e"], input=train.output, text=True, env=os.environ | path, check=True)
    assert len((tmp_path / "my run/output/test.ar.txt").read_text().splitlines()) == 13
    assert (tmp_path / "my run/report.html").exists()


def test_minutes_become_updates_that_the_schedule_follows(train, tmp_path, caplog):
    write_corpus(tmp_path / "text", {"train": pairs(30_000, 1), "valid": pairs(9, 2)})
    flags = [*HERE, "--systems", "ar", "--minutes", 0.01, *QUICK, "--stage", "prepare,ar"]
    train(*flags)
    fitted = json.loads((tmp_path / "run/ar/timed.json").read_text())["updates"]
    state = read_checkpoint(tmp_path / "run/ar/checkpoint_last.pt")
    assert updates("run/ar/checkpoint_last.pt") == fitted < 1000
    assert state["cfg"]["lr_scheduler"]["total_num_update"] == fitted
    assert f"of the training pairs, in {fitted} of the " in caplog.text
    assert "give more --minutes" in caplog.text
    assert set(train(*flags).values()) == {"done already"}


def test_init_keeps_the_vocabulary_and_starts_from_the_weights(
    train, in_process, graph_run, tmp_path
):
    write_corpus(tmp_path / "text", {"train": pairs(40, 7), "valid": pairs(9, 8)})
    flags = [*HERE, "--init", graph_run, "--updates", 2]
    train(*flags)
    old, new = graph_run, tmp_path / "run"
    for name in ("dict.src.txt", "sentencepiece.model"):
        assert (old / "data-bin" / name).read_bytes() == (new / "data-bin" / name).read_bytes()
    assert all((old / x).read_bytes() != (new / x).read_bytes() for x in ("lm.arpa", "counts.npz"))
    assert updates(new / "dag/checkpoint_last.pt") == 2
    # Two updates could not have taught this.
    assert mmi_nat("decode", new, stdin="cat dog owl\n") == "cup drum oar\n"
    assert "--size tiny" in refusal("train", *flags, "--size", "base")


@pytest.mark.parametrize("resizes", [True, False])
def test_init_grows_the_graph_for_longer_targets_unless_the_run_began_without_that(
    train, in_process, frozen_graph, tmp_path, monkeypatch, resizes
):
    defaults = replace(DEFAULTS, init_resizes_graph=resizes)
    monkeypatch.setattr("fairseq_mmi_nat.run.train.train.DEFAULTS", defaults)
    rows = [(source, f"{target} " * 4) for source, target in pairs(30, 7)]
    write_corpus(tmp_path / "text", {"train": [*rows, *pairs(9, 9)], "valid": pairs(9, 8)})
    train(*HERE, "--init", frozen_graph, "--updates", 1, "--stage", "prepare,dag")
    (counts,) = left_out([Run(tmp_path / "run")], ["dag-mmi"])["dag-mmi"]
    assert ("none left out" in counts.sentence) == resizes


def test_the_report_counts_what_each_model_missed(train, in_process, tmp_path):
    rows = [*pairs(30, 7), ("ant", "bell " * 25), ("bee", "cup " * 35), ("cat " * 60, "cup " * 60)]
    write_corpus(tmp_path / "text", {"train": rows, "valid": pairs(9, 8)})
    flags = ["--max-positions", 50, "--max-tokens", 30, "--updates", 1, "--no-augment"]
    train(*HERE, *QUICK, *flags, "--systems", "nat", "--stage", "prepare,nat")
    (counts,) = left_out([Run(tmp_path / "run")], ["nat"])["nat"]
    assert counts == LeftOut("nat", 33, too_long_for_batch=2, length_out_of_reach=2, cut=1)


def test_init_trains_an_ar_pair_further(train, in_process, run, tmp_path):
    write_corpus(tmp_path / "text", {"train": pairs(40, 7), "valid": pairs(9, 8)})
    flags = ["--init", run, "--systems", "ar", "--updates", 2, "--stage", "prepare,ar"]
    train("--data", "text", "--out", "new", *flags)
    assert mmi_nat("decode", "new", stdin="cat dog owl\n") == "cup drum oar\n"


@pytest.mark.parametrize("tokens", [1, 60, 10**6])
def test_validation_takes_an_even_sample(run, tokens):
    task = open_run(Run(run), "ar", {}).task
    task.cfg.valid_tokens = tokens
    task.load_dataset("valid")
    thinned = task.dataset("valid")
    sizes = [int(thinned.num_tokens(row)) for row in range(len(thinned))]
    taken = [sizes[row] for row in thinned.ordered_indices()]
    assert sum(taken) == pytest.approx(min(tokens, sum(sizes)), abs=max(sizes))
    assert sum(taken) / len(taken) == pytest.approx(sum(sizes) / len(sizes), abs=1)


def test_a_bar_of_short_steps_ends_its_line(capsys):
    with StageBar("report") as bar:
        bar.show("evaluating", "lines", 90, 100)
        bar.show("resampling", "systems", 0, 2)
        bar.show("resampling", "systems", 2, 2)
    shown = capsys.readouterr().err
    assert shown.endswith("\n") and "2/2" in shown and "<-" not in shown
