"""Replays recorded steps on a stream of PyTorch's, with memory from PyTorch's allocator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .graphs import Graphs
from .integers import OPERATIONS, signed
from .stream import Step, Stream, Tensors

_MAX_SHAPES = 256
_KEPT_BYTES = 1 << 18  # Scratch memory up to this size is allocated once, and used by every call.


@dataclass
class _Sized:
    """What one call has shown of all calls with its shapes."""

    registers: list[int]
    tensors: Tensors  # The state, the status and the kept scratch memory.
    allocators: list[tuple[int, Callable[[], torch.Tensor]]]  # With their registers.
    graphs: Graphs | None


class Replay:
    """One function. `failure` makes the exception for a check of the host's, from its message.

    The first call with some shapes takes every step. Later ones skip what the shapes decide.
    """

    def __init__(
        self,
        stream: Stream,
        recorded: dict[str, Any],
        is_tensor: Sequence[bool],
        state: Sequence[torch.Tensor],
        dtypes: Sequence[torch.dtype],
        failure: Callable[[str], Exception],
    ) -> None:
        self._stream, self._failure = stream, failure
        self._is_tensor, self._takes_numbers = is_tensor, not all(is_tensor)
        count, results = len(is_tensor), recorded["results"]
        registers, held = list(recorded["registers"]), [*state, stream.halt, stream.report]
        self._initial = _Sized(registers, [None] * len(registers), [], None)
        for register, tensor in enumerate(held, count):
            self._hold(self._initial, register, tensor)
        # A buffer that holds one result and nothing else is allocated as that tensor.
        self._whole = {
            r["buffer"]: (r["shape"], d) for r, d in zip(results, dtypes) if r["is_whole"]
        }
        self._returned = {result["buffer"] for result in results}
        self._scratch: dict[int, torch.Tensor] = {}
        steps = _with_mark(recorded["steps"], report=len(held) + count - 1)
        self._steps = [self._step(*step) for step in steps]
        is_sizing, varying, self._measured = _sizing(steps, len(held) + count, count)
        self._early = {
            step[1]: step[2]
            for step in steps
            if step[0] == "allocate" and varying.isdisjoint([step[2], *self._layout(*step[1:])[0]])
        }
        others = [
            (step[0], run)
            for step, run, is_skipped in zip(steps, self._steps, is_sizing)
            if not is_skipped and not (step[0] == "allocate" and step[1] in self._early)
        ]
        self._others, self._kinds = [run for _, run in others], [kind for kind, _ in others]
        # A graph skips the host's arithmetic, so no result may need any.
        places = [n for result in results for n in (result["offset"], *result["shape"])]
        self._has_graphs = varying.isdisjoint(places) and Graphs.suit(stream, self._kinds)
        self._sized: dict[tuple[torch.Size, ...], _Sized] = {}
        self._readers = [_result_reader(result, dtype) for result, dtype in zip(results, dtypes)]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        stream, measured, count = self._stream, self._measured, len(arguments)
        shapes = tuple([arguments[number].shape for number in measured]) if measured else ()
        sized = self._sized.get(shapes) or self._initial
        registers, tensors = sized.registers.copy(), sized.tensors.copy()
        tensors[:count] = arguments
        operands = self._operands(arguments) if self._takes_numbers else stream.addresses(arguments)
        registers[:count] = operands
        stream.enter()
        try:
            for register, allocate in sized.allocators:
                tensors[register] = tensor = allocate()
                registers[register] = stream.address(register, tensor)
            if sized.graphs:
                made = [registers[register] for register, _ in sized.allocators]
                sized.graphs.run((*registers[:count], *made), registers, tensors)
            elif sized is not self._initial:
                for step in self._others:
                    step(registers, tensors)
            else:
                for step in self._steps:
                    step(registers, tensors)
                self._remember(shapes, registers)
        finally:
            stream.leave()
        return [read(registers, tensors) for read in self._readers] if self._readers else []

    def _operands(self, arguments: Sequence[Any]) -> list[int]:
        return [
            self._stream.address(number, value) if is_tensor else int(value) % (1 << 64)
            for number, (value, is_tensor) in enumerate(zip(arguments, self._is_tensor))
        ]

    def _hold(self, sized: _Sized, register: int, tensor: torch.Tensor) -> None:
        sized.tensors[register] = tensor
        sized.registers[register] = self._stream.address(register, tensor)

    def _remember(self, shapes: tuple[torch.Size, ...], registers: list[int]) -> None:
        stream = self._stream
        graphs = Graphs(stream, self._kinds, self._others) if self._has_graphs else None
        sized = _Sized(registers.copy(), self._initial.tensors.copy(), [], graphs)
        for register, size in self._early.items():
            if register in self._returned or registers[size] > _KEPT_BYTES:
                sizes, dtype = self._layout(register, size)
                allocator = stream.allocator([registers[n] for n in sizes], dtype)
                sized.allocators.append((register, allocator))
            else:
                if register not in self._scratch:
                    self._scratch[register] = stream.allocator([_KEPT_BYTES], torch.uint8)()
                self._hold(sized, register, self._scratch[register])
        if len(self._sized) >= _MAX_SHAPES:
            self._sized.clear()
        self._sized[shapes] = sized

    def _layout(self, buffer: int, size: int) -> tuple[list[int], torch.dtype]:
        """The registers of the sizes of the tensor that a buffer is allocated as, and its dtype."""
        return self._whole.get(buffer) or ([size], torch.uint8)

    def _step(self, kind: str, *fields: Any) -> Step:
        stream = self._stream
        makers: dict[str, Callable[..., Step]] = {
            "allocate": self._allocate,
            "size": lambda result, tensor, dim: _setter(result, lambda _, t: t[tensor].shape[dim]),
            "launch": stream.launch,
            "copy": stream.copy,
            "fill": stream.fill,
            "stage": stream.stage,
            "wait": lambda: lambda registers, tensors: stream.finish(),
            "mark": lambda: stream.mark,
            "load": stream.load,
            "require": self._require,
            "integer": _integer,
            "cast": _cast,
            "select": _select,
        }
        return makers[kind](*fields)

    def _allocate(self, result: int, size: int) -> Step:
        shape, dtype = self._layout(result, size)
        device, address = self._stream.device, self._stream.address

        def allocate(registers: list[int], tensors: Tensors) -> None:
            tensor = torch.empty([registers[n] for n in shape], dtype=dtype, device=device)
            tensors[result], registers[result] = tensor, address(result, tensor)

        return allocate

    def _require(self, condition: int, message: str) -> Step:
        failure = self._failure

        def require(registers: list[int], _: object) -> None:
            if not registers[condition]:
                raise failure(message)

        return require


def _with_mark(steps: list[list[Any]], report: int) -> list[list[Any]]:
    """A mark follows the last kernel that can write to the report."""
    addresses, last = {report}, None
    for place, (kind, *fields) in enumerate(steps):
        if kind == "integer" and not addresses.isdisjoint(fields[3:]):
            addresses.add(fields[2])
        elif kind == "launch" and not addresses.isdisjoint(fields[2]):
            last = place + 1
    return steps if last is None else [*steps[:last], ["mark"], *steps[last:]]


def _sizing(
    steps: list[list[Any]], addresses: int, arguments: int
) -> tuple[list[bool], set[int], list[int]]:
    """Which steps depend on the arguments' shapes alone; the registers that depend on more; and
    the arguments whose shapes are looked at."""
    varying, is_sizing = set(range(addresses)), []
    for kind, *fields in steps:
        inputs: list[int] | None  # None if the step has an effect.
        match kind:
            case "integer":
                outputs, inputs = fields[2:3], fields[3:]
            case "cast":
                outputs, inputs = fields[3:4], fields[4:]
            case "select":
                outputs, inputs = fields[:1], fields[1:]
            case "require":
                outputs, inputs = [], fields[:1]
            case "size":
                outputs, inputs = [], []
            case _:
                outputs, inputs = fields[:1] if kind in ("allocate", "stage", "load") else [], None
        is_sizing.append(inputs is not None and varying.isdisjoint(inputs))
        if not is_sizing[-1]:
            varying.update(outputs)
    measured = {step[2] for step in steps if step[0] == "size" and step[2] < arguments}
    return is_sizing, varying, sorted(measured)


def _setter(result: int, compute: Callable[[list[int], Tensors], int]) -> Step:
    def step(registers: list[int], tensors: Tensors) -> None:
        registers[result] = compute(registers, tensors)

    return step


def _integer(name: str, width: int, result: int, left: int, right: int) -> Step:
    (function, is_signed), mask = OPERATIONS[name], (1 << width) - 1

    def on_unsigned(r: list[int], _: object) -> None:
        r[result] = function(r[left], r[right]) & mask

    def on_signed(r: list[int], _: object) -> None:
        r[result] = function(signed(r[left], width), signed(r[right], width)) & mask

    return on_signed if is_signed else on_unsigned


def _cast(is_signed: bool, width: int, new_width: int, result: int, source: int) -> Step:
    mask = (1 << new_width) - 1
    return _setter(
        result, lambda r, _: (signed(r[source], width) if is_signed else r[source]) & mask
    )


def _select(result: int, condition: int, if_true: int, if_false: int) -> Step:
    return _setter(result, lambda r, _: r[if_true] if r[condition] else r[if_false])


def _result_reader(
    result: dict[str, Any], dtype: torch.dtype
) -> Callable[[list[int], Tensors], torch.Tensor]:
    buffer = result["buffer"]

    def part(registers: list[int], tensors: Tensors) -> torch.Tensor:
        shape, start = [registers[n] for n in result["shape"]], registers[result["offset"]]
        memory: torch.Tensor = tensors[buffer]
        return memory[start : start + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)

    return (lambda _, tensors: tensors[buffer]) if result["is_whole"] else part
