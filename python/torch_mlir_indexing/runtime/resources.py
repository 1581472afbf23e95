"""What the bindings leave out of IREE's objects. Each starts as hal/resource.h lays down."""

import atexit
import ctypes
import os
import sys
from typing import Any

from ..versions import installed
from .device_features import call_hal

_KNOWN_RUNTIMES = ("3.14.0",)  # Those whose sources `Resource` has been held against.


class Resource(ctypes.Structure):
    _fields_ = (
        ("holders", ctypes.c_int32),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),  # The first destroys it.
    )


def is_layout_known() -> bool:
    return installed("iree-base-runtime") in _KNOWN_RUNTIMES


def resource_of(reference: Any) -> Resource:
    """A view of the object behind a `VmRef`. It does not keep the object alive."""
    assert is_layout_known()
    return Resource.from_address(int(repr(reference).rstrip(">").rpartition("0x")[2], 16))


def destroy_at_exit(device: Any) -> None:
    """After Python has ended, and before the driver does, as handlers run last first.

    NVIDIA's driver otherwise unloads itself under a thread of IREE's that is waiting in it.
    """
    if sys.platform == "linux" and is_layout_known():
        reference = call_hal(device, "devices.get", 0).get_as_ref(0)
        atexit.register(_destroy_last, resource_of(reference), os.getpid())


def _destroy_last(resource: Resource, owner: int) -> None:
    if os.getpid() == owner:  # A forked child has none of the threads that this waits for.
        register = ctypes.CDLL(None)["__cxa_atexit"]
        register(ctypes.c_void_p(resource.functions[0]), ctypes.byref(resource), None)
