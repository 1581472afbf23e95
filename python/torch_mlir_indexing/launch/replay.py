"""Replays recorded steps on a stream of PyTorch's, with memory from PyTorch's allocator."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .integers import OPERATIONS, signed
from .stream import Step, Stream, Tensors

_MAX_SHAPES = 256


class Replay:
    """One function. `failure` makes the exception for a check of the host's, from its message."""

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
        self._tensors = [number for number, is_one in enumerate(is_tensor) if is_one]
        self._numbers = [number for number, is_one in enumerate(is_tensor) if not is_one]
        self._initial, results = list(recorded["registers"]), recorded["results"]
        self._held = dict(enumerate([*state, stream.halt, stream.report], len(is_tensor)))
        for register, tensor in self._held.items():
            self._initial[register] = stream.address(register, tensor)
        # A buffer that holds one result and nothing else is allocated as that tensor.
        self._whole = {
            r["buffer"]: (r["shape"], d) for r, d in zip(results, dtypes) if r["is_whole"]
        }
        count = len(is_tensor)
        steps = _with_mark(recorded["steps"], report=len(self._held) + count - 1)
        self._steps = [self._step(*step) for step in steps]
        is_sizing, self._measured = _sizing(steps, len(self._held) + count, count)
        self._others = [step for step, is_skipped in zip(self._steps, is_sizing) if not is_skipped]
        self._sized: dict[
            tuple[torch.Size, ...], list[int]
        ] = {}  # The registers after such a call.
        self._readers = [_result_reader(result, dtype) for result, dtype in zip(results, dtypes)]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        stream, measured = self._stream, self._measured
        shapes = tuple([arguments[number].shape for number in measured]) if measured else ()
        known = self._sized.get(shapes)
        registers, tensors, address = (
            (known or self._initial).copy(),
            self._held.copy(),
            stream.address,
        )
        for number in self._tensors:
            tensors[number] = tensor = arguments[number]
            registers[number] = address(number, tensor)
        for number in self._numbers:
            registers[number] = int(arguments[number]) % (1 << 64)
        stream.enter()
        try:
            for step in self._others if known else self._steps:
                step(registers, tensors)
        finally:
            stream.leave()
        if not known:
            if len(self._sized) >= _MAX_SHAPES:
                self._sized.clear()
            self._sized[shapes] = registers
        return [read(registers, tensors) for read in self._readers]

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
        shape, dtype = self._whole.get(result) or ([size], torch.uint8)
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


def _sizing(steps: list[list[Any]], addresses: int, arguments: int) -> tuple[list[bool], list[int]]:
    """Which steps depend on the arguments' shapes alone, and the arguments that they measure."""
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
    return is_sizing, sorted(
        {step[2] for step in steps if step[0] == "size" and step[2] < arguments}
    )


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
        return (
            tensors[buffer][start : start + math.prod(shape) * dtype.itemsize]
            .view(dtype)
            .view(shape)
        )

    return (lambda _, tensors: tensors[buffer]) if result["is_whole"] else part
