"""Steps on PyTorch's CUDA stream, through the driver's own calls."""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any

import torch

from . import cuda
from .stream import Step, Stream

_STAGING_BYTES = 4096
_PARAMETER_BUFFER, _PARAMETER_SIZE = 1, 2  # cuLaunchKernel's CU_LAUNCH_PARAM_* keys.


class CudaStream(Stream):
    def __init__(self, device: torch.device, launches: dict[str, Any], status_words: int) -> None:
        self.device, self._kernels, self._driver = device, launches["kernels"], cuda.driver()
        self._index, self._context = device.index, cuda.primary_context(device.index)
        self._event: cuda.Event | None = None
        self._callers = c_void_p()  # The context that was current before ours.
        self._callers_place = byref(self._callers)
        self._stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
        self.enter()
        try:
            self._modules = [cuda.Module(ptx) for ptx in launches["modules"]]
        finally:
            self.leave()
        self.halt = torch.zeros(status_words, dtype=torch.int32, device=device)
        self.report = torch.zeros(status_words, dtype=torch.int32, device="cpu", pin_memory=True)
        self._words = self.report.numpy().data

    def address(self, register: int, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def enter(self) -> None:
        self._driver.cuCtxGetCurrent(self._callers_place)
        if self._callers.value != self._context.value:
            cuda.check(self._driver.cuCtxSetCurrent(self._context))
        current = torch._C._cuda_getCurrentRawStream(self._index)
        if current != (self._stream.value or 0):
            self.finish()  # Calls share the status and the state, so they keep their order.
            self._stream.value = current

    def leave(self) -> None:
        if self._callers.value not in (None, self._context.value):
            self._driver.cuCtxSetCurrent(self._callers)

    def finish(self) -> None:
        self._driver.cuCtxPushCurrent_v2(self._context)
        status = self._driver.cuStreamSynchronize(self._stream)
        self._driver.cuCtxPopCurrent_v2(None)
        if status:
            cuda.check(status)

    def mark(self, registers: list[int], tensors: object) -> None:
        if self.keeps_marks:
            self._event = self._event or cuda.Event()
            cuda.check(self._driver.cuEventRecord(self._event.handle, self._stream))

    def reach_marks(self) -> None:
        if self._event:
            cuda.check(self._driver.cuEventSynchronize(self._event.handle))

    def read_report(self) -> memoryview:
        return self._words

    def clear_status(self) -> None:
        self.enter()
        self.halt.zero_()
        self.leave()
        self._words[0] = 0

    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        kernel = self._kernels[name]
        self.enter()
        function = self._modules[kernel["module"]].kernel(name, kernel["shared"])
        self.leave()
        layout = struct.Struct(f"<{len(addresses)}Q{len(numbers)}I")
        packed, size = ctypes.create_string_buffer(layout.size), ctypes.c_size_t(layout.size)
        places = ctypes.addressof(packed), ctypes.addressof(size)
        extra = (c_void_p * 5)(_PARAMETER_BUFFER, places[0], _PARAMETER_SIZE, places[1], None)
        rest = (*kernel["block"], kernel["shared"], self._stream, None, extra)
        pack, launch = layout.pack_into, self._driver.cuLaunchKernel
        sources, (x, y, z) = [*addresses, *numbers], grid

        def step(r: list[int], _: object, keep_alive: object = size) -> None:
            if r[x] and r[y] and r[z]:
                pack(packed, 0, *[r[source] for source in sources])
                if status := launch(function, r[x], r[y], r[z], *rest):
                    cuda.check(status)

        return step

    def copy(self, target: int, source: int, length: int) -> Step:
        copy, stream = self._driver.cuMemcpyAsync, self._stream
        return lambda r, _: cuda.check(r[length] and copy(r[target], r[source], r[length], stream))

    def fill(self, target: int, length: int, pattern: int, bits: int) -> Step:
        fill, stream = getattr(self._driver, f"cuMemsetD{bits}Async"), self._stream
        return lambda r, _: cuda.check(
            r[length] and fill(r[target], r[pattern], r[length] * 8 // bits, stream)
        )

    def stage(self, result: int, size: int) -> Step:
        """Each call waits to read it, so one block serves them all."""
        block = torch.empty(_STAGING_BYTES, dtype=torch.uint8, device="cpu", pin_memory=True)

        def step(r: list[int], _: object) -> None:
            nonlocal block
            if r[size] > len(block):
                block = torch.empty(r[size], dtype=torch.uint8, device="cpu", pin_memory=True)
            r[result] = block.data_ptr()

        return step

    def load(self, result: int, address: int, bits: int) -> Step:
        def step(r: list[int], _: object) -> None:
            r[result] = int.from_bytes(ctypes.string_at(r[address], max(bits // 8, 1)), "little")

        return step
