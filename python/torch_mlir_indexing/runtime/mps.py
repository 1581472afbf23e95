"""Metal as PyTorch manages it: `mps` tensors are used where they are, with no device of IREE's."""

from collections.abc import Iterable
from typing import Any

import torch

from ..launch.mps_stream import MpsStream
from ..launch.stream import Stream
from ..targets import Target
from .direct import TorchDevice
from .faults import STATUS_WORDS

_OFFSET_BITS = 64


def has_mps_tensor(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_mps:
                return True
        elif isinstance(value, tuple | list | dict) and has_mps_tensor(
            value.values() if isinstance(value, dict) else value
        ):
            return True
    return False


class MpsDevice(TorchDevice):
    target, name = Target.METAL, "PyTorch's mps device"
    torch_device = torch.device("mps", 0)

    @staticmethod
    def address_of(tensor: torch.Tensor) -> int:
        """`data_ptr` adds the offset to the address of an Objective-C object, not of its memory."""
        offset = int(tensor.storage_offset()) * tensor.element_size()
        return (tensor.untyped_storage().data_ptr() << _OFFSET_BITS) + offset

    def stream(self, launches: dict[str, Any]) -> Stream:
        return MpsStream(self.torch_device, launches, STATUS_WORDS)


MPS_DEVICE = MpsDevice()
