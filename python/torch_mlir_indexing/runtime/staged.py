"""Vulkan and Metal: the device's memory is private, and data crosses through a staging buffer."""

from typing import Any

import iree.runtime as rt
import torch

from ..targets import Target
from .backlog import Backlog
from .device import CACHING, Device, bytes_of, element_type
from .device_tensor import DeviceTensor
from .pool import Pool
from .resources import destroy_at_exit

_PRIVATE = int(rt.MemoryType.DEVICE_LOCAL)
_SHARED = int(rt.MemoryType.HOST_LOCAL) | int(rt.MemoryType.DEVICE_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT)
_MAPPED_USAGE = _USAGE | int(rt.BufferUsage.MAPPING) | int(rt.BufferUsage.MAPPING_SCOPED)


class StagedDevice(Device):
    backlog: Backlog
    most_running = 4

    def __init__(self, target: Target) -> None:
        is_metal = target is Target.METAL
        super().__init__(target, target.value, [CACHING] if is_metal else None)
        # Metal's driver takes argument buffers from a small pool, which empties only when idle.
        self.can_queue, self.backlog = not is_metal, Backlog()
        self._pool = Pool(self.hal)
        self._buffer = self.hal.allocator.allocate_buffer if is_metal else self._pool.allocate
        if not is_metal:
            self.imports = (self._pool.module,)
            destroy_at_exit(self.hal)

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
        if result.nbytes:
            staging = self._allocate(_SHARED, _MAPPED_USAGE, result.nbytes)
            self._copy(resident._view.get_buffer(), staging, result.nbytes)
            bytes_of(result)[:] = _mapped(staging)[: result.nbytes]
        return result

    def assign(self, resident: DeviceTensor, value: torch.Tensor) -> None:
        if value.numel():
            staging = self._allocate(_SHARED, _MAPPED_USAGE, value.nbytes)
            contents = torch.frombuffer(_mapped(staging), dtype=value.dtype, count=value.numel())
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
        buffer = self._allocate(_SHARED, _MAPPED_USAGE, 4 * count)
        memory = _mapped(buffer)
        memory[: 4 * count] = bytes(4 * count)
        return rt.HalBufferView(buffer, [count], element_type(torch.int32)), memory.cast("i")

    def drain(self) -> None:
        if self.can_queue:
            self._execute(rt.HalCommandBuffer(self.hal))

    def _allocate(self, memory: int, usage: int, size: int) -> Any:
        return self._buffer(memory, usage, _in_words(size))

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


def _mapped(buffer: Any) -> memoryview:
    return memoryview(buffer.map()).cast("B")
