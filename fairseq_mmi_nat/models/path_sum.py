"""The probability of a target under a graph: a sum over all paths, by forward-backward.

A path leaves vertex 0, and emits token t at the t-th vertex that it visits. Links lead only to
later vertices. The posteriors of emissions and links are the gradients of the log-sum.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Posteriors(NamedTuple):
    log_sum: Tensor  # [B]; -inf where no path exists, and the others are then 0
    emitted: Tensor  # [B, T, G] the probability that token t comes from a vertex
    followed: Tensor  # [B, G, G] the probability that a link is on the path


@torch.no_grad()
def batched_posteriors(emissions: Tensor, links: Tensor, lengths: Tensor) -> Posteriors:
    """For a GPU: a position at a time for the whole batch. One [B, G, G] step is held."""
    count, steps, size = emissions.shape
    alphas = emissions.new_full((steps + 1, count, size), -math.inf)
    alphas[0, :, 0] = 0
    for t in range(steps):
        alphas[t + 1] = (alphas[t, :, :, None] + links).logsumexp(1) + emissions[:, t]
    last = alphas[lengths, torch.arange(count, device=lengths.device)]
    ends = last.softmax(1).nan_to_num(0)
    emitted, followed = torch.zeros_like(emissions), torch.zeros_like(links)
    here = torch.zeros_like(last)
    for t in reversed(range(steps)):
        emitted[:, t] = here = torch.where((lengths == t + 1)[:, None], ends, here)
        came_from = (alphas[t, :, :, None] + links).softmax(1).nan_to_num_(0).mul_(here[:, None])
        followed += came_from
        here = came_from.sum(2)
    return Posteriors(last.logsumexp(1), emitted, followed)


@torch.no_grad()
def compiled_posteriors(emissions: Tensor, links: Tensor, lengths: Tensor) -> Posteriors:
    from fairseq_mmi_nat.models.path_sum_cpu import forward_backward  # numba is slow to import

    arrays = (emissions.double().exp(), links.double().exp(), lengths)
    results = forward_backward(*(array.contiguous().numpy() for array in arrays))
    return Posteriors(*(torch.from_numpy(array).to(emissions.dtype) for array in results))


def posteriors(emissions: Tensor, links: Tensor, lengths: Tensor) -> Posteriors:
    """Forward-backward on the logs of `emissions` [B, T, G] of targets and `links` [B, G, G]."""
    method = compiled_posteriors if emissions.is_cpu else batched_posteriors
    return method(emissions, links, lengths)


class _PathSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, emissions: Tensor, links: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        results = posteriors(emissions, links, lengths)
        ctx.save_for_backward(results.emitted, results.followed)
        ctx.mark_non_differentiable(results.emitted)
        return results.log_sum, results.emitted

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        emitted, followed = ctx.saved_tensors
        return grads[0][:, None, None] * emitted, grads[0][:, None, None] * followed, None


def path_sum(emissions: Tensor, links: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The `log_sum`, with gradients, and the posteriors `emitted`, without."""
    return _PathSum.apply(emissions, links, lengths)
