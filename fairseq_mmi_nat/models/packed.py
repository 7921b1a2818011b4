"""Products with weights that no longer change.

On a CPU, torch's default product lays the weight out afresh for every call. oneDNN can keep the
layout, which pays for a large weight and few rows, as when one sentence is decoded.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

SMALLEST_PACKED = 2**19  # weights; below it oneDNN's own overhead is the larger
MOST_ROWS = 64  # with many more, the default product is the faster


class PackedProduct:
    """`linear`, always with the same weight, of which it may keep a copy."""

    def __init__(self) -> None:
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if not (
            weight.numel() >= SMALLEST_PACKED
            and x.numel() <= MOST_ROWS * weight.size(1)
            and x.is_cpu
            and x.dtype == weight.dtype == torch.float
            and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
            and torch.backends.mkldnn.is_available()
            and torch.backends.mkldnn.enabled
        ):
            return linear(x, weight, bias)
        if self.packed is None:  # threads that race here make equal copies
            self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 64)
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, bias, "none", [], "")

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # oneDNN's tensors can be neither copied nor pickled


class Packing(nn.Module):
    """Its `product` packs once fairseq has readied the model for generation, ending training."""

    product: Any = staticmethod(linear)

    def make_generation_fast_(self, **_: Any) -> None:
        self.product = PackedProduct()


class Dense(nn.Linear, Packing):
    def forward(self, input: Tensor) -> Tensor:
        return self.product(input, self.weight, self.bias)
