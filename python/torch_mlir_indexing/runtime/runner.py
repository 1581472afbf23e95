"""The thing that runs entry points on prepared arguments."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from ..manifest import Signature
from .device import Resident

# Queues one call. It takes residents and numbers, and gives the function's results likewise.
Launch: TypeAlias = Callable[[Sequence[Any]], list[Any]]


class Runner(Protocol):
    """Used by one thread at a time. Calls run in the order of their launch."""

    shares_stream: bool  # They also keep their order with PyTorch's own work.

    def entry_point(self, signature: Signature, state: Sequence[Resident]) -> Launch:
        """`state` follows the arguments of every call."""

    def finish(self) -> None:
        """Wait for every call so far."""

    def start_marking(self) -> None:
        """Prepare the calls from now on for `reach_checks`."""

    def reach_checks(self) -> None:
        """Wait at least for the checks of every call so far."""

    def check(self) -> None:
        """After `finish`: raise for the first check that failed, and be ready for new calls."""
