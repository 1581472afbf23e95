"""What a call needs from a device. A *resident* is a tensor that the device can use as it is."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import iree.runtime as rt
import torch

from ..errors import DeviceError
from ..launch.stream import Stream
from ..targets import Target
from .backlog import Backlog

Resident: TypeAlias = Any

# Freed results are kept for the next call, up to a total, as sizes may never come again.
CACHING = "caching:*=*;1gib;64"

# A program sees their bytes; see frontend/float8.py.
FLOAT8 = frozenset((torch.float8_e4m3fn, torch.float8_e5m2))
_ELEMENT_TYPES = {
    torch.bool: "BOOL_8",
    **dict.fromkeys((torch.int8, torch.uint8, *FLOAT8), "INT_8"),
    **dict.fromkeys((torch.int16, torch.uint16), "INT_16"),
    **dict.fromkeys((torch.int32, torch.uint32), "INT_32"),
    **dict.fromkeys((torch.int64, torch.uint64), "INT_64"),
    torch.float16: "FLOAT_16",
    torch.bfloat16: "BFLOAT_16",
    torch.float32: "FLOAT_32",
    torch.float64: "FLOAT_64",
    torch.complex64: "COMPLEX_64",
    torch.complex128: "COMPLEX_128",
}


class Device(ABC):
    target: Target
    name: str
    torch_device: torch.device | None = None  # Where PyTorch keeps residents, if it can.
    torch_kin: str | None = None  # PyTorch's own name for this hardware, whose tensors we copy.
    # Of a torch tensor on this device, for telling alignment and overlap.
    address_of: Callable[[torch.Tensor], int] = staticmethod(torch.Tensor.data_ptr)

    @abstractmethod
    def holds(self, value: Any) -> bool:
        """Whether the tensor is on this device, in whatever layout."""

    @abstractmethod
    def is_resident(self, value: Any) -> bool: ...

    @abstractmethod
    def put(self, value: Any) -> Resident:
        """A copy on the device, of a torch tensor or a resident."""

    @abstractmethod
    def get(self, resident: Resident) -> torch.Tensor:
        """The contents on the CPU; not a copy, if they are there already."""

    @abstractmethod
    def assign(self, resident: Resident, value: torch.Tensor) -> None: ...

    @abstractmethod
    def read_into(self, resident: Resident, tensor: torch.Tensor) -> None: ...

    def stream(self, launches: dict[str, Any]) -> Stream | None:
        """PyTorch's own stream, if recorded launches can run there."""
        return None


class HalDevice(Device):
    """One that IREE drives."""

    can_queue = True
    is_immediate = False  # A launch returns only when its work is done.
    allocates_late = False  # A result has no address until its call is done.
    before_launch: Callable[[], None] | None = None
    around_launch: Callable[[], AbstractContextManager[None]] | None = None  # And a wait.
    backlog: Backlog | None = None
    imports: Sequence[Any] = ()  # The modules that a program may call, beside IREE's own.
    most_running = 256  # Each call that has not finished holds its results and its scratch memory.

    def __init__(self, target: Target, driver: str, allocators: list[str] | None = None) -> None:
        self.target = target
        self.hal, self.name = open_hal(target, driver, allocators)
        # A pooled buffer does not keep its pool alive, and a result can outlive even the
        # interpreter's modules. So Python never destroys a device.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        rt._binding.disable_leak_checker()

    @abstractmethod
    def view(self, resident: Resident) -> Any:
        """IREE's buffer view of the same memory."""

    def fillable_view(self, resident: Resident) -> Any:
        """A view that IREE's own fills and copies may write to. A tuned program has none."""
        return self.view(resident)

    @abstractmethod
    def wrap(self, view: Any, dtype: torch.dtype) -> Resident:
        """The inverse of `view`."""

    def drain(self) -> None:
        """Wait for what a call queued before it stopped half way."""

    @abstractmethod
    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        """Zeroed int32 memory that both sides can reach: its buffer view and the host's view."""


def open_hal(target: Target, driver: str, allocators: list[str] | None = None) -> tuple[Any, str]:
    """IREE's default device of a driver, and its name."""
    try:
        found = rt.get_driver(driver)
        hal = found.create_default_device(allocators=allocators)
        return hal, found.query_available_devices()[0]["name"]
    except (RuntimeError, ValueError, IndexError) as error:
        raise DeviceError(f"there is no {target} device on this machine: {error}") from None


def element_type(dtype: torch.dtype) -> int:
    if dtype not in _ELEMENT_TYPES:
        raise TypeError(f"dtype {dtype} is not supported")
    return int(getattr(rt.HalElementType, _ELEMENT_TYPES[dtype]))


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """The memory of a contiguous CPU tensor."""
    flat = tensor.as_strided([tensor.numel()], [1])
    return flat.view(torch.uint8).numpy().data
