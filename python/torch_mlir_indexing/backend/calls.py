"""Calls a region's program with the tensors of the graph round it."""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from ..errors import DeviceError
from ..program import NamedFunction
from ..runtime.devices.base import DeviceTensor
from ..targets import Target
from . import layouts, mirrors, ops
from .ops import value_of
from .region import Region

Call = Callable[..., Sequence[Any]]

_warned: set[str] = set()


def warn_once(message: str, node: Node | None = None) -> None:
    """Warn at the user's line for `node`, the first time that a process has this message."""
    if message not in _warned:
        _warned.add(message)
        warnings.warn_explicit(
            message, UserWarning, *((node and ops.line_of(node)) or (__file__, 0))
        )


def region_call(region: Region, run: Call | None, device: torch.device) -> Call:
    """Return a function from a region's inputs to its results, laid out as the graph has them.

    `run` calls the program. PyTorch runs the ops if it is None, or if the device refuses it.
    """
    orders, result_orders = (_permutations(nodes) for nodes in (region.inputs, region.returned))
    values, float_dtype = [*map(value_of, region.inputs)], region.float_dtype
    floats = [n for n, value in enumerate(values) if isinstance(value, torch.SymFloat)]
    sizes = [size for _, sizes in region.parameters() for size in sizes]
    # The program's own trace may have assumed more about dynamic sizes than Dynamo guards.
    refusals = (DeviceError, ValueError) if None in map(layouts.fixed, sizes) else (DeviceError,)
    # A program that has no tensor from the device gives its results on the CPU.
    moves = device.type != "cpu" and not floats and not region.has_input_on(device)
    function, first = region.function(device), region.ops[0]

    def on_pytorch(*args: Any) -> list[Any]:
        return [x.contiguous() if isinstance(x, torch.Tensor) else x for x in function(*args)]

    def call(*given: Any) -> Any:
        nonlocal run
        args = list(given)
        for place, order in orders:
            args[place] = args[place].permute(order)
        for place in floats:
            args[place] = torch.scalar_tensor(args[place], dtype=float_dtype, device=device)
        try:
            results = list((run or on_pytorch)(*args))
        except refusals as error:
            warn_once(f"PyTorch runs {ops.op_of(first)}: {ops.first_line(error)}", first)
            run = None if isinstance(error, DeviceError) else run
            results = on_pytorch(*args)
        for place, order in result_orders:  # `.data` is no view, so the caller may write to it.
            results[place] = results[place].permute(layouts.inverse(order)).data
        if moves:
            return [x.to(device) if isinstance(x, torch.Tensor) else x for x in results]
        return results

    return call


def _permutations(nodes: list[Node]) -> list[tuple[int, list[int]]]:
    orders = [layouts.dense_order(value_of(n)) if ops.is_tensor(n) else None for n in nodes]
    return [
        (place, order) for place, order in enumerate(orders) if order and order != sorted(order)
    ]


class MirroredCall:
    """Calls a program on copies of its inputs that stay on the device, and copies results back."""

    def __init__(
        self,
        region: Region,
        function: NamedFunction,
        target: Target,
        device: torch.device,
        trusts_weights: bool,
    ) -> None:
        self._function, self._target, self._device = function, target, device
        self._is_written = [node in region.written for node in region.inputs]
        self._copies_back, self._trusts_weights = not region.is_mirrored, trusts_weights
        self._thread = threading.local()

    def run(self, *args: Any) -> Any:
        copies = [
            mirrors.mirror_of(arg, self._target, is_written, self._trusts_weights)
            if isinstance(arg, torch.Tensor)
            else arg
            for arg, is_written in zip(args, self._is_written)
        ]
        results = [self._fetch(result) for result in self._function(*copies)]
        pairs = [pair for *pair, is_written in zip(args, copies, self._is_written) if is_written]
        self._thread.written = pairs
        if self._copies_back:
            for tensor, copy in pairs:
                tensor.copy_(self._fetch(copy))
            self.finish()
        return results

    def finish(self) -> None:
        """Keep the written copies, now that PyTorch has made the same writes to the inputs."""
        mirrors.keep(vars(self._thread).pop("written", []), self._target)

    def _fetch(self, value: Any) -> Any:
        value = value.cpu() if isinstance(value, DeviceTensor) else value
        return value.to(self._device) if isinstance(value, torch.Tensor) else value
