"""A memory in which only so many pairs fit, failing as real allocators do."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch

from fairseq_mmi_nat.plugin.criterion import JointCriterion


def cuda():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


def cpu():
    torch.empty(2**60, dtype=torch.uint8)


def numpy():
    np.empty(2**60, np.uint8)


@contextmanager
def memory_for(pairs, fail=cuda, training=True):
    """Yield the sizes of the parts that fitted. In training, more pairs fail in the backward pass.

    By then some weights have their gradient, which must not count twice.
    """
    forward, fitted = JointCriterion.forward, []

    def scarce(criterion, model, sample):
        loss, size, log = forward(criterion, model, sample)
        if model.training != training:
            pass
        elif sample["nsentences"] <= pairs:
            fitted.append(sample["nsentences"])
        elif training:
            hook = next(model.parameters()).register_hook(lambda _: hook.remove() or fail())
        else:
            fail()
        return loss, size, log

    with mock.patch.object(JointCriterion, "forward", scarce):
        yield fitted
