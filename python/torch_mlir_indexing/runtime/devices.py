"""The one device of each target that this process uses."""

import os
import threading
from typing import Any

import torch

from ..errors import DeviceError
from ..targets import Target
from ..targets.registry import DESCRIPTIONS
from .device import Device
from .device_tensor import DeviceTensor
from .forks import workload_here

_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def device_for(target: Target, work: int | None = None) -> Device:
    with _lock:
        return DESCRIPTIONS[target].open_device(workload_here(target, work))


def available_targets() -> list[str]:
    """The targets that have a device on this machine."""
    return [target.value for target in Target if _has_device(target)]


def _has_device(target: Target) -> bool:
    try:
        with _lock:
            DESCRIPTIONS[target].probe()
    except DeviceError:
        return False
    return True


def to_device(tensor: torch.Tensor | DeviceTensor, target: str | None = None) -> Any:
    """A copy on the target's device: a `DeviceTensor` on Vulkan and Metal, else a torch tensor."""
    if not isinstance(tensor, torch.Tensor | DeviceTensor):
        raise TypeError(f"to_device takes a tensor, not {type(tensor).__name__}")
    return device_for(Target.parse(target), work=0).put(tensor)
