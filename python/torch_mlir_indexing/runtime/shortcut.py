"""Tells quickly that arguments need no copy: the general checks cost more than a launch."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..manifest import Signature
from . import arguments
from .device import Device
from .direct import ALIGNMENT
from .sizes import SizeRules

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_MAX_SHAPES = 256
# A written argument, another one, and their lengths in bytes.
_Pair = tuple[int, int, int, int]


class Shortcut:
    """For a function of real tensors alone."""

    def __init__(self, signature: Signature, device: Device) -> None:
        self._inputs, self._device = signature.inputs, device
        self._dtypes = [getattr(torch, spec.dtype) for spec in signature.inputs]
        self._sizes = SizeRules(signature)
        self._pairs: dict[tuple[torch.Size, ...], list[_Pair]] = {}  # By shapes that have passed.
        self.applies = self._to_torch_tensors if device.torch_device else self._to_device_tensors

    @staticmethod
    def suits(signature: Signature) -> bool:
        return (
            bool(signature.inputs)
            and all(spec.offset is None for spec in signature.inputs)
            and all(output.kind != "state" for output in signature.outputs)
            and all(
                spec.kind == "tensor" and "complex" not in spec.dtype for spec in signature.inputs
            )
        )

    def _to_torch_tensors(self, leaves: Sequence[Any]) -> bool:
        place, starts, shapes = self._device.torch_device, [], []
        address_of = self._device.address_of
        for leaf, dtype in zip(leaves, self._dtypes):
            if not (
                type(leaf) in _TENSORS
                and leaf.dtype is dtype
                and leaf.device == place
                and leaf.layout is torch.strided
                and leaf.is_contiguous()
                and not leaf.is_neg()
                and (start := address_of(leaf)) % ALIGNMENT == 0
            ):
                return False
            starts.append(start)
            shapes.append(leaf.shape)
        for written, other, length, its_length in self._pairs_at(tuple(shapes), leaves):
            if -its_length < starts[other] - starts[written] < length:
                return False
        return True

    def _to_device_tensors(self, leaves: Sequence[Any]) -> bool:
        holds = self._device.holds
        if not all(
            holds(leaf) and leaf.dtype is dtype for leaf, dtype in zip(leaves, self._dtypes)
        ):
            return False
        pairs = self._pairs_at(tuple(leaf.shape for leaf in leaves), leaves)
        return all(leaves[written] is not leaves[other] for written, other, _, _ in pairs)

    def _pairs_at(self, shapes: tuple[torch.Size, ...], leaves: Sequence[Any]) -> list[_Pair]:
        """Raises for shapes that the function does not take."""
        pairs = self._pairs.get(shapes)
        if pairs is None:
            for spec, leaf in zip(self._inputs, leaves):
                arguments.check(spec, leaf)
            self._sizes.check(leaves)
            if len(self._pairs) >= _MAX_SHAPES:
                self._pairs.clear()
            lengths = [
                math.prod(shape) * leaf.dtype.itemsize for shape, leaf in zip(shapes, leaves)
            ]
            pairs = self._pairs[shapes] = [
                (written, other, lengths[written], length)
                for written, spec in enumerate(self._inputs)
                if spec.is_written
                for other, length in enumerate(lengths)
                if other != written
            ]
        return pairs
