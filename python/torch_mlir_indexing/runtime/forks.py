"""A forked child has its parent's devices, and none of the threads that serve them."""

import os
import weakref
from typing import Protocol

import torch

from ..errors import DeviceError
from ..targets import Target


class Renewable(Protocol):
    def _after_fork(self) -> None:
        """Called in the child."""


_owners: "weakref.WeakSet[Renewable]" = weakref.WeakSet()
_opened: set[Target] = set()
_inherited: set[Target] = set()


def renew_in_children(owner: "Renewable") -> None:
    _owners.add(owner)


def workload_here(target: Target, work: int | None) -> int | None:
    """The `work` to open a device for. In a child, the CPU's is the one with no threads."""
    if target not in _inherited:
        _opened.add(target)
        return work
    if not target.runs_on_host:
        raise DeviceError(
            f"the {target} device was opened before this process was forked, and does not work "
            'in a child: use the "spawn" start method'
        )
    torch.set_num_threads(1)  # Copying an argument would wait for PyTorch's lost threads, too.
    return 0


def _after_fork() -> None:
    _inherited.update(_opened)
    for owner in _owners:
        owner._after_fork()


os.register_at_fork(after_in_child=_after_fork)
