"""The runtime's Metal branch, over IREE's `local-sync` driver and the emulator."""

import functools
from typing import Any

import torch

from torch_mlir_indexing.metal.driver import MetalDevice
from torch_mlir_indexing.metal.session import emulating


class CountingDevice(MetalDevice):
    def __init__(self) -> None:
        super().__init__("local-sync")
        self.copied_in: list[int] = []  # Bytes.
        self.copied_out: list[int] = []
        self.transfers = 0  # Submissions that the runtime makes itself.
        self.around_launch = emulating

    def assign(self, resident: Any, value: torch.Tensor) -> None:
        self.copied_in.append(value.nbytes)
        super().assign(resident, value)

    def read_into(self, resident: Any, tensor: torch.Tensor) -> None:
        self.copied_out.append(tensor.nbytes)
        super().read_into(resident, tensor)

    def _execute(self, commands: Any) -> None:
        self.transfers += 1
        super()._execute(commands)

    def forget(self) -> None:
        self.copied_in, self.copied_out, self.transfers = [], [], 0


@functools.cache
def local_device() -> CountingDevice:
    return CountingDevice()
