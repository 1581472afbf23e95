"""The interface that IREE's virtual machine and the two streams implement."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...manifest import Manifest, Signature

# Queues one call. Its arguments and results are device values and numbers.
Run: TypeAlias = Callable[[Sequence[Any]], list[Any]]
# Makes a `Launch` for arguments with the shapes of the given ones.
EntryPoint: TypeAlias = Callable[[Sequence[Any]], "Launch"]

STATUS_WORDS = 16  # The length of the two status buffers, `halt` and `report`; see docs/kernels.md.
_REPORT = struct.Struct("<i4xqq")  # The fault's number from 1, the offending value, and its limit.


class Launch(ABC):
    """One function, made ready for one tuple of shapes."""

    @abstractmethod
    def run(self, arguments: Sequence[Any]) -> list[Any]: ...

    @abstractmethod
    def at_addresses(self, arguments: Sequence[Any]) -> Run:
        """Return a faster `run`, which is valid only for tensors at these addresses."""


class Executor(ABC):
    """Runs the functions of one program, in the order of the calls, for one thread at a time."""

    shares_stream = False  # The calls also keep their order with PyTorch's own work.
    marks_checks = False  # Set it to let `check` return before the work after the checks is done.

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest

    @abstractmethod
    def entry_point(self, signature: Signature, state: Sequence[Any]) -> EntryPoint:
        """Load a function. `state` is passed after the arguments of every call."""

    @abstractmethod
    def finish(self) -> None:
        """Wait for every call so far."""

    @abstractmethod
    def check(self) -> None:
        """Wait for the checks of every call so far. Raise for the first failure, and clear it."""

    def has_failed(self, wait_for_mark: bool) -> bool:
        """Whether a failure can be seen now, or else after the checks of the last marked call."""
        return False

    def reported(self, report: memoryview) -> Exception:
        """Return the exception that eager would raise for the fault in a kernel's report."""
        number, value, limit = _REPORT.unpack_from(report)
        pattern = self.manifest.faults[number - 1]
        return self.error_type(pattern)(pattern.format(value=value, limit=limit))

    def error_type(self, message: str) -> type[Exception]:
        if self.manifest.index_errors is None:  # Before format 3, only the words could tell.
            is_index = "is out of bounds" in message or "indexing" in message
        else:
            is_index = message in self.manifest.index_errors
        return IndexError if is_index else RuntimeError
