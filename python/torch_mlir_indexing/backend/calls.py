"""Calling a region's program from the graph that PyTorch runs."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..program import NamedFunction
from ..runtime.devices.base import DeviceTensor
from ..targets import Target
from . import layouts, mirrors
from .region import Region

Call = Callable[..., Sequence[Any]]


def shared_call(region: Region, function: NamedFunction, device: torch.device) -> Call:
    """On PyTorch's own tensors, and on its stream."""
    chain = function.chain
    if all(layouts.fixed(size) is not None for _, sizes in region.parameters() for size in sizes):
        return chain
    on_pytorch: list[Call] = []

    def call(*args: Any) -> Any:
        try:
            return chain(*args)
        except ValueError as error:  # The trace assumed more of the sizes than Dynamo guards.
            if not on_pytorch:
                warnings.warn(f"PyTorch runs some indexing at these sizes: {error}", stacklevel=2)
                on_pytorch.append(region.function(device))
        results = on_pytorch[0](*args)
        return [x.contiguous() if isinstance(x, torch.Tensor) else x for x in results]

    return call


class MirroredCall:
    """On copies that stay on the device; the results are copied back."""

    def __init__(
        self, region: Region, function: NamedFunction, target: Target, device: torch.device
    ) -> None:
        self._function, self._target, self._device = function, target, device
        written = {region.free.base(old) for old in region.writes.values()} | {
            *region.writes.values()
        }
        self._is_written = [node in written for node in region.inputs]
        self._copies_back = not region.is_mirrored
        self._thread = threading.local()

    def run(self, *args: Any) -> Any:
        residents = [
            mirrors.mirror_of(arg, self._target, is_written)
            if isinstance(arg, torch.Tensor)
            else arg
            for arg, is_written in zip(args, self._is_written)
        ]
        results = [self._fetch(result) for result in self._function(*residents)]
        pairs = [pair for *pair, is_written in zip(args, residents, self._is_written) if is_written]
        self._thread.written = pairs
        if self._copies_back:
            for tensor, resident in pairs:
                tensor.copy_(self._fetch(resident))
            self.finish()
        return results

    def finish(self) -> None:
        """PyTorch has repeated the device's writes."""
        mirrors.in_step(vars(self._thread).pop("written", []), self._target)

    def _fetch(self, value: Any) -> Any:
        value = value.cpu() if isinstance(value, DeviceTensor) else value
        return value.to(self._device) if isinstance(value, torch.Tensor) else value
