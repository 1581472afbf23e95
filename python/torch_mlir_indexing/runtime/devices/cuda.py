"""PyTorch's current CUDA device."""

from collections.abc import Iterator
from contextlib import contextmanager

import iree.runtime as rt
import torch

from ...errors import DeviceError
from ...targets import Target
from . import libcuda
from .hal import DlpackDevice


class CudaDevice(DlpackDevice):
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise DeviceError("there is no cuda device on this machine that PyTorch can use")
        index = torch.cuda.current_device()
        self.torch_device, self.dlpack_device = torch.device("cuda", index), (2, index)
        rt.flags.parse_flags("--cuda_async_allocations=false", f"--cuda_default_index={index}")
        super().__init__(Target.CUDA, "cuda", ["caching"])
        self.name, self.around_launch = torch.cuda.get_device_name(index), self._after_torch

    def has_feature(self, feature: str) -> bool:
        """A feature is an architecture, such as `sm_80`."""
        major, minor = torch.cuda.get_device_capability(self.torch_device)
        return 10 * major + minor >= int("".join(filter(str.isdigit, feature)) or 0)

    def release_memory(self, idle_seconds: float) -> None:
        if not idle_seconds:  # Only on request: freeing would break a graph capture in any thread.
            with self._after_torch():
                self.hal.allocator.trim()

    @contextmanager
    def _after_torch(self) -> Iterator[None]:
        """IREE's stream does not wait for PyTorch's, and IREE expects its context to be current."""
        refuse_capture("a program with a branch, a loop or a number runs on IREE's own stream")
        torch.cuda.current_stream(self.torch_device).synchronize()
        previous = libcuda.enter_context(libcuda.primary_context(self.torch_device.index))
        try:
            yield
        finally:
            libcuda.restore_context(previous)


def refuse_capture(reason: str) -> None:
    """Raise during a CUDA graph capture, before the driver would invalidate it."""
    if torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"this cannot be captured in a CUDA graph: {reason}")
