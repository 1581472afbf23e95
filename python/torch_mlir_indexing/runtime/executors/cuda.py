"""Takes steps on PyTorch's CUDA stream, through the driver's own calls."""

import ctypes
import struct
from collections.abc import Callable, Iterable, Sequence
from ctypes import byref, c_void_p
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from ... import torch_compat
from ...errors import DeviceError
from ...manifest import Manifest
from ..devices import libcuda
from ..devices.cuda import refuse_capture
from .base import STATUS_WORDS
from .steps import Step, Tensors
from .stream import StreamExecutor, strides_of

_STAGING_BYTES = 4096
_PARAMETER_BUFFER, _PARAMETER_SIZE = 1, 2  # cuLaunchKernel's CU_LAUNCH_PARAM_* keys.
_REPEATS = 8  # Making a graph costs about as much as it saves in a few dozen calls.
_MAX_GRAPHS = 16  # For one tuple of arguments. They differ in the addresses of the results.
_NO_FAULT = memoryview(bytes(1))

# A caller's CUDA graph may be replayed at any time, so the kernels and the memory in it must last.
_captured: set["CudaExecutor"] = set()


class CudaExecutor(StreamExecutor):
    def __init__(self, device: torch.device, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.device, self._driver = device, libcuda.driver()
        self._index, self._context = device.index, libcuda.primary_context(device.index)
        self._found = c_void_p()  # Made once, since `enter` runs in every call.
        self._get_context = partial(self._driver.cuCtxGetCurrent, byref(self._found))
        self._current_stream = torch_compat.current_raw_stream
        self._last = self._current_stream(self._index)  # The stream of the latest call that ran.
        self._stream, self._is_capturing = c_void_p(self._last), False
        self._configs: list[libcuda.LaunchConfig] = []  # Each holds the stream too.
        entered = self.enter()
        try:
            self._modules = [libcuda.Module(ptx) for ptx in manifest.launches["modules"]]
            self._mark, self._handover = libcuda.Event(), libcuda.Event()
        except RuntimeError as error:
            raise DeviceError(f"{device} cannot load this program: {error}") from None
        finally:
            self.leave(entered)
        self.halt = torch.zeros(STATUS_WORDS, dtype=torch.int32, device=device)
        self.report = torch.zeros(STATUS_WORDS, dtype=torch.int32, device="cpu", pin_memory=True)
        self._words = self.report.numpy().data

    def address(self, register: int, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def addresses(self, tensors: Sequence[torch.Tensor]) -> Iterable[int]:
        return map(torch.Tensor.data_ptr, tensors)

    def allocator(self, shape: Sequence[int], dtype: torch.dtype) -> Callable[[], torch.Tensor]:
        if torch.cuda.device_count() != 1:
            return super().allocator(shape, dtype)
        # Inductor's allocator takes a third of the time, and always uses the current device.
        return partial(torch_compat.empty_strided_cuda, (*shape,), strides_of((*shape,)), dtype)

    def enter(self) -> c_void_p | None:
        self._get_context()
        is_current = self._found.value == self._context.value
        entered = None if is_current else libcuda.enter_context(self._context)
        current = self._current_stream(self._index)
        self._is_capturing = current != 0 and libcuda.is_capturing(current)
        if self._is_capturing:
            _captured.add(self)
        elif current != self._last:  # Calls share the status and the state, so they stay in order.
            event = self._handover.handle
            libcuda.check(self._driver.cuEventRecord(event, c_void_p(self._last)))
            libcuda.check(self._driver.cuStreamWaitEvent(c_void_p(current), event, 0))
            self._last = current
        if current != (self._stream.value or 0):
            self._use(current)
        return entered

    def leave(self, entered: c_void_p | None) -> None:
        libcuda.restore_context(entered)

    def _use(self, stream: int) -> None:
        self._stream.value = -1  # No stream has this value, so `enter` repairs an interruption.
        for config in self._configs:
            config.stream = stream
        self._stream.value = stream

    def finish(self) -> None:
        entered = self.enter()
        status = 0 if self._is_capturing else self._driver.cuStreamSynchronize(self._stream)
        self.leave(entered)
        libcuda.check(status)

    def read_report(self) -> memoryview:
        """During a capture nothing runs. A failure in a replay is raised by a later check."""
        is_captured = self in _captured
        if is_captured or not self.is_marked:
            self.finish()
        if self._is_capturing:
            return _NO_FAULT
        self.is_unchecked = self.has_failed(self.is_marked and not is_captured) or is_captured
        return self._words

    def has_failed(self, wait_for_mark: bool) -> bool:
        if wait_for_mark:
            libcuda.check(self._driver.cuEventSynchronize(self._mark.handle))
        return bool(self._words[0])

    def clear_status(self) -> None:
        entered = self.enter()
        self.halt.zero_()
        self.leave(entered)
        self._words[0] = 0

    def run_again(
        self, graphs: dict[Any, Any], key: Any, steps: list[Step], r: list[int], tensors: Tensors
    ) -> None:
        """Launch the steps as one graph once they have come often, to save the host's time."""
        key = key, self.marks_checks
        found = graphs.get(key, 0)
        if self._is_capturing or isinstance(found, int):
            super().run_again(graphs, key, steps, r, tensors)
            if not self._is_capturing:
                if len(graphs) >= _MAX_GRAPHS and key not in graphs:
                    graphs.clear()
                graphs[key] = found + 1 if found < _REPEATS else self._capture(steps, r, tensors)
        elif status := self._driver.cuGraphLaunch(found.handle, self._stream):
            libcuda.check(status)

    def _capture(self, steps: list[Step], r: list[int], tensors: Tensors) -> libcuda.Graph:
        def queue_on(stream: int) -> None:
            self._use(stream)
            self._is_capturing = True
            for step in steps:
                step(r, tensors)

        try:
            return libcuda.Graph(queue_on)
        finally:
            self.enter()

    def mark(self) -> Step:
        record = self._driver.cuEventRecordWithFlags

        def step(r: list[int], _: object) -> None:
            if self.marks_checks:
                # In a capture, the flag has each launch of the graph record the event.
                libcuda.check(record(self._mark.handle, self._stream, int(self._is_capturing)))

        return step

    def wait(self) -> Step:
        def step(r: list[int], _: object) -> None:
            if self._is_capturing:
                refuse_capture("the size of a tensor depends on the data")
            libcuda.check(self._driver.cuStreamSynchronize(self._stream))

        return step

    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        kernel = self.manifest.launches["kernels"][name]
        entered = self.enter()
        function = self._modules[kernel["module"]].kernel(name, kernel["shared"])
        self.leave(entered)
        # The parameters stand right before the configuration, so one `pack` sets them and the grid.
        parameters = f"<{len(addresses)}Q{len(numbers)}I"
        size = ctypes.c_size_t(struct.calcsize(parameters))
        padding = -size.value % 8
        packed = ctypes.create_string_buffer(
            size.value + padding + ctypes.sizeof(libcuda.LaunchConfig)
        )
        config = libcuda.LaunchConfig.from_buffer(packed, size.value + padding)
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
                    libcuda.check(status)

        return step

    def copy(self, target: int, source: int, length: int) -> Step:
        copy, stream = self._driver.cuMemcpyAsync, self._stream
        return lambda r, _: libcuda.check(
            r[length] and copy(r[target], r[source], r[length], stream)
        )

    def fill(self, target: int, length: int, pattern: int, bits: int) -> Step:
        fill, stream = getattr(self._driver, f"cuMemsetD{bits}Async"), self._stream
        return lambda r, _: libcuda.check(
            r[length] and fill(r[target], r[pattern], r[length] * 8 // bits, stream)
        )

    def stage(self, result: int, size: int) -> Step:
        """One block serves all calls, since each waits until it has read the block."""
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
