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
