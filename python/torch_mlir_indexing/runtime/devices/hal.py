"""Devices that IREE drives, through its hardware abstraction layer (HAL)."""

import contextlib
import ctypes
import threading
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import iree.runtime as rt
import torch

from ...errors import DeviceError
from ...manifest import ALIGNMENT
from ...targets import Target
from ...torch_compat import from_dlpack, to_dlpack
from .base import Device, TorchDevice

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)  # IREE's DLPack lacks these.
_ELEMENT_TYPES = {
    torch.bool: "BOOL_8",
    **dict.fromkeys((torch.int8, torch.uint8), "INT_8"),
    **dict.fromkeys(_FLOAT8, "OPAQUE_8"),  # It also fits saved programs that take integers.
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


class Backlog:
    """Orders the queued calls of one program with copies, and with other programs' calls."""

    def __init__(self) -> None:
        self.fences: dict[object, Any] = {}  # For each program, the fence of its latest call.
        self._lock = threading.Lock()

    def note(self, owner: object, fence: Any) -> None:
        with self._lock:
            self.fences[owner] = fence

    def finish(self, but: object = None) -> None:
        with self._lock:
            for owner in [owner for owner in self.fences if owner is not but]:
                with contextlib.suppress(RuntimeError, ValueError):  # Its own program reports it.
                    self.fences[owner].wait()
                del self.fences[owner]


class HalDevice(Device):
    can_queue = True
    is_immediate = False  # A launch returns only when its work is done.
    allocates_late = False  # A result has no address until its call is done.
    # A context to enter round each launch and each wait.
    around_launch: Callable[[], contextlib.AbstractContextManager[None]] | None = None
    backlog: Backlog | None = None
    imports: Sequence[Any] = ()  # The modules that a program may call, beside IREE's own.
    most_running = 256  # Each unfinished call holds its results and its scratch memory.

    def __init__(self, target: Target, driver: str, allocators: list[str] | None = None) -> None:
        self.target = target
        self.hal, self.name = open_hal(target, driver, allocators)
        # Making it registers IREE's types. Until then, using a reference to a buffer crashes.
        self.instance = rt.VmInstance()
        # A pooled buffer does not keep its pool alive, and a result can outlive even the
        # interpreter's modules. So Python never destroys a device.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        rt._binding.disable_leak_checker()

    @abstractmethod
    def view(self, value: Any) -> Any:
        """Return IREE's buffer view of a device value's memory."""

    def fillable_view(self, value: Any) -> Any:
        """Return a view that IREE's own fills and copies may write to, for an untuned program."""
        return self.view(value)

    @abstractmethod
    def wrap(self, view: Any, dtype: torch.dtype) -> Any:
        """Return the device value for one of IREE's buffer views."""

    def free_cores(self, seconds: float) -> None:
        """Prepare for a call that should keep the host waiting for this long."""

    def drain(self) -> None:
        """Wait for the work that a call queued before it failed."""

    @abstractmethod
    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        """Allocate zeroed int32 words, and return the device's view of them and the host's."""


class DlpackDevice(TorchDevice, HalDevice):
    """A device that IREE and PyTorch share. Tensors cross by DLPack, with no copy."""

    dlpack_device: tuple[int, int]

    def view(self, value: torch.Tensor) -> Any:
        if value.dtype in _FLOAT8:
            return view_of(self.view(value.view(torch.uint8)).get_buffer(), value)
        if value.numel():
            return self.hal.from_dlpack_capsule(to_dlpack(value))
        # An empty tensor has no address to import.
        spare = torch.empty(ALIGNMENT, dtype=torch.uint8, device=self.torch_device)
        return view_of(self.view(spare).get_buffer(), value)

    def wrap(self, view: Any, dtype: torch.dtype) -> Any:
        if not view.byte_length:
            return torch.empty(view.shape, dtype=dtype, device=self.torch_device)
        if dtype in _FLOAT8:
            view = rt.HalBufferView(view.get_buffer(), view.shape, int(rt.HalElementType.UINT_8))
        tensor = from_dlpack(self.hal.create_dlpack_capsule(view, *self.dlpack_device))
        return tensor if tensor.dtype is dtype else tensor.view(dtype)  # IREE's ints have no sign.

    def shared_words(self, count: int) -> tuple[Any, memoryview]:
        # CUDA maps pinned memory into the device's address space, at the same address.
        pinned = self.torch_device.type == "cuda"
        words = torch.zeros(count, dtype=torch.int32, device="cpu", pin_memory=pinned)
        return self.view(words), words.numpy().data


def open_hal(target: Target, driver: str, allocators: list[str] | None = None) -> tuple[Any, str]:
    """Open the default device of one of IREE's drivers, and return it with its name."""
    try:
        # A CUDA driver reads our flags as it is made, so one from IREE's cache will not do.
        found = (rt._binding.create_hal_driver if driver == "cuda" else rt.get_driver)(driver)
        hal = found.create_default_device(allocators=allocators)
        return hal, found.query_available_devices()[0]["name"]
    except (RuntimeError, ValueError, IndexError) as error:
        raise DeviceError(f"there is no {target} device on this machine: {error}") from None


def view_of(buffer: Any, like: torch.Tensor) -> Any:
    """View one of IREE's buffers with a tensor's shape and dtype."""
    if like.dtype not in _ELEMENT_TYPES:
        raise TypeError(f"dtype {like.dtype} is not supported")
    element = int(getattr(rt.HalElementType, _ELEMENT_TYPES[like.dtype]))
    return rt.HalBufferView(buffer, like.shape, element)
