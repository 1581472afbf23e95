"""Arguments that share memory with one that the program writes."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ..manifest import Input


def to_snapshot(inputs: Sequence[Input], leaves: Sequence[Any]) -> set[int]:
    """The arguments to copy before the call. Raises if a copy would not give eager's answer."""
    tensors = [number for number, spec in enumerate(inputs) if spec.kind == "tensor"]
    found = set()
    for written in tensors:
        spec, target = inputs[written], leaves[written]
        if not spec.is_written:
            continue
        if _repeats_elements(target):
            raise ValueError(
                f"the program writes to argument `{spec.name}`, in which several elements "
                "share one place in memory: pass a clone"
            )
        for other in tensors:
            if other != written and share_memory(target, leaves[other]):
                if other not in spec.may_overlap:
                    raise ValueError(
                        f"argument `{inputs[other].name}` shares memory with `{spec.name}`, and "
                        f"may be used after the program writes to `{spec.name}`: pass a clone"
                    )
                found.add(other)
    return found


def _repeats_elements(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or not value.numel() or value.is_contiguous():
        return False
    steps = sorted((stride, size) for size, stride in zip(value.shape, value.stride()) if size > 1)
    extent, is_nested = 1, True
    for stride, size in steps:
        is_nested &= stride >= extent
        extent += stride * (size - 1)
    if is_nested or extent < value.numel():
        return not is_nested
    places = sum(np.ix_(*(np.arange(size) * stride for stride, size in steps)))
    return bool(np.unique(places).size < value.numel())


def share_memory(one: Any, other: Any) -> bool:
    if 0 in one.shape or 0 in other.shape:
        return False
    if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
        return one is other
    if one.is_mps and one.untyped_storage().data_ptr() != other.untyped_storage().data_ptr():
        return False  # Its addresses count from an Objective-C object, and not from its memory.
    return one.device == other.device and bool(np.shares_memory(_layout(one), _layout(other)))


def _layout(tensor: torch.Tensor) -> Any:
    """An array at the tensor's addresses, for NumPy to reason about. It is never read."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
        "typestr": f"|V{tensor.element_size()}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
