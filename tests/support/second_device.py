"""A stand-in for a GPU's separate memory. All stays on the CPU, but each tensor remembers where it would lie."""

import traceback
from contextlib import contextmanager
from unittest.mock import patch

import torch
from lightning import fabric, pytorch
from torch import Tensor
from torch._C import _functorch as functorch
from torch.overrides import TorchFunctionMode

SECOND = torch.device("cpu", 1)
_TAKE_BOTH = {"copy_", "__set__", "__deepcopy__", "_has_compatible_shallow_copy_type", "expand_as", "view_as"}
_MOVES = {"to", "cpu", "type_as"}


def _flat(values):
    return [inner for value in values for inner in (value if isinstance(value, list | tuple) else [value])]


def _storage(tensor):
    while functorch.is_batchedtensor(tensor):  # transformers makes some masks under vmap
        tensor = functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def _is_there(tensor):
    return hasattr(_storage(tensor), "is_there")


def _clashes(name, tensors):
    """As CUDA does, it lets single numbers and indices come from the CPU."""
    if name in ("numpy", "__array__"):
        return _is_there(tensors[0])
    if name in _TAKE_BOTH | _MOVES or not any(map(_is_there, tensors)):
        return False
    if name == "__getitem__":
        return not _is_there(tensors[0]) and any(index.ndim for index in tensors[1:] if _is_there(index))
    if name == "__setitem__":  # a plain slice is copied across
        return not _is_there(tensors[0]) and len(tensors) > 2
    return any(tensor.ndim and not _is_there(tensor) for tensor in tensors)


class _Tracking(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.clashes = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, given = getattr(function, "__name__", ""), _flat([*args, *(kwargs or {}).values()])
        tensors = [value for value in given if isinstance(value, Tensor)]
        if function == Tensor.device.__get__ and _is_there(args[0]):
            return SECOND
        if _clashes(name, tensors):
            frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_stack()[:-1]]
            self.clashes.add((name, frames[-1], *[frame for frame in frames if "/sonofit/" in frame][-1:]))

        devices = [torch.device(v) for v in given if isinstance(v, torch.device | str) and str(v).startswith("cpu")]
        if devices or name == "cpu":
            goes_there = SECOND in devices
        else:
            goes_there = _is_there(tensors[-1]) if name in _MOVES else any(map(_is_there, tensors))
        result = function(*args, **kwargs or {})
        if name in _MOVES and isinstance(result, Tensor) and goes_there != _is_there(args[0]):
            result = result.clone()
        if goes_there and name != "copy_":
            for output in _flat([result]):
                if isinstance(output, Tensor):
                    _storage(output).is_there = True
        return result


@contextmanager
def second_device():
    """Lightning takes it for its device. It yields the places at which CUDA would have refused to go on."""
    root = property(lambda _: SECOND)
    with (
        patch.object(fabric.strategies.SingleDeviceStrategy, "root_device", root),
        patch.object(pytorch.strategies.SingleDeviceStrategy, "root_device", root),
        _Tracking() as tracking,
    ):
        yield tracking.clashes
