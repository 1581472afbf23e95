"""The one device of each target that this process uses."""

import functools
import sys
import threading
from typing import Any

import torch

from ..errors import DeviceError
from ..targets import Target
from .device import Device, open_hal
from .device_tensor import DeviceTensor
from .direct import CudaDevice, HostDevice
from .staged import StagedDevice

# Waking the CPU's workers takes about as long as one thread needs for this many elements.
SMALL_WORK = 1 << 16

_lock = threading.Lock()


def device_for(target: Target, work: int | None = None) -> Device:
    threaded = target is Target.CPU and (work is None or work > SMALL_WORK)
    with _lock:
        return _open(target, threaded)


@functools.cache
def _open(target: Target, threaded: bool) -> Device:
    if target.runs_on_host:
        return HostDevice(target, threaded)
    if target is Target.CUDA:
        return CudaDevice()
    if target is Target.METAL and sys.platform != "darwin":
        raise DeviceError(
            "there is no Metal device on this machine; "
            'target="metal-emulated" runs the same shaders on the CPU'
        )
    return StagedDevice(target)


def available_targets() -> list[str]:
    """The targets that have a device on this machine."""
    return [target.value for target in Target if _has_device(target)]


def _has_device(target: Target) -> bool:
    try:
        if target is Target.VULKAN:
            _try_vulkan()
        else:
            device_for(target, work=0)
    except DeviceError:
        return False
    return True


@functools.cache
def _try_vulkan() -> None:
    """The device is not kept: IREE's threads spin for as long as Mesa's software one is open."""
    open_hal(Target.VULKAN, "vulkan")


def to_device(tensor: torch.Tensor | DeviceTensor, target: str | None = None) -> Any:
    """A copy on the target's device: a `DeviceTensor` on Vulkan and Metal, else a torch tensor."""
    if not isinstance(tensor, torch.Tensor | DeviceTensor):
        raise TypeError(f"to_device takes a tensor, not {type(tensor).__name__}")
    return device_for(Target.parse(target), work=0).put(tensor)
