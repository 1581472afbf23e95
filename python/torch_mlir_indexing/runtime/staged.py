"""A device whose memory is private: data crosses through a staging buffer."""

from typing import Any

import iree.runtime as rt
import torch

from ..targets import Target
from .backlog import Backlog
from .device import HalDevice, element_type
from .device_tensor import DeviceTensor
from .pool import Pool

_PRIVATE = int(rt.MemoryType.DEVICE_LOCAL)
SHARED = int(rt.MemoryType.HOST_LOCAL) | int(rt.MemoryType.DEVICE_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT)
MAPPED_USAGE = _USAGE | int(rt.BufferUsage.MAPPING) | int(rt.BufferUsage.MAPPING_SCOPED)


class StagedDevice(HalDevice):
    backlog: Backlog
    most_running = 4

    def __init__(self, target: Target, driver: str, pool: type[Pool] = Pool) -> None:
        super().__init__(target, driver)
        self.backlog, self._pool = Backlog(), pool(self.hal)
        self.imports = (self._pool.module,)

    def holds(self, value: Any) -> bool:
        return isinstance(value, DeviceTensor) and value._device is self

    def is_resident(self, value: Any) -> bool:
        return self.holds(value)

    def put(self, value: Any) -> DeviceTensor:
        contents = value.cpu() if isinstance(value, DeviceTensor) else value
        buffer = self._allocate(_PRIVATE, _USAGE, contents.nbytes)
        view = rt.HalBufferView(buffer, contents.shape, element_type(contents.dtype))
        resident = DeviceTensor(self, view, contents.dtype)
        self.assign(resident, contents)
        return resident

    def get(self, resident: DeviceTensor) -> torch.Tensor:
        result = torch.empty(resident.shape, dtype=resident.dtype, device="cpu")
        self.read_into(resident, result)
        return result

    def read_into(self, resident: DeviceTensor, tensor: torch.Tensor) -> None:
        if tensor.numel():
            staging = self._allocate(SHARED, MAPPED_USAGE, tensor.nbytes)
            self._copy(resident._view.get_buffer(), staging, tensor.nbytes)
            contents = torch.frombuffer(mapped(staging), dtype=tensor.dtype, count=tensor.numel())
            tensor.copy_(contents.view(tensor.shape))

    def assign(self, resident: DeviceTensor, value: torch.Tensor) -> None:
        if value.numel():
            staging = self._allocate(SHARED, MAPPED_USAGE, value.nbytes)
            contents = torch.frombuffer(mapped(staging), dtype=value.dtype, count=value.numel())
            contents.view(value.shape).copy_(value.detach())
            del contents  # Unmapping is what publishes the write.
            self._copy(staging, resident._view.get_buffer(), value.nbytes)

    def view(self, resident: DeviceTensor) -> Any:
        return resident._view

    def wrap(self, view: Any, dtype: torch.dtype) -> DeviceTensor:
        if not view.byte_length:
            return self.put(torch.empty(view.shape, dtype=dtype, device="cpu"))
        return DeviceTensor(self, view, dtype)

    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        buffer = self._allocate(SHARED, MAPPED_USAGE, 4 * count)
        memory = mapped(buffer)
        memory[: 4 * count] = bytes(4 * count)
        return rt.HalBufferView(buffer, [count], element_type(torch.int32)), memory.cast("i")

    def drain(self) -> None:
        self._execute(rt.HalCommandBuffer(self.hal))

    def _allocate(self, memory: int, usage: int, size: int) -> Any:
        return self._pool.allocate(memory, usage, _in_words(size))

    def _copy(self, source: Any, target: Any, size: int) -> None:
        self.backlog.finish()
        commands = rt.HalCommandBuffer(self.hal)
        length = min(_in_words(size), source.byte_length(), target.byte_length())
        commands.copy(source, target, length=length)
        self._execute(commands)

    def _execute(self, commands: Any) -> None:
        done = self._pool.fence()
        commands.end()
        self.hal.queue_execute(commands, [], done)
        done.wait()


def _in_words(size: int) -> int:
    """Metal copies whole words, and has no empty buffers."""
    return max(size + -size % 4, 4)


def mapped(buffer: Any) -> memoryview:
    return memoryview(buffer.map()).cast("B")
