"""Finds the base of a strided argument: the contiguous tensor that it is a view of."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...manifest import ALIGNMENT, Base, Input
from ..devices.base import Device


class Bases:
    """Finds the bases of arguments that have one call's shapes."""

    def __init__(self, inputs: Sequence[Input], leaves: Sequence[Any], device: Device) -> None:
        self._device = device
        self._finders = {
            number: _Finder(spec.base, leaves[number].shape, leaves[number].dtype)
            for number, spec in enumerate(inputs)
            if spec.base
        }

    def of(self, leaves: Sequence[Any]) -> list[Any] | None:
        """Replace each view by its base. Return None if one is not laid out as its example was."""
        found, device = list(leaves), self._device
        for number, finder in self._finders.items():
            leaf = leaves[number]
            if not (isinstance(leaf, torch.Tensor) and device.holds(leaf)) or leaf.is_neg():
                return None
            found[number] = base = finder.find(leaf, device.address_of(leaf))
            if base is None:
                return None
        return found


class _Finder:
    def __init__(self, base: Base, sizes: Sequence[int], dtype: torch.dtype) -> None:
        shape = base.shape(sizes)
        strides = [math.prod(shape[place + 1 :]) for place in range(len(shape))]
        self._wanted = [
            (dim, 0 if base.sizes[place] == 1 else strides[place] * base.steps[place])
            for place, dim in enumerate(base.order)
            if sizes[dim] > 1
        ]
        self._offset = base.lead + sum(start * n for start, n in zip(base.starts, strides))
        self._count = base.lead + math.prod(shape)
        self._shape = [self._count] if base.lead else shape
        self._strides = [1] if base.lead else strides
        self._itemsize, self._is_empty = dtype.itemsize, 0 in sizes

    def find(self, view: torch.Tensor, address: int) -> torch.Tensor | None:
        strides, start = view.stride(), int(view.storage_offset()) - self._offset
        for dim, stride in self._wanted:
            if strides[dim] != stride:
                return None
        if self._is_empty or start < 0 or (address - self._offset * self._itemsize) % ALIGNMENT:
            return None
        if (start + self._count) * self._itemsize > view.untyped_storage().nbytes():
            return None
        return view.as_strided(self._shape, self._strides, start)
