"""A tensor in the memory of a device that PyTorch does not manage."""

from typing import Any

import torch

from .device import Device


class DeviceTensor:
    """Made by `to_device`, and returned by calls that take one. Programs write to it in place."""

    __slots__ = ("_device", "_view", "dtype", "shape")

    def __init__(self, device: Device, view: Any, dtype: torch.dtype) -> None:
        self._device, self._view = device, view
        self.dtype = dtype
        self.shape = torch.Size(view.shape)

    def cpu(self) -> torch.Tensor:
        """A copy of the contents."""
        return self._device.get(self)

    def __repr__(self) -> str:
        return f"DeviceTensor({list(self.shape)}, {self.dtype}, on {self._device.target})"
