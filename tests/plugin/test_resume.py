import pytest
import torch

from fairseq_mmi_nat.models.checkpoints import read_checkpoint

from commands import SMALL, train
from synthetic import pairs, prepare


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


def test_how_an_update_is_cut_into_batches_changes_nothing(tmp_path):
    data = prepare(tmp_path, {"train": pairs(64, 1), "valid": [("ant", "bell")]})
    flags = ["--arch", "mmi_nat_tiny", *SMALL, "--backward-positions", 0, "--adam-eps", 1e-3]
    whole = train(data, tmp_path / "whole", 1, *flags, "--batch-size", 64)
    cut = train(data, tmp_path / "cut", 1, *flags, "--batch-size", 24, "--update-freq", 3)
    torch.testing.assert_close(weights(cut), weights(whole), rtol=0, atol=1e-5)


PRECISIONS = {
    "fp32": [],
    "fp16": ["--fp16", "--fp16-init-scale", 4],  # with Adam, on one flat vector
    "bf16": ["--cpu-autocast"],
    "unflattened": ["--fp16", "--fp16-init-scale", 4, "--fp16-no-flatten-grads"],
    "lean": ["--memory-efficient-fp16", "--fp16-init-scale", 4],
}
LITTLE = ["--arch", "mmi_dag_tiny", *SMALL, "--encoder-layers", 1, "--decoder-layers", 1]
LITTLE += ["--disable-validation", "--batch-size", 8, "--required-batch-size-multiple", 1]


@pytest.mark.parametrize(
    ("optimizer", "precisions"),
    [
        ("muon", ["fp16", "fp32", "fp16", "bf16", "fp16"]),
        ("adam", ["fp32", "fp16", "bf16", "lean", "fp16", "unflattened", "fp32"]),
    ],
)
def test_training_goes_on_in_another_precision(data, tmp_path, optimizer, precisions):
    flags = [*LITTLE, "--optimizer", optimizer, "--lr", 1e-4]
    for updates, name in enumerate(precisions, 1):
        path = train(data, tmp_path / "mixed", updates, *flags, *PRECISIONS[name])
    plain = train(data, tmp_path / "plain", len(precisions), *flags)
    found, expected = (read_checkpoint(x) for x in (path, plain))
    assert [x["num_updates"] for x in found["optimizer_history"]] == [*range(1, updates + 1)]
    # The moments hold every update's gradient, so they would show a fresh start.
    for name in ("exp_avg", "momentum")[: 1 + (optimizer == "muon")]:
        ours, theirs = (
            torch.cat([own[name].flatten() for _, own in sorted(states.items()) if name in own])
            for states in (x["last_optimizer_state"]["state"] for x in (found, expected))
        )
        assert (ours - theirs).norm() < 0.1 * theirs.norm()


def test_another_optimiser_is_still_refused(data, tmp_path):
    train(data, tmp_path, 1, *LITTLE, *PRECISIONS["fp16"])
    with pytest.raises(AssertionError, match="Optimizer does not match"):
        train(data, tmp_path, 2, *LITTLE, "--optimizer", "muon")


def test_other_batches_go_on_from_the_same_place_in_the_data(data, tmp_path):
    def place_after(updates, *flags):
        state = read_checkpoint(train(data, tmp_path, updates, *LITTLE, *flags))
        place = state["extra_state"]["train_iterator"]
        return place["epoch"], place["iterations_in_epoch"]

    assert place_after(1, "--update-freq", 12) == (1, 12)
    assert place_after(2, "--batch-size", 96) == (1, 2)  # fairseq would look for a 13th of 7
