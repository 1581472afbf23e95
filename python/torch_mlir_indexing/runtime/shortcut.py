"""Tells quickly that arguments need no copy: the general checks cost more than a launch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from ..manifest import ALIGNMENT, Signature
from . import arguments, overlap
from .bases import Bases
from .device import Device
from .sizes import SizeRules

_TENSORS = (torch.Tensor, torch.nn.Parameter)
_MAX_SHAPES, _MAX_PLACES = 256, 256


@dataclass
class _Known:
    """Of calls with one set of shapes, which the function takes."""

    bases: Bases | None
    apart: set[tuple[int, ...]] = field(default_factory=set)  # Addresses that need no copy.
    guards: TensorGuards | None = None  # Hold all but the addresses against an earlier call's.


class Shortcut:
    """For a function of real tensors alone. `prepare` gives what to launch with, or else None."""

    def __init__(self, signature: Signature, device: Device, on_bases: bool = False) -> None:
        self._inputs, self._device, self._on_bases = signature.inputs, device, on_bases
        self._dtypes = [getattr(torch, spec.dtype) for spec in signature.inputs]
        self._is_view = [on_bases and spec.base is not None for spec in signature.inputs]
        self._written = [number for number, spec in enumerate(self._inputs) if spec.is_written]
        self._sizes = SizeRules(signature)
        self._known: dict[tuple[torch.Size, ...], _Known] = {}
        self._latest, self._address_of = _Known(None), device.address_of
        self.prepare = self._torch_tensors if device.torch_device else self._device_tensors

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

    def _torch_tensors(self, leaves: Sequence[Any]) -> Sequence[Any] | None:
        known, address_of = self._latest, self._address_of
        is_alike = known.guards and known.guards.check(*leaves)
        if is_alike and tuple(map(address_of, leaves)) in known.apart:
            return known.bases.of(leaves) if known.bases else leaves
        place, strided, starts, shapes = self._device.torch_device, torch.strided, [], []
        for leaf, dtype, is_view in zip(leaves, self._dtypes, self._is_view):
            if not (
                type(leaf) in _TENSORS
                and leaf.dtype is dtype
                and leaf.device == place
                and leaf.layout is strided
                and not leaf.is_neg()
            ):
                return None
            start = address_of(leaf)
            if not is_view and (start % ALIGNMENT or not leaf.is_contiguous()):
                return None
            starts.append(start)
            shapes.append(leaf.shape)
        known = self._known.get(tuple(shapes)) or self._learn(tuple(shapes), leaves)
        prepared = known.bases.of(leaves) if known.bases else leaves
        if prepared and tuple(starts) not in known.apart:
            may_overlap = self._written and self._may_overlap(leaves, starts)
            if may_overlap and overlap.to_snapshot(self._inputs, leaves):
                return None
            if len(known.apart) >= _MAX_PLACES:
                known.apart.clear()
            known.apart.add(tuple(starts))
        elif prepared:
            known.guards, self._latest = known.guards or _guards_for(leaves), known
        return prepared

    def _may_overlap(self, leaves: Sequence[Any], starts: list[int]) -> bool:
        """Whether a written argument starts within another's range of addresses, or the reverse."""
        end = written_end = 0
        for number in sorted(range(len(starts)), key=starts.__getitem__):
            leaf, start, is_written = (
                leaves[number],
                starts[number],
                self._inputs[number].is_written,
            )
            if start < (end if is_written else written_end):
                return True
            own_end = start + (_extent(leaf) if self._is_view[number] else leaf.nbytes)
            end = max(end, own_end)
            written_end = max(written_end, own_end) if is_written else written_end
        return False

    def _device_tensors(self, leaves: Sequence[Any]) -> Sequence[Any] | None:
        holds = self._device.holds
        if not all(
            holds(leaf) and leaf.dtype is dtype for leaf, dtype in zip(leaves, self._dtypes)
        ):
            return None
        shapes = tuple([leaf.shape for leaf in leaves])
        if shapes not in self._known:
            self._learn(shapes, leaves)
        identities = [*map(id, leaves)]
        is_twice = len({*identities}) < len(identities)
        if is_twice and any(identities.count(identities[n]) > 1 for n in self._written):
            return None
        return leaves

    def _learn(self, shapes: tuple[torch.Size, ...], leaves: Sequence[Any]) -> _Known:
        """Raises for shapes that the function does not take."""
        for spec, leaf in zip(self._inputs, leaves):
            arguments.check(spec, leaf)
        self._sizes.check(leaves)
        if len(self._known) >= _MAX_SHAPES:
            self._known.clear()
        bases = Bases(self._inputs, leaves, self._device) if self._on_bases else None
        known = self._known[shapes] = _Known(bases)
        return known


def _guards_for(leaves: Sequence[torch.Tensor]) -> TensorGuards:
    """Dynamo's check of the types, dtypes, devices, shapes and strides, which is one C++ call."""
    sizes: list[Any] = [list(leaf.shape) for leaf in leaves]  # torch's stub has them flat.
    strides: list[Any] = [list(leaf.stride()) for leaf in leaves]
    return TensorGuards(*leaves, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)


def _extent(view: torch.Tensor) -> int:
    """The bytes from its first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride()))
    return (last + 1) * view.element_size()
