"""--fp16 and --cpu-autocast. fairseq skips a step that overflows, so being finite proves little."""

import logging

import pytest
import torch

import fairseq_mmi_nat
from fairseq_mmi_nat.models.checkpoints import read_checkpoint

from commands import SMALL, mmi_nat, train
from synthetic import ANIMALS, pairs, prepare

SHAPE = [*SMALL, "--encoder-layers", 1]
MODELS = {
    "dag": ["--arch", "mmi_dag_tiny", *SHAPE, "--optimizer", "muon"],
    "nat": ["--arch", "mmi_nat_tiny", *SHAPE, "--glancing", 0.5, "--scheduled-sampling", 0.2],
    "ar": ["--arch", "mmi_ar_tiny", *SHAPE, "--optimizer", "muon", "--scheduled-sampling", 0.5],
    "critic": ["--arch", "mmi_critic", "--critic-dim", 16],
}


def progress(data, folder, *flags):
    """After the first update: the share of matrices that stand still, and of the loss left."""
    each_epoch = ["--save-interval", 1, "--validate-interval", 1]
    flags = ["--fp16", "--fp16-no-flatten-grads", *each_epoch, *flags]
    first = read_checkpoint(train(data, folder, 1, *flags, "--max-epoch", 1))
    last = read_checkpoint(train(data, folder, 30, *flags, "--max-epoch", 2))
    matrices = {name: value for name, value in last["model"].items() if value.dim() == 2}
    assert "loss_scale" in last["last_optimizer_state"]
    assert all(value.isfinite().all() for value in matrices.values())
    still = {name for name, value in matrices.items() if value.equal(first["model"][name])}
    before, after = (state["extra_state"]["val_loss"] for state in (first, last))
    return len(still) / len(matrices), after / before


@pytest.mark.parametrize("name", MODELS)
def test_half_precision_moves_the_weights_and_lowers_the_loss(frozen, data, tmp_path, name):
    pair = ["--frozen-pair", frozen / "ar/checkpoint_best.pt"] * (name == "critic")
    still, loss = progress(data, tmp_path, *MODELS[name], *pair)
    assert still == 0 and loss < 0.7


def test_steps_that_overflow_are_skipped_and_teach_nothing(data, tmp_path):
    """So the test above can fail. On a CPU, fairseq would crash at the first of them."""
    scale = ["--fp16-init-scale", 2**30, "--threshold-loss-scale", 2**30]
    assert progress(data, tmp_path, *MODELS["dag"], *scale) == (1, 1)


def test_half_precision_stays_finite_at_the_shortest_and_longest_inputs(tmp_path):
    longest = " ".join(ANIMALS * 3)
    rows = [("ant", "arch"), (longest, longest), ("bee", longest), *pairs(20, 1)]
    data = prepare(tmp_path, {"train": rows, "valid": [("cat", "cup")]})
    flags = [*SMALL, "--max-positions", 32, "--fp16", "--fp16-no-flatten-grads"]
    flags += ["--fp16-init-scale", 4, "--scheduled-sampling", 0.5]
    for name, more in (("ar", []), ("nat", ["--glancing", 0.5])):
        path = train(data, tmp_path / name, 3, "--arch", f"mmi_{name}_tiny", *flags, *more)
        assert all(value.isfinite().all() for value in read_checkpoint(path)["model"].values())
    mmi_nat("lm", tmp_path)
    for system in ("nat-mmi", "nat-fast", "nat-best"):
        hub = fairseq_mmi_nat.load(
            tmp_path, system, fp16=True, cpu=True, length_beam=1, top_tokens=2
        )
        assert next(hub.parameters()).dtype == torch.half
        for weight in (0.0, 1.0):
            reranking = {} if system == "nat-fast" else {"rerank_lambda": weight}
            found = hub.generate(["ant", longest], mmi_lambda=weight, **reranking)
            assert len(found) == 2 and all(x.text and abs(x.score) < 1e5 for (x,) in found)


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
        assert len(found) == 2 and all(x.text and abs(x.score) < 1e5 for (x,) in found)
