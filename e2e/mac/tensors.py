"""`mps` tensors in CPU memory, with the restrictions that real ones have."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

MPS = torch.device("mps", 0)
_OBJECT_BYTES = 64  # `data_ptr` counts from an Objective-C object, and those lie close together.
_PROPERTIES = {Tensor.device: MPS, Tensor.is_mps: True, Tensor.is_cpu: False}


class MpsTensors(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._objects = WeakIdKeyDictionary()  # By storage.
        self._addresses = itertools.count(1 << 40, _OBJECT_BYTES)
        self.waits = self.stream_id = 0
        self.copied: list[int] = []  # Bytes, to, from and within the device.

    def synchronize(self) -> None:
        self.waits += 1

    def holds(self, tensor: Tensor) -> bool:
        with torch._C.DisableTorchFunction():
            return tensor.untyped_storage() in self._objects

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        tensors = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        ours = [x for x in tensors if self.holds(x)]
        if name in ("to", "cpu"):
            return self._move(args[0], name, args[1:], kwargs)
        if kwargs.get("device") is not None:
            is_mps = torch.device(kwargs["device"]).type == "mps"
            made = func(*args, **kwargs | {"device": "cpu"} if is_mps else kwargs)
            if is_mps and name == "empty":
                made.untyped_storage().fill_(0xA5)
            return self._adopt(made) if is_mps else made
        if not ours:
            return func(*args, **kwargs)
        if name == "__get__" and func.__self__ in _PROPERTIES:
            return _PROPERTIES[func.__self__]
        if name == "data_ptr":
            offset = args[0].storage_offset() * args[0].element_size()
            return self._objects[args[0].untyped_storage()] + offset
        if name in ("numpy", "__array__", "__dlpack__"):
            raise TypeError("can't convert mps:0 device type tensor to numpy")
        if name == "copy_":
            self.copied.append(args[0].nbytes)
            self.waits += len(ours) == 1
            return func(*args, **kwargs)
        if name in ("clone", "contiguous"):
            self.copied.append(args[0].nbytes)
        self.waits += name in ("item", "tolist", "__bool__", "__int__")
        if any(x.ndim and not self.holds(x) for x in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        result = func(*args, **kwargs)
        for leaf in pytree.tree_leaves(result):
            if isinstance(leaf, Tensor):
                self._adopt(leaf)
        return result

    def _move(self, tensor: Tensor, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        kwargs.pop("non_blocking", None)
        is_copy, was_mps = kwargs.pop("copy", False), self.holds(tensor)
        device, dtype, _, _ = torch._C._nn._parse_to(
            *(["cpu"] if name == "cpu" else args), **kwargs
        )
        is_mps = device.type == "mps" if device else was_mps
        result = tensor.to(dtype or tensor.dtype, copy=is_copy or is_mps != was_mps)
        if result is not tensor and (is_mps or was_mps):
            self.copied.append(result.nbytes)
            self.waits += is_mps != was_mps
        return self._adopt(result) if is_mps else result

    def _adopt(self, tensor: Tensor) -> Tensor:
        if tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError("the MPS framework doesn't support float64")
        if not self.holds(tensor):
            self._objects[tensor.untyped_storage()] = next(self._addresses)
        return tensor
