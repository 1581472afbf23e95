"""A device whose memory PyTorch cannot use, so that data crosses through a staging buffer."""

from typing import Any

import iree.runtime as rt
import torch

from ...targets import Target
from .base import DeviceTensor
from .hal import Backlog, HalDevice, view_of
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

    def put(self, value: Any) -> DeviceTensor:
        contents = value.cpu() if isinstance(value, DeviceTensor) else value
        buffer = self._allocate(_PRIVATE, _USAGE, contents.nbytes)
        result = DeviceTensor(self, view_of(buffer, contents), contents.dtype)
        self.assign(result, contents)
        return result

    def read_into(self, value: DeviceTensor, tensor: torch.Tensor) -> None:
        if tensor.numel():
            staging = self._allocate(SHARED, MAPPED_USAGE, tensor.nbytes)
            self._copy(value._view.get_buffer(), staging, tensor.nbytes)
            tensor.copy_(mapped(staging, tensor))

    def assign(self, value: DeviceTensor, contents: torch.Tensor) -> None:
        if contents.numel():
            staging = self._allocate(SHARED, MAPPED_USAGE, contents.nbytes)
            # Dropping the mapped tensor unmaps the buffer, which publishes the write.
            mapped(staging, contents).copy_(contents.detach())
            self._copy(staging, value._view.get_buffer(), contents.nbytes)

    def view(self, value: DeviceTensor) -> Any:
        return value._view

    def wrap(self, view: Any, dtype: torch.dtype) -> DeviceTensor:
        if not view.byte_length:
            return self.put(torch.empty(view.shape, dtype=dtype, device="cpu"))
        return DeviceTensor(self, view, dtype)

    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        buffer = self._allocate(SHARED, MAPPED_USAGE, 4 * count)
        words = mapped(buffer, torch.empty(count, dtype=torch.int32, device="cpu")).zero_()
        return view_of(buffer, words), words.numpy().data

    def release_memory(self, idle_seconds: float) -> None:
        self._pool.release(idle_seconds)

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
    """Round a size up, since Metal copies whole words and has no empty buffers."""
    return max(size + -size % 4, 4)


def mapped(buffer: Any, like: Any) -> torch.Tensor:
    """View a buffer that the host can map as a CPU tensor with the shape and dtype of `like`."""
    memory = memoryview(buffer.map()).cast("B")
    return torch.frombuffer(memory, dtype=like.dtype, count=like.shape.numel()).view(like.shape)
