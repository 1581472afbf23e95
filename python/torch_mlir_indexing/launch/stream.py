"""What replaying needs from a device. An *address* is any number that an offset can be added to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch

# The tensors of a call, each at the number of the register that holds its address.
Tensors = list[Any]
# One step of a call. It sees the registers and the tensors.
Step = Callable[[list[int], Tensors], None]
# Queues several steps at once, with the operands that they had. False if it cannot do so now.
Graph = Callable[[], bool]


class Stream(ABC):
    """One program's use of PyTorch's current stream. The steps' operands are register numbers."""

    device: torch.device
    halt: torch.Tensor  # The two status buffers; see docs/kernels.md.
    report: torch.Tensor
    keeps_marks = False  # They cost time, so only once someone means to wait for them.
    has_graphs = False

    @abstractmethod
    def address(self, register: int, tensor: torch.Tensor) -> int: ...

    def addresses(self, tensors: Sequence[torch.Tensor]) -> Iterable[int]:
        """Of the tensors in the first registers."""
        return map(self.address, range(len(tensors)), tensors)

    def allocator(self, shape: Sequence[int], dtype: torch.dtype) -> Callable[[], torch.Tensor]:
        """Gives a new tensor each time that it is called, between `enter` and `leave`."""
        return partial(torch.empty, shape, dtype=dtype, device=self.device)

    def capture(self, queue: Callable[[], None]) -> Graph | None:
        """A graph of the launches, copies and fills that `queue` makes, which do not run."""
        return None

    def enter(self) -> None:  # noqa: B027
        """Before the steps of a call."""

    def leave(self) -> None:  # noqa: B027
        """After them."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for every step so far."""

    def mark(self, registers: list[int], tensors: Tensors) -> None:  # noqa: B027
        """The step that follows a call's last check."""

    def reach_marks(self) -> None:  # noqa: B027
        """Wait for the marks so far, unless reading the report does."""

    @abstractmethod
    def read_report(self) -> memoryview:
        """As int32. It holds at least what the finished steps have written."""

    @abstractmethod
    def clear_status(self) -> None: ...

    @abstractmethod
    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        """`grid` counts groups of threads. The numbers are 32 bits wide."""

    @abstractmethod
    def copy(self, target: int, source: int, length: int) -> Step: ...

    @abstractmethod
    def fill(self, target: int, length: int, pattern: int, bits: int) -> Step: ...

    @abstractmethod
    def stage(self, result: int, size: int) -> Step:
        """Allocate memory for `load` to read."""

    @abstractmethod
    def load(self, result: int, address: int, bits: int) -> Step: ...
