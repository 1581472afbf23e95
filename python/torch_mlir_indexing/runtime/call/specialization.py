"""The one cache of what the shapes, and then the addresses, of a call's arguments decide.

Checking arguments in Python costs more than launching a small kernel, and a loop passes the same
shapes and addresses again and again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ...manifest import Input
from ...torch_compat import TensorGuards
from ..devices.base import Device, DeviceTensor
from ..executors.base import EntryPoint, Launch, Run
from . import overlap
from .view_bases import Bases

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter, DeviceTensor)
_MAX_ADDRESSES = 256


def key_of(leaves: Sequence[Any]) -> tuple[Any, ...]:
    """Return what tells one specialization from another. Numbers do not."""
    return tuple(
        [
            (leaf.shape, leaf.stride(), leaf.requires_grad, type(leaf))
            if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided
            else getattr(leaf, "shape", None)
            for leaf in leaves
        ]
    )


def never(*leaves: Any) -> bool:
    return False


@dataclass
class Form:
    """One compiled form of a function: for contiguous arguments, or for strided ones' bases."""

    entry_point: EntryPoint
    _launch: Launch | None = None
    # The addresses that need no copy. Most come only once, so the value is None until the second.
    runs: dict[tuple[int, ...], Run | None] = field(default_factory=dict)

    def launch(self, arguments: Sequence[Any]) -> Launch:
        self._launch = self._launch or self.entry_point(arguments)
        return self._launch


class Specialization:
    """Caches the checks and launches of the calls whose arguments have the same `key_of`."""

    matches: Callable[..., bool] = staticmethod(never)  # Whether arguments need no more checks.

    def __init__(
        self,
        inputs: Sequence[Input],
        leaves: Sequence[Any],
        device: Device,
        entry_points: Sequence[EntryPoint],
    ) -> None:
        self._inputs, self._device, self._address_of = inputs, device, device.address_of
        self.contiguous, self.strided = Form(entry_points[0]), Form(entry_points[-1])
        self.bases = Bases(inputs, leaves, device) if len(entry_points) > 1 else None
        self._is_written = [spec.is_written for spec in inputs]
        self._extents = [*map(overlap.extent, leaves)] if any(self._is_written) else None

    def trust(self, leaves: Sequence[Any]) -> None:
        """Let `matches` accept arguments like these, if they are all tensors on the device."""
        self.matches = never
        self.contiguous.runs.clear()
        self.strided.runs.clear()
        holds = self._device.holds
        if not all(type(leaf) in _PLAIN_TYPES and holds(leaf) for leaf in leaves):
            return
        if self._device.torch_device:
            # Dynamo's guard checks the types, dtypes, devices, shapes and strides in one C++ call.
            sizes, strides = [[*x.shape] for x in leaves], [[*x.stride()] for x in leaves]
            guards = TensorGuards(*leaves, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
            self.matches = guards.check
        else:
            kinds = [(x.dtype, x.shape) for x in leaves]
            self.matches = lambda *xs: [holds(x) and (x.dtype, x.shape) for x in xs] == kinds

    def run_without_copies(self, leaves: Sequence[Any]) -> list[Any] | None:
        """Queue a call whose arguments match. Return None instead if one of them needs a copy."""
        form, arguments = self.contiguous, leaves
        if self.bases and (found := self.bases.of(leaves)):
            form, arguments = self.strided, found
        addresses = tuple(map(self._address_of, leaves))
        if run := form.runs.get(addresses):
            return run(arguments)
        if addresses in form.runs:
            run = form.runs[addresses] = form.launch(arguments).at_addresses(arguments)
            return run(arguments)
        if not all(map(self._device.can_bind, arguments)) or (
            self._extents
            and overlap.ranges_meet(addresses, self._extents, self._is_written)
            and overlap.to_snapshot(self._inputs, leaves)
        ):
            return None
        if len(form.runs) >= _MAX_ADDRESSES:
            form.runs.clear()
        form.runs[addresses] = None
        return form.launch(arguments).run(arguments)
