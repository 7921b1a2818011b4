"""A device that computes on the CPU, but keeps CUDA's rules and notes where the host would wait.

Its tensors call themselves `meta`, so code takes the branches that it takes off the CPU. They mix
with no host tensor and give no NumPy array. It shows nothing about CUDA's kernels or speed.
"""

import contextlib
import traceback
from pathlib import Path
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, HOST = torch.device("meta"), torch.device("cpu")
# The host needs a value, or the size of the result.
READS = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"}
READS |= {"_unique2", "unique_dim", "unique_consecutive", "masked_scatter_backward"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        made = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), None, values.dtype,
            device=DEVICE,
        )  # fmt: skip
        made.held = values
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError(f"{func} outside pretend_gpu()")

    def tolist(self):
        return self.cpu().tolist()


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _waits(name, args, kwargs, to_device):
    """Whether CUDA makes the host wait for this call. Raises where CUDA would refuse it."""
    if name in ("_to_copy", "copy_"):
        given = args[name == "copy_"]
        crosses = isinstance(given, OnDevice) != to_device
        return crosses and (given.dim() > 0 or not to_device or name == "_to_copy")
    indices = _tensors(args[1]) if name in INDEXING else []
    others = _tensors((args[0], args[2:]) if name in INDEXING else (args, kwargs))
    if any(x.is_cpu and x.dim() for x in others) or (indices and args[0].is_cpu):
        raise RuntimeError(f"{name} got tensors on two devices")
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in READS or any(x.dtype == torch.bool or x.is_cpu for x in indices)


class _Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        given, wanted = _tensors((args, kwargs)), kwargs.get("device")
        assert all(x.is_cpu or isinstance(x, OnDevice) for x in given), "its values were lost"
        if wanted != DEVICE and all(x.is_cpu for x in given):
            return func(*args, **kwargs)
        to_device = not args[0].is_cpu if name == "copy_" else wanted != HOST
        if not name.endswith("_like") and _waits(name, args, kwargs, to_device):
            ours = [f for f in traceback.extract_stack() if "fairseq" in f.filename]
            where = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "backward"
            self.waits.append(f"{name} in {where}")
        plain, named = tree_map_only(OnDevice, lambda x: x.held, (args, kwargs))
        result = func(*plain, **named | ({"device": HOST} if wanted else {}))
        if not to_device:
            return result
        result = tree_map_only(torch.Tensor, OnDevice, result)
        if name == "copy_" or name.startswith(("_foreach", "_fused")):
            return args[0] if name == "copy_" else result
        return return_and_correct_aliasing(func, args, kwargs, result)


class _Constructors(TorchFunctionMode):
    """torch would drop the values of a meta tensor made from Python's."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            if isinstance(args[0], OnDevice):
                return args[0]
            return func(*args, **kwargs | {"device": HOST}).to(DEVICE)
        if func.__name__ in ("__getitem__", "__setitem__") and isinstance(args[1], list):
            args = (args[0], torch.tensor(args[1]), *args[2:])
        return func(*args, **kwargs)


@contextlib.contextmanager
def pretend_gpu():
    """Inside it `x.to(DEVICE)` works. Yields the list of the host's waits, by call and line."""
    autocast, swaps = torch.autocast, torch.__future__
    with (
        mock.patch("torch.autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)),
        mock.patch("torch.is_autocast_enabled", lambda *_: False),
        mock.patch.object(swaps, "_swap_module_params_on_conversion", True),  # keeps weights tied
        _Constructors(),
        _Kernels() as kernels,
    ):
        yield kernels.waits
