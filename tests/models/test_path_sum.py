"""The graph's loss against the enumeration of all paths."""

import math
from itertools import combinations, pairwise

import pytest
import torch

from fairseq_mmi_nat.common.symbols import EOS, PAD, UNK
from fairseq_mmi_nat.errors import UserError
from fairseq_mmi_nat.models import path_sum

from toys import dag_pair, sentences

METHODS = [path_sum.compiled_posteriors, path_sum.batched_posteriors]


def enumerate_paths(emissions, links, length, size):
    scores = [
        sum(links[u, v] + emissions[t, v] for t, (u, v) in enumerate(pairwise((0, *path))))
        for path in combinations(range(1, size), length)
    ]
    return torch.stack(scores).logsumexp(0)


def random_graphs(seed, sizes, steps, spread):
    torch.manual_seed(seed)
    order = torch.arange(max(sizes))
    barred = (order <= order[:, None]) | (order >= torch.tensor(sizes)[:, None, None])
    links = (spread * torch.randn(barred.shape)).log_softmax(-1).masked_fill(barred, -math.inf)
    emissions = -spread * torch.rand(len(sizes), steps, len(order))
    return emissions.requires_grad_(), links.requires_grad_()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("seed", "spread"), [(0, 1), (1, 3), (2, 40)])
def test_sums_and_gradients_equal_brute_force(method, seed, spread, monkeypatch):
    monkeypatch.setattr(path_sum, "posteriors", method)
    sizes, lengths = [8, 5, 6, 2, 4], [4, 4, 1, 1, 4]  # the last is too long
    inputs = random_graphs(seed, sizes, 4, spread)
    found, _ = path_sum.path_sum(*inputs, torch.tensor(lengths))
    truth = torch.stack(
        [enumerate_paths(inputs[0][n], inputs[1][n], lengths[n], sizes[n]) for n in range(4)]
    )
    torch.testing.assert_close(found[:4], truth)
    assert found[4] == -math.inf
    weights = torch.rand(5)
    ours, expected = (
        torch.autograd.grad(found, inputs, weights),
        torch.autograd.grad(truth, inputs, weights[:4]),
    )
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-5)


def test_a_long_target_that_just_fits_does_not_underflow():
    inputs = (*random_graphs(0, [202, 300], 200, 10), torch.tensor([200, 200]))
    compiled, batched = (method(*inputs) for method in METHODS)
    torch.testing.assert_close(compiled, batched, rtol=1e-3, atol=5e-3)
    assert compiled.emitted.sum() == pytest.approx(400)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_posteriors():
    inputs = (*random_graphs(0, [20, 9], 8, 3), torch.tensor([8, 3]))
    found = path_sum.posteriors(*(tensor.cuda() for tensor in inputs))
    torch.testing.assert_close(found, path_sum.posteriors(*inputs), check_device=False)


@pytest.mark.parametrize("shape", [{}, {"vertices_per_token": 0, "extra_vertices": 6}])
def test_the_models_loss_is_that_of_each_pair_alone(shape):
    pair = dag_pair(backward_models="none", **shape)
    model = pair.forward_model
    model.in_targets[[0, 1, 7]] = 0
    rows = [([4, 5], [5, 7, 4]), ([6], [6]), ([7], [4] * 5)]  # the last is too long
    terms = pair(*(sentences(*side) for side in zip(*rows, strict=True)))
    truth = 0
    for x, y in rows[:2]:
        states, links, sizes = model.vertices(model.encode(sentences(x)))
        torch.testing.assert_close(links[0, :-1].exp().sum(1), torch.ones(sizes[0] - 1))
        logits = states[0] @ model.embedding.weight.T + model.in_targets.log()
        gold = [UNK if token == 7 else token for token in [*y, EOS]]
        truth -= enumerate_paths(logits.log_softmax(1).T[gold], links[0], len(gold), sizes[0])
    loss = terms["forward_loss"]
    assert loss.items == 6 and terms["too_long"].total == 1
    torch.testing.assert_close(loss.loss, truth)
    ours, expected = (torch.autograd.grad(x, list(pair.parameters())) for x in (loss.loss, truth))
    torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-5)


def test_glancing_shows_tokens_in_order_and_always_leaves_a_path():
    pair = dag_pair(glancing=1.0, backward_models="none").train()
    model, source = pair.forward_model, sentences(*[[4, 5], [6], [7, 4, 5]] * 30)
    target = sentences(*[[4, 5, 6, 7, 4, 5], [6] * 9, [7, 6, 5]] * 30)
    ended = target.with_eos()
    revealed, pinned = model._glance(model.encode(source), ended, 0.6)
    assert 100 < pinned.sum() < 0.7 * 30 * 11 and not pinned[1::3].any()
    assert revealed[revealed != PAD].equal(ended.tokens[pinned.any(2)])
    plain = pair(source, target)["forward_loss"].loss
    pair.set_num_updates(1)
    glanced = pair(source, target)["forward_loss"].loss
    assert glanced.isfinite() and glanced != plain


def test_training_on_other_data_keeps_the_tokens_of_both():
    old, new = (dag_pair().forward_model for _ in range(2))
    for model, token in ((old, 4), (new, 6)):
        lines = type("Lines", (list,), {"sizes": [2]})([torch.tensor([token, EOS])])
        model.read_training_pairs([(lines, lines)])
    new.load_state_dict(old.state_dict())
    assert new.output_layer()[0].tolist() == [EOS, UNK, 4, 6]


@pytest.mark.parametrize(
    "flags", [{"mask_predict": 0.5}, {"absolute_length": True}, {"extra_vertices": 0}]
)
def test_flags_that_make_no_graph_are_refused(flags):
    with pytest.raises(UserError, match=next(iter(flags)).replace("_", "-")):
        dag_pair(**flags)
