"""Replays recorded steps on PyTorch's current stream, with memory from PyTorch's allocator."""

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from typing import Any

import torch

from ..manifest import Manifest, Signature
from ..runtime import faults
from ..runtime.runner import Launch
from . import cuda
from .integers import OPERATIONS, signed

# A step sees the registers, and the tensors of the call by the register that holds their address.
Step = Callable[[list[int], dict[int, torch.Tensor]], None]

_STAGING_BYTES = 4096
_MAX_SHAPES = 256
_PARAMETER_BUFFER, _PARAMETER_SIZE = 1, 2  # cuLaunchKernel's CU_LAUNCH_PARAM_* keys.


class StreamRunner:
    shares_stream = True

    def __init__(self, device: torch.device, manifest: Manifest) -> None:
        self._device, self._manifest, self._driver = device, manifest, cuda.driver()
        self._context = cuda.primary_context(device.index)
        cuda.check(self._driver.cuCtxSetCurrent(self._context))
        self._modules = [cuda.Module(ptx) for ptx in manifest.launches["modules"]]
        self._stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
        words = faults.STATUS_WORDS
        self._halt = torch.zeros(words, dtype=torch.int32, device=device)
        self._pinned = torch.zeros(words, dtype=torch.int32, device="cpu", pin_memory=True)
        self._report = self._pinned.numpy().data

    def entry_point(self, signature: Signature, state: Sequence[torch.Tensor]) -> Launch:
        recorded = self._manifest.launches["functions"][signature.symbol]
        initial, results = list(recorded["registers"]), recorded["results"]
        count = sum(spec.kind != "constant" for spec in signature.inputs)
        held = dict(enumerate([*state, self._halt, self._pinned], count))
        for register, tensor in held.items():
            initial[register] = tensor.data_ptr()
        dtypes = [getattr(torch, dtype) for dtype in signature.results]
        # A buffer that holds one result and nothing else is allocated as that tensor.
        whole = {r["buffer"]: (r["shape"], d) for r, d in zip(results, dtypes) if r["is_whole"]}
        steps = [self._step(whole, held, *step) for step in recorded["steps"]]
        is_sizing, measured = _sizing(recorded["steps"], len(held) + count, count)
        others = [step for step, is_skipped in zip(steps, is_sizing) if not is_skipped]
        sized: dict[tuple[torch.Size, ...], list[int]] = {}  # The registers after such a call.
        readers = [_result_reader(result, dtype) for result, dtype in zip(results, dtypes)]
        index, stream, context = self._device.index, self._stream, self._context
        current_stream, set_context = (
            torch._C._cuda_getCurrentRawStream,
            self._driver.cuCtxSetCurrent,
        )

        def launch(arguments: Sequence[torch.Tensor]) -> list[Any]:
            set_context(context)
            if (current := current_stream(index)) != (stream.value or 0):
                self.finish()  # Calls share the status and the state, so they keep their order.
                stream.value = current
            shapes = tuple([arguments[number].shape for number in measured]) if measured else ()
            known = sized.get(shapes)
            registers, tensors = (known or initial).copy(), dict(enumerate(arguments))
            registers[:count] = [argument.data_ptr() for argument in arguments]
            try:
                for step in others if known else steps:
                    step(registers, tensors)
            except Exception:
                self.finish()
                self.check()  # An earlier failure on the device may be the cause.
                raise
            if not known:
                if len(sized) >= _MAX_SHAPES:
                    sized.clear()
                sized[shapes] = registers
            return [read(registers, tensors) for read in readers]

        return launch

    def finish(self) -> None:
        self._driver.cuCtxSetCurrent(self._context)
        if status := self._driver.cuStreamSynchronize(self._stream):
            cuda.check(status)

    def check(self) -> None:
        if self._report[0]:
            error = faults.from_report(self._report, self._manifest.faults)
            cuda.check(self._driver.cuMemsetD32Async(self._halt.data_ptr(), 0, 1, self._stream))
            self._report[0] = 0
            raise error from None

    def _step(
        self, whole: dict[int, Any], held: dict[int, torch.Tensor], kind: str, *fields: Any
    ) -> Step:
        if kind == "allocate":
            return self._allocate(fields[0], fields[1], whole.get(fields[0]))
        if kind == "size":
            result, tensor, dim = fields
            return _setter(result, lambda r, t: (held if tensor in held else t)[tensor].shape[dim])
        makers: dict[str, Callable[..., Step]] = {
            "launch": self._launch,
            "copy": self._copy,
            "fill": self._fill,
            "stage": self._stage,
            "wait": lambda: lambda registers, tensors: self.finish(),
            "load": _load,
            "require": _require,
            "integer": _integer,
            "cast": _cast,
            "select": _select,
        }
        return makers[kind](*fields)

    def _allocate(
        self, result: int, size: int, as_result: tuple[list[int], torch.dtype] | None
    ) -> Step:
        (shape, dtype), device = as_result or ([size], torch.uint8), self._device

        def allocate(registers: list[int], tensors: dict[int, torch.Tensor]) -> None:
            tensor = torch.empty([registers[n] for n in shape], dtype=dtype, device=device)
            tensors[result], registers[result] = tensor, tensor.data_ptr()

        return allocate

    def _stage(self, result: int, size: int) -> Step:
        """Memory that the host reads. Each call waits to do so, so one block serves them all."""
        block = torch.empty(_STAGING_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)

        def address(registers: list[int], _: object) -> int:
            nonlocal block
            if registers[size] > len(block):
                block = torch.empty(
                    registers[size], dtype=torch.uint8, device="cpu", pin_memory=True
                )
            return block.data_ptr()

        return _setter(result, address)

    def _launch(self, name: str, grid: list[int], addresses: list[int], numbers: list[int]) -> Step:
        kernel = self._manifest.launches["kernels"][name]
        function = self._modules[kernel["module"]].kernel(name, kernel["shared"])
        layout = struct.Struct(f"<{len(addresses)}Q{len(numbers)}I")
        packed, size = ctypes.create_string_buffer(layout.size), ctypes.c_size_t(layout.size)
        extra = (c_void_p * 5)(
            _PARAMETER_BUFFER,
            ctypes.addressof(packed),
            _PARAMETER_SIZE,
            ctypes.addressof(size),
            None,
        )
        rest = (*kernel["block"], kernel["shared"], self._stream, None, extra)
        pack, launch, sources, (x, y, z) = (
            layout.pack_into,
            self._driver.cuLaunchKernel,
            addresses + numbers,
            grid,
        )

        def step(r: list[int], _: object, keep_alive: object = size) -> None:
            if r[x] and r[y] and r[z]:
                pack(packed, 0, *[r[source] for source in sources])
                if status := launch(function, r[x], r[y], r[z], *rest):
                    cuda.check(status)

        return step

    def _copy(self, target: int, source: int, length: int) -> Step:
        copy, stream = self._driver.cuMemcpyAsync, self._stream
        return lambda r, _: cuda.check(r[length] and copy(r[target], r[source], r[length], stream))

    def _fill(self, target: int, length: int, pattern: int, bits: int) -> Step:
        fill, stream = getattr(self._driver, f"cuMemsetD{bits}Async"), self._stream
        return lambda r, _: cuda.check(
            r[length] and fill(r[target], r[pattern], r[length] * 8 // bits, stream)
        )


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


def _setter(result: int, compute: Callable[[list[int], dict[int, torch.Tensor]], int]) -> Step:
    def step(registers: list[int], tensors: dict[int, torch.Tensor]) -> None:
        registers[result] = compute(registers, tensors)

    return step


def _load(result: int, address: int, bits: int) -> Step:
    def load(r: list[int], _: object) -> int:
        return int.from_bytes(ctypes.string_at(r[address], max(bits // 8, 1)), "little")

    return _setter(result, load)


def _require(condition: int, message: str) -> Step:
    def require(registers: list[int], _: object) -> None:
        if not registers[condition]:
            raise faults.from_message(message)

    return require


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
) -> Callable[[list[int], dict[int, torch.Tensor]], torch.Tensor]:
    buffer = result["buffer"]

    def part(registers: list[int], tensors: dict[int, torch.Tensor]) -> torch.Tensor:
        shape, start = [registers[n] for n in result["shape"]], registers[result["offset"]]
        return (
            tensors[buffer][start : start + math.prod(shape) * dtype.itemsize]
            .view(dtype)
            .view(shape)
        )

    return (lambda _, tensors: tensors[buffer]) if result["is_whole"] else part
