"""The interface of a device. A *device value* is a torch tensor or a `DeviceTensor` on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from ...manifest import ALIGNMENT
from ...targets import Target


class Device(ABC):
    target: Target
    name: str
    torch_device: torch.device | None = None  # Set if the device's values are torch tensors.
    same_hardware: str | None = None  # Otherwise, the type of a torch device that is this GPU too.
    address_of: Callable[[Any], int] = staticmethod(id)  # It tells alignment and overlap.

    @abstractmethod
    def holds(self, value: Any) -> bool:
        """Whether the tensor is on this device, in whatever layout."""

    def can_bind(self, value: Any) -> bool:
        """Whether a kernel can use the tensor with no copy."""
        return self.holds(value)

    @abstractmethod
    def put(self, value: Any) -> Any:
        """Copy a tensor from anywhere to a new device value."""

    @abstractmethod
    def assign(self, value: Any, contents: torch.Tensor) -> None:
        """Copy a torch tensor into a device value."""

    @abstractmethod
    def read_into(self, value: Any, tensor: torch.Tensor) -> None:
        """Copy a device value into a torch tensor."""

    def has_feature(self, feature: str) -> bool:
        """A driver that lacks a feature fails obscurely, or not at all, so programs ask first."""
        return True

    def release_memory(self, idle_seconds: float) -> None:  # noqa: B027
        """Free the spare buffers that no call has used for so long."""


class DeviceTensor:
    """A tensor in memory that PyTorch does not manage. Programs write to it in place.

    It is made by `to_device`, and returned by calls that take one.
    """

    __slots__ = ("_device", "_view", "dtype", "shape")

    def __init__(self, device: Device, view: Any, dtype: torch.dtype) -> None:
        self._device, self._view = device, view
        self.dtype, self.shape = dtype, torch.Size(view.shape)

    def cpu(self) -> torch.Tensor:
        """Copy the contents to the CPU."""
        result = torch.empty(self.shape, dtype=self.dtype, device="cpu")
        self._device.read_into(self, result)
        return result

    def __repr__(self) -> str:
        return f"DeviceTensor({list(self.shape)}, {self.dtype}, on {self._device.target})"


class TorchDevice(Device):
    """A device whose memory PyTorch manages."""

    torch_device: torch.device
    address_of: Callable[[Any], int] = staticmethod(torch.Tensor.data_ptr)

    def holds(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device == self.torch_device

    def can_bind(self, value: Any) -> bool:
        is_plain = self.holds(value) and not (value.is_conj() or value.is_neg())
        return is_plain and value.is_contiguous() and self.address_of(value) % ALIGNMENT == 0

    def put(self, value: Any) -> torch.Tensor:
        value = value.cpu() if isinstance(value, DeviceTensor) else value.detach()
        return torch.empty(value.shape, dtype=value.dtype, device=self.torch_device).copy_(value)

    def assign(self, value: torch.Tensor, contents: torch.Tensor) -> None:
        with torch.inference_mode():  # The value may have been made in that mode.
            value.copy_(contents)

    def read_into(self, value: torch.Tensor, tensor: torch.Tensor) -> None:
        tensor.copy_(value)


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Return the memory of a contiguous CPU tensor."""
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
