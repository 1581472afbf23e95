"""IREE's Metal driver. The host and the GPU share their memory, so a copy needs no submission."""

from typing import Any

import iree.runtime as rt
import torch

from ..targets import Target
from .device_tensor import DeviceTensor
from .pool import Pool
from .staged import MAPPED_USAGE, SHARED, StagedDevice, mapped

# Without HOST_CACHED the memory is write-combined, and slow to read.
_UNIFIED = SHARED | int(rt.MemoryType.HOST_CACHED)


class _UnifiedPool(Pool):
    """Whatever a program asks for, it gets memory that the host can map."""

    def allocate(self, memory: int, usage: int, size: int) -> Any:
        return super().allocate(_UNIFIED, MAPPED_USAGE, size)


class UnifiedDevice(StagedDevice):
    can_queue = False  # The driver's small pool of argument buffers empties only when it is idle.
    torch_kin = "mps"

    def __init__(self, driver: str = "metal") -> None:
        super().__init__(Target.METAL, driver, _UnifiedPool)

    def read_into(self, resident: DeviceTensor, tensor: torch.Tensor) -> None:
        if (contents := self._contents(resident)) is None:
            super().read_into(resident, tensor)
        else:
            tensor.copy_(contents)

    def assign(self, resident: DeviceTensor, value: torch.Tensor) -> None:
        if (contents := self._contents(resident)) is None:
            super().assign(resident, value)
        else:
            contents.copy_(value.detach())

    def _contents(self, resident: DeviceTensor) -> torch.Tensor | None:
        """None for private memory, which a program saved in format 1 or 2 allocates."""
        buffer, count = resident._view.get_buffer(), resident.shape.numel()
        if not count or not buffer.allowed_usage() & int(rt.BufferUsage.MAPPING_SCOPED):
            return None
        self.backlog.finish()
        flat = torch.frombuffer(mapped(buffer), dtype=resident.dtype, count=count)
        return flat.view(resident.shape)
