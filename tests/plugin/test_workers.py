"""Two gloo workers under fairseq's default pytorch_ddp, which fails on an unused parameter."""

import json
import logging
import os
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest
import torch

from fairseq_mmi_nat.models.checkpoints import read_checkpoint
from fairseq_mmi_nat.run.train.launch import _cause

from commands import SMALL, train, training_flags
from synthetic import ANIMALS, THINGS, pairs, prepare

HERE = Path(__file__).parent
# Seven batches, so a worker gets a dummy one. In one of them no target fits its graph.
ROWS = [*pairs(48, 1), *((animal, " ".join(THINGS)) for animal in ANIMALS[:8])]
COMMON = ["--batch-size", 8, "--adam-eps", 1e-3, "--log-format", "json", "--log-interval", 1]
DAG, NAT, AR = (["--arch", f"mmi_{name}_tiny", *SMALL] for name in ("dag", "nat", "ar"))
DAG += ["--extra-vertices", 4]
MUON, HALF = ["--optimizer", "muon"], ["--fp16", "--fp16-no-flatten-grads"]
BOTH = ["--backward-models", "transformer,lexical"]
# Without random draws, so that one worker gives the same.
EXACT = {
    "chain": [*NAT, "--backward-positions", 0],
    "graph": [*DAG, *MUON, *BOTH, "--backward-positions", 0, "--glancing", 0],
    "legacy": [*AR, "--direction", "forward", "--ddp-backend", "legacy_ddp"],
    # In these, the second worker has room for three pairs, or each passes its batches in parts.
    "scarce": [*DAG, "--backward-models=none", "--glancing=0", "--ddp-backend", "legacy_ddp"],
    "parts": [*DAG, "--backward-models=none", "--glancing=0", "--max-batch-cost", 30],
}
# A name in capitals stands for that case's checkpoint.
VARIANTS = {
    "glancing-graph": [*DAG, *MUON, *HALF, "--fp16-init-scale", 2**14],
    "dialogue-graph": [*DAG, "--backward-models=none", "--vertices-per-token=0", "--update-freq=2"],
    "contrastive": [*DAG, *MUON, "--backward-models=contrastive", "--contrastive-pairs=4"],
    "frozen-graph": [*DAG, *MUON, *BOTH, "--frozen-forward", "GRAPH"],
    "glancing": [*NAT, *MUON, "--glancing=1", "--mask-predict=0.5", "--backward-models=lexical"],
    "mask-predict": [*NAT, *HALF, "--mask-predict=1", "--backward-models=transformer"],
    "all-revealed": [*NAT, "--scheduled-sampling=1", "--backward-models=none"],
    "frozen-chain": [*NAT, "--frozen-forward", "CHAIN"],
    "sampling": [*AR, *MUON, "--scheduled-sampling=0.5", "--scheduled-sampling-updates=3"],
    "backward": [*AR, "--direction=backward", "--update-freq=3"],
    "critic": ["--arch=mmi_critic", "--critic-dim=8", *MUON, "--frozen-pair", "SAMPLING"],
}


def logged(text):
    lines = [line for line in text.splitlines() if '"update"' in line]
    records = [json.loads(line[line.index("{") :]) for line in lines]
    kept = ("loss", "gnorm", "too_long", "bsz")
    return [{k: float(v) for k, v in r.items() if k.endswith(kept) and v} for r in records]


def check_equals_one_worker(data, folder, flags, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO):
        for updates in (2, 4):  # resumed too, since fairseq then draws its batches anew
            single = train(data, folder / "one", updates, *COMMON, *flags, "--update-freq", 4)
    found, expected = (read_checkpoint(p)["model"] for p in (folder / single.name, single))
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-5)
    records = logged(caplog.text)
    assert [record["bsz"] for record in records] == [32, 24] * 2
    assert logged((folder / "0.log").read_text()) == [pytest.approx(r, abs=2e-3) for r in records]


def test_every_kind_of_model_trains_and_resumes_with_two_workers(tmp_path, caplog):
    """One test, since the processes of pytest would each start a fixture's workers again."""
    data = prepare(tmp_path, {"train": ROWS, "valid": pairs(3, 2)})
    paths = {name.upper(): tmp_path / name / "checkpoint_last.pt" for name in EXACT | VARIANTS}
    runs = [(name, n, [*own, "--update-freq=2"]) for name, own in EXACT.items() for n in (2, 4)]
    runs += [(name, 5, [paths.get(x, x) for x in own]) for name, own in VARIANTS.items()]
    runs += [("scarce-eager", 1, DAG)]  # last, since it ends both workers
    shared = [*COMMON, "--distributed-world-size", 2, "--distributed-backend", "gloo"]
    plan = [
        (tmp_path / name, list(map(str, training_flags(data, tmp_path / name, n, *shared, *own))))
        for name, n, own in runs
    ]
    (tmp_path / "plan.json").write_text(json.dumps(plan, default=str))
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    launch += ["--local-addr=127.0.0.1", "--nproc-per-node=2", HERE / "two_workers.py"]
    path = os.pathsep.join([str(HERE.parent), os.environ["PYTHONPATH"]])
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}
    done = subprocess.run(
        [*launch, tmp_path / "plan.json"], env=environment, capture_output=True, timeout=900
    )
    errors = done.stderr.decode()
    cause = reduce(lambda earlier, line: _cause(line, earlier), errors.splitlines(), "")
    assert done.returncode and cause.startswith("a worker ran out of memory"), errors[-6000:]
    assert "memory ran out in training" in (tmp_path / "scarce/1.log").read_text()

    for name in EXACT | VARIANTS:
        first, second = (torch.load(tmp_path / name / f"{rank}.pt") for rank in (0, 1))
        for key in [key for key in first if key.endswith("heads.offset")]:
            assert first.pop(key) != second.pop(key)  # a mean over each worker's own draws
        torch.testing.assert_close(first, second, rtol=0, atol=0, msg=name)
        records = logged((tmp_path / name / "0.log").read_text())
        assert len(records) >= 4 and 0 < sum(r["gnorm"] for r in records) < 1e4, name
    log = (tmp_path / "glancing-graph/0.log").read_text()
    assert "overflow detected" in log and max(r["too_long"] for r in logged(log)) >= 0.5
    for name, flags in EXACT.items():
        check_equals_one_worker(data, tmp_path / name, flags, caplog)
