"""Devices whose memory PyTorch also manages: tensors cross by DLPack, with no copy."""

import ctypes
from typing import Any

import iree.runtime as rt
import torch
from torch._C import _from_dlpack, _to_dlpack

from ..errors import DeviceError
from ..launch.cuda_stream import CudaStream
from ..launch.stream import Stream
from ..manifest import ALIGNMENT
from ..metal.session import emulating
from ..targets import Target, usable_cores
from .device import CACHING, FLOAT8, Device, HalDevice, bytes_of, element_type
from .device_tensor import DeviceTensor
from .faults import STATUS_WORDS
from .waiting import without_preempting


class TorchDevice(Device):
    torch_device: torch.device

    def holds(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device == self.torch_device

    def is_resident(self, value: Any) -> bool:
        is_plain = self.holds(value) and not (value.is_conj() or value.is_neg())
        return is_plain and value.is_contiguous() and self.address_of(value) % ALIGNMENT == 0

    def put(self, value: Any) -> torch.Tensor:
        value = value.cpu() if isinstance(value, DeviceTensor) else value.detach()
        return torch.empty(value.shape, dtype=value.dtype, device=self.torch_device).copy_(value)

    def get(self, resident: torch.Tensor) -> torch.Tensor:
        return resident.cpu()

    def assign(self, resident: torch.Tensor, value: torch.Tensor) -> None:
        with torch.inference_mode():  # The resident may have been made in that mode.
            resident.copy_(value)

    def read_into(self, resident: torch.Tensor, tensor: torch.Tensor) -> None:
        tensor.copy_(resident)


class DirectDevice(TorchDevice, HalDevice):
    dlpack_device: tuple[int, int]

    def view(self, resident: torch.Tensor) -> Any:
        if resident.numel():
            plain = resident.view(torch.uint8) if resident.dtype in FLOAT8 else resident
            return self.hal.from_dlpack_capsule(_to_dlpack(plain))
        # An empty tensor has no address to import.
        spare = torch.empty(ALIGNMENT, dtype=torch.uint8, device=self.torch_device)
        buffer = self.view(spare).get_buffer()
        return rt.HalBufferView(buffer, resident.shape, element_type(resident.dtype))

    def wrap(self, view: Any, dtype: torch.dtype) -> torch.Tensor:
        if not view.byte_length:
            return torch.empty(view.shape, dtype=dtype, device=self.torch_device)
        tensor = _from_dlpack(self.hal.create_dlpack_capsule(view, *self.dlpack_device))
        return tensor if tensor.dtype is dtype else tensor.view(dtype)  # IREE's have no sign.

    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        # CUDA maps pinned memory into the device's address space, at the same address.
        pinned = self.torch_device.type == "cuda"
        words = torch.zeros(count, dtype=torch.int32, device="cpu", pin_memory=pinned)
        return self.view(words), words.numpy().data


class HostDevice(DirectDevice):
    torch_device = torch.device("cpu")
    dlpack_device = (1, 0)

    def __init__(self, target: Target, threaded: bool) -> None:
        if threaded:
            # IREE's default is at most 8 workers, pinned to cores that may not be ours.
            workers = min(usable_cores(), torch.get_num_threads(), 64)
            rt.flags.parse_flags(f"--task_topology_group_count={workers}")
        super().__init__(target, "local-task" if threaded else "local-sync", [CACHING])
        self.is_immediate, self.allocates_late = not threaded, threaded
        if target is Target.METAL_EMULATED:
            self.around_launch = emulating
        elif threaded:  # A launch waits too, for each size that depends on the data.
            self.around_launch = without_preempting

    def fillable_view(self, resident: torch.Tensor) -> Any:
        # The host's fills and copies ask to discard what was there, which DLPack's import forbids.
        return (
            self._import(bytes_of(resident), resident) if resident.numel() else self.view(resident)
        )

    def borrow(self, resident: torch.Tensor) -> Any:
        """A view of the tensor's addresses that does not keep it alive."""
        memory = (ctypes.c_char * resident.nbytes).from_address(resident.data_ptr())
        return self._import(memory, resident)

    def _import(self, memory: Any, resident: torch.Tensor) -> Any:
        kind, usage = rt.MemoryType.DEVICE_LOCAL, rt.BufferUsage.DEFAULT
        buffer = self.hal.allocator.import_host_allocation(memory, int(kind), int(usage))
        return rt.HalBufferView(buffer, resident.shape, element_type(resident.dtype))


class CudaDevice(DirectDevice):
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise DeviceError("there is no cuda device on this machine that PyTorch can use")
        index = torch.cuda.current_device()
        self.torch_device, self.dlpack_device = torch.device("cuda", index), (2, index)
        rt.flags.parse_flags("--cuda_async_allocations=false", f"--cuda_default_index={index}")
        super().__init__(Target.CUDA, "cuda", ["caching"])
        self.name = torch.cuda.get_device_name(index)
        self.before_launch = self._finish_torch_work

    def stream(self, launches: dict[str, Any]) -> Stream:
        return CudaStream(self.torch_device, launches, STATUS_WORDS)

    def _finish_torch_work(self) -> None:
        """IREE has a stream of its own, which does not wait for PyTorch's."""
        torch.cuda.current_stream(self.torch_device).synchronize()
