"""IREE's Metal driver. The host and the GPU share their memory, so a copy needs no submission."""

from typing import Any

import iree.runtime as rt
import torch

from ..runtime.devices.base import DeviceTensor
from ..runtime.devices.pool import Pool
from ..runtime.devices.staged import MAPPED_USAGE, SHARED, StagedDevice, mapped
from ..targets import Target

# Without HOST_CACHED the memory is write-combined, and slow to read.
_UNIFIED = SHARED | int(rt.MemoryType.HOST_CACHED)


class _UnifiedPool(Pool):
    """Gives memory that the host can map, whatever a program asks for."""

    kept_size = 0

    def allocate(self, memory: int, usage: int, size: int) -> Any:
        return super().allocate(_UNIFIED, MAPPED_USAGE, size)


class MetalDevice(StagedDevice):
    can_queue = False  # The driver's small pool of argument buffers empties only when it is idle.
    same_hardware = "mps"

    def __init__(self, driver: str = "metal") -> None:
        super().__init__(Target.METAL, driver, _UnifiedPool)

    def read_into(self, value: DeviceTensor, tensor: torch.Tensor) -> None:
        if (memory := self._mapped(value)) is None:
            super().read_into(value, tensor)
        else:
            tensor.copy_(memory)

    def assign(self, value: DeviceTensor, contents: torch.Tensor) -> None:
        if (memory := self._mapped(value)) is None:
            super().assign(value, contents)
        else:
            memory.copy_(contents.detach())

    def _mapped(self, value: DeviceTensor) -> torch.Tensor | None:
        """Map the value, unless it is in private memory, as programs of formats 1 and 2 ask."""
        buffer = value._view.get_buffer()
        if 0 in value.shape or not buffer.allowed_usage() & int(rt.BufferUsage.MAPPING_SCOPED):
            return None
        self.backlog.finish()
        return mapped(buffer, value)
