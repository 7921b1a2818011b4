import pytest
import torch

from toys import ar_pair, dag_pair, nat_pair, sentences

MODES = [
    (nat_pair, {}),
    (nat_pair, {"backward_models": "lexical", "vocab_attention_layers": "none"}),
    (nat_pair, {"backward_models": "none", "absolute_length": True}),
    (nat_pair, {"glancing": 1.0}),
    (nat_pair, {"mask_predict": 1.0}),
    (nat_pair, {"scheduled_sampling": 1.0, "backward_positions": 0}),
    (dag_pair, {}),
    (dag_pair, {"backward_models": "transformer", "vertices_per_token": 0, "extra_vertices": 7}),
    (ar_pair, {}),
    (ar_pair, {"direction": "forward"}),
    (ar_pair, {"direction": "backward"}),
    (ar_pair, {"scheduled_sampling": 0.5}),
]


def total_loss(model, source, target):
    terms = model.train()(sentences(*source), sentences(*target), 0.1).values()
    return sum(term.loss for term in terms if term.loss is not None)


@pytest.mark.parametrize("batch", [([[4]], [[5]]), ([[4, 5, 6], [7]], [[5, 6], [4, 4, 7, 6]])])
@pytest.mark.parametrize(("build", "flags"), MODES)
def test_every_parameter_gets_a_finite_gradient(build, flags, batch):
    model = build(**flags)
    total_loss(model, *batch).backward()
    parameters = model.named_parameters()
    assert not [name for name, p in parameters if p.grad is None or not p.grad.isfinite().all()]


def test_gradients_flow_through_ar_scheduled_sampling():
    """Finite differences see the first pass, so a detached one would not match them."""
    model = ar_pair(scheduled_sampling=1.0, direction="forward")
    model.set_num_updates(10**6)
    batch = ([[4, 5, 6]], [[5, 6, 7, 4]])
    assert total_loss(model, *batch) != total_loss(ar_pair(direction="forward"), *batch)
    bias = model.forward_model.decoder.layer_norm.bias
    (gradient,) = torch.autograd.grad(total_loss(model, *batch), bias)
    with torch.no_grad():
        step = 1e-2 * gradient / gradient.norm()
        bias += step
        above = total_loss(model, *batch)
        bias -= 2 * step
        below = total_loss(model, *batch)
    assert float(above - below) / 2e-2 == pytest.approx(float(gradient.norm()), rel=2e-3)


@pytest.mark.parametrize("flag", ["glancing", "mask_predict", "scheduled_sampling"])
def test_revealed_positions_are_left_out_of_the_loss_in_training_only(flag):
    model, batch = (
        nat_pair(**{flag: 0.5}),
        (sentences(*[[4, 5]] * 50), sentences(*[[6, 7] * 5] * 50)),
    )
    assert model(*batch)["forward_loss"].items == 500
    assert 200 < model.train()(*batch)["forward_loss"].items < 450
