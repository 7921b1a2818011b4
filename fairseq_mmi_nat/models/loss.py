"""Losses over the vocabulary, and the form in which a model hands them to the criterion."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from fairseq_mmi_nat.tensors import pick


class LossTerm(NamedTuple):
    """One loss of a batch, as sums and never means, so that batches and workers add up."""

    loss: Tensor | None  # what is optimised; None for a figure that is only logged
    total: Tensor  # what is logged, once divided by `count`
    items: Tensor | int


class _LogNormaliser(torch.autograd.Function):
    """logsumexp(states @ table.T + bias), with the softmax as the only [P, V] tensor kept.

    Autograd's version makes four more of that size, which is most of a small model's step.
    """

    @staticmethod
    def forward(ctx: Any, states: Tensor, table: Tensor, bias: Tensor | None) -> Tensor:
        logits = linear(states, table, bias)
        probs = logits.softmax(-1, dtype=logits.dtype)
        ctx.save_for_backward(states, table, probs)
        return logits.amax(-1).float() - probs.amax(-1).float().log()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        states, table, probs = ctx.saved_tensors
        grad = grads[0][:, None]
        to_states = grad * (probs @ table.to(probs.dtype))
        to_table = probs.T @ (grad * states).to(probs.dtype)
        to_bias = (grad.T.to(probs.dtype) @ probs)[0] if ctx.needs_input_grad[2] else None
        return to_states, to_table, to_bias


def log_normaliser(states: Tensor, table: Tensor, bias: Tensor | None = None) -> Tensor:
    """[P] the log of the softmax's denominator, for states [P, D] and a table [V, D]."""
    return _LogNormaliser.apply(states, table, bias)


def padded_loss(
    states: Tensor, table: Tensor, gold: Tensor, smoothing: float, weights: Tensor
) -> LossTerm:
    """Label-smoothed cross-entropy of `gold` [B, T] under softmax(states @ table.T).

    `weights` [B, T] may be a mask. Positions where they are 0 are left out.
    """
    states, gold, weights = (pick(values, weights.bool()) for values in (states, gold, weights))
    normaliser = log_normaliser(states, table)
    states = states.float()
    nll = normaliser - (states * embedding(gold, table)).sum(-1)
    uniform = normaliser - (states * table.mean(0)).sum(-1)
    loss = (1 - smoothing) * nll + smoothing * uniform
    return LossTerm((loss * weights).sum(), (nll.detach() * weights).sum(), weights.sum())
