"""A training step on the branches that a GPU takes: how often the host waits, and the result."""

import contextlib
import copy
from argparse import Namespace
from unittest import mock

import pytest
import torch

from fairseq_mmi_nat.common.symbols import EOS, PAD
from fairseq_mmi_nat.plugin.criterion import JointCriterion, JointCriterionConfig
from fairseq_mmi_nat.plugin.muon import Muon, mark_hidden_matrices

from pretend_gpu import DEVICE, HOST, pretend_gpu
from toys import ar_pair, critic, dag_pair, dictionary, nat_pair

SOURCES = torch.tensor([[4, 5, 6, EOS], [PAD, PAD, 7, EOS], [PAD, 6, 6, EOS], [7, 5, 4, EOS]])
TARGETS = torch.tensor(
    [[5, 6, EOS, PAD, PAD], [4, 4, 7, 6, EOS], [7, EOS, PAD, PAD, PAD], [6, 5, 4, EOS, PAD]]
)
REVEALING = {"glancing": 0.5, "mask_predict": 0.5, "scheduled_sampling": 0.3}
# One wait reads the log. The others find a lexical model's words, or draw positions.
CASES = [
    (dag_pair, {}, 2),
    (dag_pair, {"backward_models": "transformer", "vocab_attention_layers": "all"}, 1),
    (nat_pair, {}, 2),
    (nat_pair, REVEALING | {"backward_positions": 2}, 2),
    (nat_pair, {"backward_models": "transformer", "backward_positions": 0}, 2),
    (ar_pair, {}, 1),
    (ar_pair, {"scheduled_sampling": 0.5, "scheduled_sampling_updates": 1}, 3),
    (critic, {}, 1),
]


def criterion(limit=32):
    task = Namespace(precision=contextlib.nullcontext, target_dictionary=dictionary(4), limit=limit)
    return JointCriterion(JointCriterionConfig(label_smoothing=0.1), task)


def batch(device, sources=SOURCES, targets=TARGETS):
    return {
        "net_input": {"src_tokens": sources.to(device)},
        "target": targets.to(device),
        "ntokens": 14,
    }


def step(model, optimiser, sample):
    """What is logged. A graph glances, as on every odd update."""
    torch.manual_seed(1)
    model.train().set_num_updates(1)
    optimiser.zero_grad()
    loss, _, log = criterion()(model, sample)
    loss.backward()
    optimiser.step()
    with mock.patch("fairseq.logging.metrics.log_scalar") as logged:
        JointCriterion.reduce_metrics([log, log])  # as with --update-freq 2
    return {call.args[0]: call.args[1] for call in logged.call_args_list}


def muon(model):
    mark_hidden_matrices(model)
    settings = {"momentum": 0.9, "betas": (0.9, 0.98), "eps": 1e-8, "weight_decay": 0.0}
    return Muon(model.parameters(), lr=0.0, **settings)


@pytest.mark.parametrize(("build", "flags", "expected"), CASES)
def test_a_step_seldom_waits_and_gives_the_cpus_gradients(build, flags, expected):
    here = build(**flags)
    there = copy.deepcopy(here)
    wanted = step(here, muon(here), batch(HOST))
    with pretend_gpu() as waits:
        optimiser, sample = muon(there.to(DEVICE)), batch(DEVICE)
        for _ in range(2):  # the first moves frozen models, and finds a graph's tokens
            waits.clear()
            logged = step(there, optimiser, sample)
        assert len(waits) == expected, waits
        gradients = [p.grad.cpu() for p in there.parameters()]
    assert logged == pytest.approx(wanted, rel=1e-5)
    torch.testing.assert_close(gradients, [p.grad for p in here.parameters()], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("build", [dag_pair, nat_pair, ar_pair])
def test_padding_beyond_the_models_positions_changes_nothing(build):
    """As --required-seq-len-multiple makes it."""
    model, loss = build(max_positions=6), criterion(6)
    wide = (torch.nn.functional.pad(side, (0, 4), value=PAD) for side in (SOURCES, TARGETS))
    torch.testing.assert_close(loss(model, batch(HOST, *wide))[0], loss(model, batch(HOST))[0])


def test_the_pretended_gpu_sees_waits_and_strays():
    with pretend_gpu() as waits:
        x = torch.arange(4, device=DEVICE)
        (x[1:] + torch.tensor(1)).masked_fill(x[1:] > 1, 0).repeat_interleave(2)
        assert not waits
        _ = x[x > 1], int(x[0]), x.tolist(), x.unique(), x.nonzero(), torch.ones(2).to(DEVICE)
        assert len(waits) == 6
        for stray in (lambda: x + torch.ones(4), lambda: torch.ones(4)[x], x.numpy):
            with pytest.raises(RuntimeError):
                stray()
