"""Steps on PyTorch's CUDA stream, through the driver's own calls."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_void_p
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch._C._dynamo.guards import _empty_strided_cuda  # type: ignore[attr-defined]
from torch._prims_common import make_contiguous_strides_for

from . import cuda
from .stream import Graph, Step, Stream

_STAGING_BYTES = 4096
_PARAMETER_BUFFER, _PARAMETER_SIZE = 1, 2  # cuLaunchKernel's CU_LAUNCH_PARAM_* keys.


class CudaStream(Stream):
    has_graphs = True

    def __init__(self, device: torch.device, launches: dict[str, Any], status_words: int) -> None:
        self.device, self._kernels, self._driver = device, launches["kernels"], cuda.driver()
        self._index, self._context = device.index, cuda.primary_context(device.index)
        self._must_restore = False
        self._event: cuda.Event | None = None
        self._callers = c_void_p()  # The context that was current before ours.
        self._callers_place = byref(self._callers)
        self._stream = c_void_p(torch.cuda.current_stream(device).cuda_stream)
        self._configs: list[cuda.LaunchConfig] = []  # Each holds the stream too.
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

    def addresses(self, tensors: Sequence[torch.Tensor]) -> Iterable[int]:
        return map(torch.Tensor.data_ptr, tensors)

    def allocator(self, shape: Sequence[int], dtype: torch.dtype) -> Callable[[], torch.Tensor]:
        if torch.cuda.device_count() != 1:
            return super().allocator(shape, dtype)
        # Inductor's way, which takes a third of the time, and always uses the current device.
        sizes = tuple(shape)
        return partial(_empty_strided_cuda, sizes, make_contiguous_strides_for(sizes), dtype)

    def enter(self) -> None:
        self._driver.cuCtxGetCurrent(self._callers_place)
        if self._callers.value != self._context.value:
            cuda.check(self._driver.cuCtxSetCurrent(self._context))
            self._must_restore = bool(self._callers)
        current = torch._C._cuda_getCurrentRawStream(self._index)
        if current != (self._stream.value or 0):
            self.finish()  # Calls share the status and the state, so they keep their order.
            self._use(current)

    def _use(self, stream: int) -> None:
        self._stream.value = stream
        for config in self._configs:
            config.stream = stream

    def leave(self) -> None:
        if self._must_restore:
            self._must_restore = False
            self._driver.cuCtxSetCurrent(self._callers)

    def capture(self, queue: Callable[[], None]) -> Graph | None:
        stream, launch = self._stream, self._driver.cuGraphLaunch
        own = stream.value or 0

        def queue_on(other: int) -> None:
            self._use(other)
            try:
                queue()
            finally:
                self._use(own)

        def replay() -> bool:
            # The caller may be capturing a graph of their own, though never on the default stream.
            if stream and torch.cuda.is_current_stream_capturing():
                return False
            if status := launch(graph.handle, stream):
                cuda.check(status)
            return True

        if stream and torch.cuda.is_current_stream_capturing():
            return None
        graph = cuda.Graph(queue_on)
        return replay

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
        # The parameters stand right before the configuration, so one `pack` sets them and the grid.
        parameters = f"<{len(addresses)}Q{len(numbers)}I"
        size = ctypes.c_size_t(struct.calcsize(parameters))
        padding = -size.value % 8
        packed = ctypes.create_string_buffer(
            size.value + padding + ctypes.sizeof(cuda.LaunchConfig)
        )
        config = cuda.LaunchConfig.from_buffer(packed, size.value + padding)
        config.block[:], config.shared_bytes = kernel["block"], kernel["shared"]
        config.stream = self._stream.value
        self._configs.append(config)
        places = ctypes.addressof(packed), ctypes.addressof(size)
        extra = (c_void_p * 5)(_PARAMETER_BUFFER, places[0], _PARAMETER_SIZE, places[1], None)
        pack = struct.Struct(f"{parameters}{padding}x3I").pack_into
        launch = partial(self._driver.cuLaunchKernelEx, byref(config), function, None, extra)
        operands, (x, y, z) = itemgetter(*addresses, *numbers, *grid), grid

        def step(r: list[int], _: object, keep_alive: object = size) -> None:
            if r[x] and r[y] and r[z]:
                pack(packed, 0, *operands(r))
                if status := launch():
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
