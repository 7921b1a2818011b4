"""Which stages run and with what flags, with stand-ins for the programs that they call."""

import re

import pytest

from synthetic import write_corpus


@pytest.fixture
def dry(recipe, programs, tmp_path):
    """Run the translation recipe, and return the stages that it did."""
    write_corpus(tmp_path / "text")
    programs("mmi-nat", 'echo "$*" >>commands')
    programs("fairseq-generate", "echo D-0")
    programs("fairseq-train", 'echo "$*" >>calls; [[ ! -e killed ]]')
    programs("torchrun", 'echo "torchrun $*" >>calls')

    def call(*flags, **more):
        done = recipe("wmt/run.sh", "--data", "text", "--out", "run", *flags, **more)
        return re.findall(r"^== (\S+)$", done.stderr, re.M)

    return call


def test_a_stage_is_redone_when_its_flags_or_inputs_change(dry, tmp_path):
    later = ["average", "tune", "decode", "report"]
    first = ["prepare", "counts", "lm", "ar", "distill"]
    assert dry() == [*first, "dag", "nat", *later]
    assert dry() == dry("--workers", 2) == []
    assert dry(DAG_FLAGS="--extra-vertices 8") == ["dag", *later]
    assert dry(NAT_FLAGS="--relative-clip 2") == ["dag", "nat", *later]
    assert len(list(tmp_path.glob("run/superseded/nat.*/nat/train.log"))) == 1
    assert dry("--stage", "lm", "--force") == ["lm"]
    (tmp_path / "text/valid.src").write_text("other\n")
    assert len(dry()) == 11


def start_as_the_first_edition(dry, tmp_path):
    dry("--stage", "prepare")
    (tmp_path / "run/stages/edition").unlink()


def test_a_token_mmi_teacher_uses_the_counted_table(dry, tmp_path):
    done = dry("--teacher", "ar-token-mmi", "--systems", "dag")
    assert done[:6] == ["prepare", "counts", "lm", "ar", "distill", "dag"]
    calls = (tmp_path / "calls").read_text().splitlines()
    assert all("--optimizer muon" in call for call in calls)
    assert calls[1].startswith("run/data-bin-distilled ") and "--arch mmi_dag_tiny" in calls[1]


def test_a_run_of_the_first_edition_keeps_its_optimiser_and_systems(dry, tmp_path):
    start_as_the_first_edition(dry, tmp_path)
    assert dry()[:5] == ["lm", "ar", "distill", "nat", "nat-fast"]
    calls = (tmp_path / "calls").read_text()
    assert "muon" not in calls and "--lr 3e-3" in calls and "--max-update 2200" in calls


def test_there_a_token_mmi_teacher_gets_a_lexical_model_from_the_raw_pairs(dry, tmp_path):
    start_as_the_first_edition(dry, tmp_path)
    flags = ("--teacher", "ar-token-mmi", "--systems", "nat-best")
    assert dry(*flags)[:5] == ["lm", "ar", "lexical", "distill", "nat-fast"]
    calls = [call.split() for call in (tmp_path / "calls").read_text().splitlines()]
    data = {call[call.index("--save-dir") + 1]: call[0] for call in calls}
    assert data["run/lexical"] == "run/data-bin"
    assert data["run/nat-fast"] == "run/data-bin-distilled"
    # ar-token-mmi prefers that folder, so it must follow the data under any later teacher.
    (tmp_path / "text/valid.src").write_text("other\n")
    done = dry("--teacher", "none", "--systems", "ar-token-mmi")
    assert "lexical" in done and "nat-fast" not in done


def test_the_teachers_flags_replace_its_tuning(dry, tmp_path):
    dry("--stage", "distill", TUNE_LINES="500")
    assert dry("--stage", "distill", TEACHER_FLAGS="--beam 3") == ["distill"]
    assert (tmp_path / "commands").read_text().splitlines() == [
        "tune run --system ar --lines 500",
        "distill run --system ar",
        "distill run --system ar --beam 3",
    ]


def test_a_killed_stage_resumes_in_place(dry, tmp_path):
    (tmp_path / "killed").touch()
    assert dry(status=1) == ["prepare", "counts", "lm", "ar"]
    (tmp_path / "killed").unlink()
    assert dry()[0] == "ar" and not (tmp_path / "run/superseded").exists()


def test_another_runs_folder_is_left_alone(dry, tmp_path):
    (tmp_path / "run/data-bin").mkdir(parents=True)
    assert dry(status=1) == []


@pytest.mark.parametrize("workers", [1, 8, 64])
def test_the_papers_batch_is_the_same_on_any_number_of_gpus(dry, tmp_path, workers):
    dry("--size", "paper", "--workers", workers, "--stage", "nat", "--seed", 7, GPUS="8")
    call = (tmp_path / "calls").read_text()
    tokens, batches = (
        int(re.search(f"--{n} (\\d+)", call)[1]) for n in ("max-tokens", "update-freq")
    )
    assert tokens * batches * workers == pytest.approx(100_000, rel=0.01)
    assert all(f in call for f in ("--arch mmi_nat ", "--fp16", "--dropout 0.2", "--seed 7"))
    assert call.startswith("torchrun") == (workers > 1)


def test_a_failed_download_leaves_nothing_that_looks_finished(recipe, mirror, tmp_path):
    done = recipe("wmt/run.sh", "--out", "run", "--mirror", mirror[1], status=1)
    assert "cannot download" in done.stderr and not list(tmp_path.glob("run/downloads/*.gz"))


def test_slurm_jobs_form_a_chain_and_launch_through_torchrun(recipe, programs, tmp_path):
    programs("sbatch", 'echo "$MMI_STAGES $*" >>jobs; wc -l <jobs')
    programs("scontrol", "echo first; echo second")
    programs("show", 'echo "$LAUNCHER | $*"')
    recipe("slurm.sbatch", "show", "--out", "run", NODES="2")
    jobs = (tmp_path / "jobs").read_text().splitlines()
    assert all(f"afterok:{n}" in job for n, job in enumerate(jobs[1:], 1))
    assert [("--gpus-per-node" in job) for job in jobs] == [0, 0, 1, 1, 1, 0, 1]
    job = {"SLURM_JOB_NODELIST": "x", "SLURM_JOB_NUM_NODES": "2", "SLURM_JOB_ID": "5"}
    shown = recipe("slurm.sbatch", "show", MMI_STAGES="ar", **job).stdout
    assert "--nnodes 2" in shown and "first:29500" in shown and "--stage ar --workers 16" in shown
