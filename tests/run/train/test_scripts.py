"""The scripts under examples/: what they hand to `mmi-nat train`, and to SLURM."""

import os
import signal
import subprocess
import time
from pathlib import Path

from commands import mmi_nat, refusal
from synthetic import write_corpus

EXAMPLES = Path(__file__).parents[3] / "examples"
JOB = {"SLURM_JOB_NODELIST": "x", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "5"}


def test_a_recipes_variables_and_options_reach_their_stages(recipe, tmp_path):
    write_corpus(tmp_path / "text")
    variables = {"AR_FLAGS": "--lr 0.5", "DAG_FLAGS": "--extra-vertices 9", "GPUS": "2"}
    variables |= {"NAT_FLAGS": "--relative-clip 2", "TEACHER_FLAGS": "--beam 3", "VOCAB_SIZE": "77"}
    variables |= {"MAX_TOKENS": "256", "LAUNCHER": "srun it", "ADVERSARIAL_CONTEXTS": "33"}
    flags = ["--data=text", "--out", "run", "--dry-run", "--seed", 4, "--", "--dropout", 0.3]
    script = recipe("opensubtitles/run.sh", *flags, **variables).stdout
    stages = dict(part.replace("=", " ").split("\n", 1) for part in script.split("# == ")[1:])
    assert "--lr 0.5" in stages["ar"] and "--lr 0.5" not in stages["dag"]
    assert "--extra-vertices 9" in stages["dag"] and "--relative-clip 2" in stages["nat"]
    assert stages["nat"].startswith("srun it fairseq-train run/data-bin-distilled ")
    assert all(x in stages["nat"] for x in ("--update-freq 2", "--seed 4", "--dropout 0.3"))
    assert "CUDA_VISIBLE_DEVICES 1 mmi-nat distill run --system ar-token-mmi" in stages["distill"]
    assert "--beam 3" in stages["distill"] and "mmi-nat tune" not in stages["distill"]
    assert "--vocab-size 77" in stages["prepare"] and "--lines 8" in stages["tune"]
    assert "--adversarial 33" in stages["report"] and "critic" in stages


def test_romanian_gets_one_spelling(recipe, tmp_path):
    write_corpus(tmp_path / "run/text", langs=("ro", "en"))
    flags = ["--corpus", "wmt16-ro-en", "--out", "run", "--stage", "prepare", "--dry-run"]
    assert "--normalise=romanian" in recipe("wmt/run.sh", *flags).stdout


def test_a_failed_download_leaves_nothing_that_looks_finished(recipe, mirror, tmp_path):
    done = recipe("wmt/run.sh", "--out", "run", "--mirror", mirror[1], status=1)
    assert "cannot download" in done.stderr and not list(tmp_path.glob("run/downloads/*.gz"))


def test_a_download_that_cannot_resume_starts_again(recipe, mirror, tmp_path):
    for name in ("train", "val", "test_2016_flickr"):
        for lang in ("de", "en"):
            (mirror[0] / f"{name}.{lang}.gz").write_text("whole")
    (tmp_path / "run/downloads").mkdir(parents=True)
    (tmp_path / "run/downloads/val.de.gz.partial").write_text("wh")
    recipe("wmt/run.sh", "--out", "run", "--mirror", mirror[1], "--stage", "download")
    assert (tmp_path / "run/downloads/val.de.gz").read_text() == "whole"


def test_a_stage_of_ones_own_is_skipped_until_its_key_changes(tmp_path):
    stage = ["stage", tmp_path, "mine", "--writes", "out"]
    command = ["--", "sh", "-c", 'echo x >>"$0/out"; echo x >>"$0/runs"', tmp_path]
    for key in ("a", "a", "b"):
        mmi_nat(*stage, "--key", key, *command)
    assert (tmp_path / "runs").read_text() == "x\nx\n" and (tmp_path / "out").read_text() == "x\n"
    assert "status 3" in refusal(*stage, "--", "sh", "-c", "exit 3")
    assert "right in the run" in refusal("stage", tmp_path, "mine", "--writes", "..", "--", "true")


def test_decode_split_writes_the_held_out_set_in_order(recipe, run, tmp_path):
    script = tmp_path / "mine.sh"
    script.write_text(f'set -euo pipefail; . "{EXAMPLES}/stages.sh"; decode_split test ar --cpu')
    recipe(script, RUN=str(run))
    assert (run / "output/test.ar.txt").read_text() == mmi_nat(
        "decode", run, "--system", "ar", "--verbatim", "--input", run / "data-bin/text/test.src"
    )


def test_slurm_jobs_form_a_chain_and_launch_through_torchrun(recipe, programs, tmp_path):
    programs("sbatch", 'echo "$MMI_STAGES $*" >>jobs; wc -l <jobs')
    programs("scontrol", "echo first; echo second")
    programs("show", 'echo "$*"; exit "${STATUS:-0}"')
    recipe("slurm.sbatch", "show", "--out", "run", NODES="2")
    jobs = (tmp_path / "jobs").read_text().splitlines()
    assert all(f"afterok:{n}" in job for n, job in enumerate(jobs[1:], 1))
    assert [("--gpus-per-node" in job) for job in jobs] == [0, 0, 1, 1, 1, 0, 1]
    assert all("--mem " in job for job in jobs)
    shown = recipe("slurm.sbatch", "show", MMI_STAGES="ar", **JOB).stdout
    assert "--nnodes 2" in shown and "first:29500" in shown and "--stage ar --workers 16" in shown
    recipe("slurm.sbatch", "show", MMI_STAGES="ar", STATUS="3", status=3, **JOB)


def test_a_slurm_job_requeues_itself_before_its_time_limit(programs, tmp_path):
    assert "#SBATCH --signal=B:USR1@" in (EXAMPLES / "slurm.sbatch").read_text()
    programs("scontrol", 'echo "$*" >>asked; echo node')
    programs("work", "sleep 0.2; touch began; until grep -q requeue asked; do sleep 0.05; done")
    path = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}", "MMI_STAGES": "ar"}
    command = ["bash", EXAMPLES / "slurm.sbatch", "work"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | JOB | path) as job:
        while not (tmp_path / "began").exists() and job.poll() is None:
            time.sleep(0.05)
        job.send_signal(signal.SIGUSR1)
    assert "requeue 5" in (tmp_path / "asked").read_text() and job.returncode != 0
