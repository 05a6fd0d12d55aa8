"""A stand-in for a CUDA device: CPU tensors that report that device, and keep to its rules."""

from collections import Counter
from contextlib import contextmanager
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}
_MIXING = {"__getitem__", "__setitem__", "copy_", "view_as", "expand_as", "__set__", "grad"}
_MIXING |= {"_has_compatible_shallow_copy_type"}


class MockGpu(TorchFunctionMode):
    """`counts` has the host's reads, the copies to the device, and the kernel launches."""

    def __init__(self):
        super().__init__()
        self.storages, self.counts = WeakSet(), Counter()

    def holds(self, value):
        with torch._C.DisableTorchFunction():
            return isinstance(value, Tensor) and value.untyped_storage() in self.storages

    def add(self, result):
        with torch._C.DisableTorchFunction():
            tensors = (leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor))
            self.storages.update(tensor.untyped_storage() for tensor in tensors)
        return result

    def _move(self, tensor, *arguments, device=None, dtype=None, **_):
        is_on_gpu = was_on_gpu = self.holds(tensor)
        for argument in (*arguments, device):
            if isinstance(argument, Tensor):
                is_on_gpu, dtype = self.holds(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif isinstance(argument, str | torch.device):
                is_on_gpu = torch.device(argument).type == "cuda"
        moved = tensor.to(dtype or tensor.dtype, copy=is_on_gpu != was_on_gpu)
        if is_on_gpu != was_on_gpu:
            self.counts["uploads" if is_on_gpu else "reads"] += 1
        if not is_on_gpu:
            self.storages.discard(moved.untyped_storage())
        return self.add(moved) if is_on_gpu else moved

    def __torch_function__(self, function, types, arguments=(), keys=None):
        keys, name = dict(keys or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((arguments, keys)) if isinstance(leaf, Tensor)]
        is_on_gpu = any(map(self.holds, tensors))
        if name == "__get__":
            overrides = {"device": CUDA, "is_cpu": False, "is_cuda": True} if is_on_gpu else {}
            return overrides.get(function.__self__.__name__, function(*arguments))
        if name in ("to", "cpu"):
            return self._move(*arguments, *["cpu"] * (name == "cpu"), **keys)
        if is_on_gpu and name in _READS | {"__array__"}:
            assert name not in ("numpy", "__array__") or keys.get("force"), "NumPy on a GPU"
            self.counts["reads"] += 1
            return function(arguments[0].detach().clone(), *arguments[1:], **keys)
        if name in ("__getitem__", "__setitem__") and not self.holds(arguments[0]):
            assert not any(map(self.holds, tree_leaves(arguments[1]))), "a GPU index on the CPU"
            is_on_gpu = False
        elif is_on_gpu and name not in _MIXING and name != "new_tensor":
            assert all(self.holds(t) or not t.ndim for t in tensors), f"{name} mixes devices"
        if keys.get("device") is not None:
            is_on_gpu, keys["device"] = torch.device(keys["device"]).type == "cuda", "cpu"
        result = function(*arguments, **keys)
        if is_on_gpu and name in ("new_tensor", "tensor", "as_tensor", "asarray"):
            is_copy = not self.holds(arguments[name == "new_tensor"])
            self.counts["uploads"] += is_copy
            result = result.clone() if is_copy else result
        return self.add(result) if is_on_gpu and name != "copy_" else result


class _Kernels(TorchDispatchMode):
    """Unlike Python's functions, these include the backward pass."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, arguments=(), keys=None):
        result = function(*arguments, **keys or {})
        if any(map(self.gpu.holds, tree_leaves(arguments))) and not function.is_view:
            self.gpu.counts["launches"] += 1
            if torch._C._current_graph_task_id() >= 0:
                self.gpu.add(result)
        return result


@contextmanager
def use_mock_gpu():
    with (gpu := MockGpu()), _Kernels(gpu):
        yield gpu
