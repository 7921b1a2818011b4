"""Against torch's own Muon and AdamW."""

import copy

import pytest
import torch
from torch import nn

from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.plugin.muon import HIDDEN, Muon, mark_hidden_matrices

from commands import SMALL, train
from toys import ar_pair, dag_pair


@pytest.mark.parametrize("bfloat16", [False, True])
def test_steps_equal_torchs(bfloat16):
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 24), nn.Tanh(), nn.Linear(24, 8))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    mark_hidden_matrices(ours)
    shared, adam = {"lr": 0.01, "weight_decay": 0.5}, {"betas": (0.9, 0.98), "eps": 1e-8}
    optimisers = [
        Muon(ours.parameters(), momentum=0.95, **shared, **adam),
        torch.optim.Muon(
            [theirs[1].weight, theirs[3].weight], adjust_lr_fn="match_rms_adamw", **shared
        ),
        torch.optim.AdamW([theirs[0].weight, theirs[1].bias, theirs[3].bias], **shared, **adam),
    ]
    optimisers[0].bfloat16 = bfloat16
    for _ in range(4):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for mine, other, first in zip(*(m.parameters() for m in (ours, theirs, start)), strict=True):
        tolerance = 0.03 if hasattr(mine, "param_group") else 1e-4  # torch's is in bfloat16
        assert (mine - other).norm() < tolerance * (other - first).norm()


@pytest.mark.parametrize("build", [ar_pair, dag_pair])
def test_only_hidden_matrices_are_marked(build):
    model = build()
    mark_hidden_matrices(model)
    for name, value in model.named_parameters():
        table = any(word in name for word in ("embed", "positions", "offset"))
        assert (getattr(value, "param_group", None) == HIDDEN) == (value.dim() == 2 and not table)


@pytest.mark.parametrize(
    "flags", [["--memory-efficient-fp16"], ["--adam-betas", "0.9"], ["--muon-momentum", 1]]
)
def test_what_muon_cannot_do_is_refused(data, tmp_path, flags):
    with pytest.raises(UserError, match=flags[0]):
        train(data, tmp_path, 1, "--arch", "mmi_ar_tiny", *SMALL, "--optimizer", "muon", *flags)
