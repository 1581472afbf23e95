"""Finds the arguments that share memory with one that the program writes."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ...manifest import Input


def to_snapshot(inputs: Sequence[Input], leaves: Sequence[Any]) -> set[int]:
    """Return the arguments to copy first. Raise if a copy would not give eager's answer."""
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


def extent(value: Any) -> int:
    """Return the bytes from a tensor's first element to the end of its last; 1 if it is opaque."""
    if not isinstance(value, torch.Tensor):
        return 1
    last = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride()))
    return (last + 1) * value.element_size()


def ranges_meet(starts: Sequence[int], extents: Sequence[int], written: Sequence[bool]) -> bool:
    """Whether a written range of addresses meets another. If not, `to_snapshot` finds nothing."""
    end = written_end = 0
    for start, length, is_written in sorted(zip(starts, extents, written)):
        if start < (end if is_written else written_end):
            return True
        end = max(end, start + length)
        written_end = max(written_end, start + length) if is_written else written_end
    return False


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
        return False  # On `mps`, addresses can be compared only within one storage.
    return one.device == other.device and bool(np.shares_memory(_layout(one), _layout(other)))


def _layout(tensor: torch.Tensor) -> Any:
    """Describe the tensor's addresses to NumPy, as an array that is never read."""
    interface = {
        "version": 3,
        "data": (tensor.data_ptr(), True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.element_size() for stride in tensor.stride()),
        "typestr": f"|V{tensor.element_size()}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
