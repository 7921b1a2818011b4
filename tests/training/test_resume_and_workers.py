import json
import logging
import os
import subprocess
import sys

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.checkpoints import read_checkpoint

from commands import SMALL, mmi_nat, train, training_flags
from synthetic import ANIMALS, pairs, prepare


def weights(path):
    return read_checkpoint(path)["model"]


SAMPLING = ["--scheduled-sampling", 0.5, "--scheduled-sampling-updates", 15]
GRAPH = ["--optimizer", "muon", "--backward-models", "transformer,lexical"]


@pytest.mark.parametrize(
    ("arch", "more"),
    [
        ("mmi_nat_tiny", SAMPLING),
        ("mmi_ar_tiny", SAMPLING),
        ("mmi_dag_tiny", [*GRAPH, "--glancing-updates", 15]),
    ],
)
def test_twenty_updates_equal_ten_and_ten(data, tmp_path, arch, more):
    flags = ["--arch", arch, *SMALL, "--dropout", 0.1, *more]
    whole = train(data, tmp_path / "whole", 20, *flags)
    train(data, tmp_path / "parts", 10, *flags)
    resumed = weights(train(data, tmp_path / "parts", 20, *flags))
    torch.testing.assert_close(resumed, weights(whole), rtol=0, atol=0)
    names = ("embedding.weight", "embed_tokens.weight", "output_projection.weight")
    tables = [value for key, value in resumed.items() if key.endswith(names)]
    assert len(tables) >= 4 and len({table.data_ptr() for table in tables}) == 1


def logged(text):
    lines = [line for line in text.splitlines() if '"forward_loss"' in line]
    records = [json.loads(line[line.index("{") :]) for line in lines]
    return [{k: float(v) for k, v in r.items() if "loss" in k or k == "gnorm"} for r in records]


@pytest.mark.parametrize(
    ("model", "term"),
    [
        (["--arch", "mmi_nat_tiny"], "length_loss"),
        (["--arch", "mmi_dag_tiny", *GRAPH, "--glancing", 0], "backward_lexical_loss"),
    ],
)
def test_two_workers_equal_update_freq_two_and_resume(data, tmp_path, caplog, model, term):
    flags = [*model, *SMALL, "--backward-positions", 0, "--adam-eps", 1e-3]
    flags += ["--log-format", "json", "--log-interval", 1, "--disable-validation"]
    with caplog.at_level(logging.INFO):
        single = train(data, tmp_path / "one", 4, *flags, "--update-freq", 2)
    flags += ["--distributed-world-size", 2, "--distributed-backend", "gloo"]
    flags += ["--ddp-backend", "legacy_ddp"]
    output = ""
    for updates in (2, 4):
        launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        launch += ["--local-addr", "127.0.0.1", "--nproc-per-node", 2, "-m", "fairseq_cli.train"]
        command = map(str, [*launch, *training_flags(data, tmp_path / "two", updates, *flags)])
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-3000:]
        output += done.stdout
    shared = weights(tmp_path / "two/checkpoint_last.pt")
    torch.testing.assert_close(shared, weights(single), rtol=0, atol=1e-5)
    expected = logged(caplog.text)
    assert len(expected) == 4 and {term, "backward_loss"} < set(expected[0])
    assert logged(output) == [pytest.approx(record, abs=2e-3) for record in expected]


def test_how_an_update_is_cut_into_batches_changes_nothing(tmp_path):
    data = prepare(tmp_path, {"train": pairs(64, 1), "valid": [("ant", "bell")]})
    flags = ["--arch", "mmi_nat_tiny", *SMALL, "--backward-positions", 0, "--adam-eps", 1e-3]
    whole = train(data, tmp_path / "whole", 1, *flags, "--batch-size", 64)
    cut = train(data, tmp_path / "cut", 1, *flags, "--batch-size", 24, "--update-freq", 3)
    torch.testing.assert_close(weights(cut), weights(whole), rtol=0, atol=1e-5)


def test_half_precision_stays_finite_at_the_shortest_and_longest_inputs(tmp_path):
    longest = " ".join(ANIMALS * 3)
    rows = [("ant", "arch"), (longest, longest), ("bee", longest), *pairs(20, 1)]
    data = prepare(tmp_path, {"train": rows, "valid": [("cat", "cup")]})
    flags = [*SMALL, "--max-positions", 32, "--fp16", "--fp16-no-flatten-grads"]
    flags += ["--fp16-init-scale", 4, "--scheduled-sampling", 0.5]
    for name, more in (("ar", []), ("nat", ["--glancing", 0.5])):
        path = train(data, tmp_path / name, 3, "--arch", f"mmi_{name}_tiny", *flags, *more)
        assert all(value.isfinite().all() for value in weights(path).values())
    mmi_nat("lm", tmp_path)
    for system in ("nat-mmi", "nat-fast", "nat-best"):
        hub = fairseq_mmi_nat.load(
            tmp_path, system, fp16=True, cpu=True, length_beam=1, top_tokens=2
        )
        assert next(hub.parameters()).dtype == torch.half
        for weight in (0.0, 1.0):
            reranking = {} if system == "nat-fast" else {"rerank_lambda": weight}
            found = hub.generate(["ant", longest], mmi_lambda=weight, **reranking)
            assert all(best.text and abs(best.score) < 1e5 for (best,) in found)


def test_bfloat16_training_learns_as_single_precision_does(data, tmp_path):
    flags = ["--arch", "mmi_nat_tiny", *SMALL, "--glancing", 0.5]
    plain, fast = (
        read_checkpoint(train(data, tmp_path / name, 5, *flags, *more))["extra_state"]["val_loss"]
        for name, more in (("plain", []), ("fast", ["--cpu-autocast"]))
    )
    assert fast == pytest.approx(plain, rel=0.03)


def test_a_graph_trains_in_half_precision_with_muon_and_reports_long_pairs(tmp_path, caplog):
    longest = " ".join(ANIMALS * 3)
    rows = [("ant", "arch"), (longest, longest), ("bee", longest), *pairs(20, 1)]
    data = prepare(tmp_path, {"train": rows, "valid": [("cat", "cup"), ("cat", longest)]})
    flags = ["--arch", "mmi_dag_tiny", *SMALL, "--max-positions", 32, "--optimizer", "muon"]
    flags += ["--fp16", "--fp16-init-scale", 4, "--log-format", "json", "--log-interval", 1]
    with caplog.at_level(logging.INFO):
        train(data, tmp_path / "dag", 2, *flags)
        state = read_checkpoint(train(data, tmp_path / "dag", 4, *flags))
    assert "1 of 23 training targets are too long" in caplog.text
    assert '"train_too_long": "0.043"' in caplog.text and '"valid_too_long": "0.5"' in caplog.text
    assert all(value.isfinite().all() for value in state["model"].values())
    kinds = {tuple(sorted(own)) for own in state["last_optimizer_state"]["state"].values()}
    assert kinds == {("momentum",), ("exp_avg", "exp_avg_sq", "step")}
    mmi_nat("lm", tmp_path)
    hub = fairseq_mmi_nat.load(tmp_path, "dag-mmi", fp16=True, cpu=True)
    for weight in (0.0, 1.0):
        found = hub.generate(["ant", longest], mmi_lambda=weight)
        assert all(best.text and abs(best.score) < 1e5 for (best,) in found)
