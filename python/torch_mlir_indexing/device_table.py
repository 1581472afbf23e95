"""Opens the one device of each target that this process uses, and chooses a program's executor."""

import functools
import os
import sys
import threading
import time
from typing import Any

import torch

from .errors import DeviceError
from .manifest import Manifest
from .metal.driver import MetalDevice
from .metal.mps import MpsDevice, MpsExecutor
from .metal.session import emulating
from .runtime.devices.base import Device, DeviceTensor
from .runtime.devices.cuda import CudaDevice, refuse_capture
from .runtime.devices.hal import HalDevice, open_hal
from .runtime.devices.host import HostDevice
from .runtime.devices.vulkan import VulkanDevice
from .runtime.executors.base import Executor
from .runtime.executors.cuda import CudaExecutor
from .runtime.executors.stream import is_recorded
from .runtime.executors.vm import VmExecutor
from .targets import Target
from .targets.cpu import SMALL_WORK

_IDLE_SECONDS = 30  # A pool frees what no call has used for this long.

_lock = threading.Lock()
_devices: dict[tuple[Target, bool], Device] = {}  # By target, and whether it has worker threads.
_inherited: set[Target] = set()  # The targets that were open when this process was forked.
_sweeper: threading.Thread | None = None


def device_for(target: Target, work: int | None = None) -> Device:
    """Return the device for a program whose largest kernel visits `work` elements."""
    global _sweeper
    is_threaded = target is Target.CPU and (work is None or work > SMALL_WORK)
    if target in _inherited:
        if not target.runs_on_host:
            raise DeviceError(
                f"the {target} device was opened before this process was forked, and does not "
                'work in a child: use the "spawn" start method'
            )
        is_threaded = False
        torch.set_num_threads(1)  # Copying an argument would wait for PyTorch's lost threads, too.
    if target is Target.CUDA:
        refuse_capture("call the program once before the capture, so that it is loaded")
    with _lock:
        if (target, is_threaded) not in _devices:
            _devices[target, is_threaded] = _open(target, is_threaded)
        if not (_sweeper and _sweeper.is_alive()):
            _sweeper = threading.Thread(target=_sweep, name="tmi-pools", daemon=True)
            _sweeper.start()
        return _devices[target, is_threaded]


def _open(target: Target, is_threaded: bool) -> Device:
    if target.runs_on_host:
        device = HostDevice(target, is_threaded)
        if target is Target.METAL_EMULATED:
            device.around_launch = emulating
        return device
    if target is not Target.METAL:
        return CudaDevice() if target is Target.CUDA else VulkanDevice()
    if sys.platform != "darwin":
        raise DeviceError(
            "there is no Metal device on this machine; "
            'target="metal-emulated" runs the same shaders on the CPU'
        )
    return MetalDevice()


def executor_for(
    device: Device, module: bytes, manifest: Manifest, parameters: str | None
) -> Executor:
    """Choose PyTorch's stream if the program's steps were recorded, and else IREE's machine."""
    if isinstance(device, MpsDevice):
        return MpsExecutor(device.torch_device, manifest)
    if isinstance(device, CudaDevice) and is_recorded(manifest):
        return CudaExecutor(device.torch_device, manifest)
    assert isinstance(device, HalDevice)
    return VmExecutor(device, module, manifest, parameters)


def available_targets() -> list[str]:
    """Return the targets that have a device on this machine."""
    return [target.value for target in Target if _has_device(target)]


@functools.cache
def _has_device(target: Target) -> bool:
    try:
        if target is Target.VULKAN:  # Not kept, since IREE's threads spin while Mesa's is open.
            open_hal(target, "vulkan")
        else:
            device_for(target, work=0)
    except DeviceError:
        return False
    return True


def to_device(tensor: torch.Tensor | DeviceTensor, target: str | None = None) -> Any:
    """Copy a tensor to the target's device. On Vulkan and Metal the copy is a `DeviceTensor`."""
    if not isinstance(tensor, torch.Tensor | DeviceTensor):
        raise TypeError(f"to_device takes a tensor, not {type(tensor).__name__}")
    return device_for(Target.parse(target), work=0).put(tensor)


def empty_cache() -> None:
    """Free the memory that this package keeps for later calls. PyTorch's own is left alone."""
    _release_memory(0)


def _release_memory(idle_seconds: float) -> None:
    with _lock:
        for device in _devices.values():
            device.release_memory(idle_seconds)


def _sweep() -> None:
    while True:
        time.sleep(_IDLE_SECONDS)
        _release_memory(_IDLE_SECONDS)


def _after_fork() -> None:
    """A forked child has none of the threads that serve its parent's devices."""
    _inherited.update(target for target, _ in _devices)
    _devices.clear()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
