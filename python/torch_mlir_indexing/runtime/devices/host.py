"""The CPU, with IREE's worker threads or on the calling thread alone."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import iree.runtime as rt
import torch

from ...targets import Target
from ...targets.cpu import usable_cores
from .base import bytes_of
from .hal import DlpackDevice, view_of

_CACHING = "caching:*=*;1gib;64"  # Freed results are kept for later calls, up to this total.
# A result of over `_LARGE` bytes is kept only until so many smaller ones have followed it.
_LARGE, _SMALLER_RESULTS = 256 << 20, 128
_WORTH_A_PAUSE = 5e-4  # Seconds of a call, for each OpenMP thread that must then start again.
_OMP_PAUSE_SOFT, _PF_FORKNOEXEC = 1, 0x40
_STAT = Path("/proc/self/stat")


class HostDevice(DlpackDevice):
    torch_device, dlpack_device = torch.device("cpu"), (1, 0)

    def __init__(self, target: Target, threaded: bool) -> None:
        if threaded:
            # IREE's default is at most 8 workers, pinned to cores that may not be ours.
            workers = min(usable_cores(), torch.get_num_threads(), 64)
            rt.flags.parse_flags(f"--task_topology_group_count={workers}")
            self.around_launch = _without_preempting
        super().__init__(target, "local-task" if threaded else "local-sync", [_CACHING])
        self.is_immediate, self.allocates_late = not threaded, threaded
        self._until_trim = 0
        self._pause = _openmp_pause() if threaded and _STAT.exists() else None

    def free_cores(self, seconds: float) -> None:
        # PyTorch's idle threads spin for milliseconds after an op, on the cores of our workers.
        if self._pause and seconds > _WORTH_A_PAUSE * torch.get_num_threads():
            self._pause(_OMP_PAUSE_SOFT)

    def wrap(self, view: Any, dtype: torch.dtype) -> Any:
        if view.byte_length > _LARGE:
            self._until_trim = _SMALLER_RESULTS
        elif self._until_trim > 0:
            self._until_trim -= 1
            if self._until_trim <= 0:
                self.release_memory(0)
        return super().wrap(view, dtype)

    def fillable_view(self, value: torch.Tensor) -> Any:
        # The host's fills and copies ask to discard what was there, which DLPack's import forbids.
        return self._import(bytes_of(value), value) if value.numel() else self.view(value)

    def borrow(self, value: torch.Tensor) -> Any:
        """Return a view of the tensor's addresses that does not keep the tensor alive."""
        return self._import((ctypes.c_char * value.nbytes).from_address(value.data_ptr()), value)

    def release_memory(self, idle_seconds: float) -> None:
        self.hal.allocator.trim()  # IREE keeps no times, so all spare buffers go.

    def _import(self, memory: Any, like: torch.Tensor) -> Any:
        kind, usage = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
        return view_of(self.hal.allocator.import_host_allocation(memory, kind, usage), like)


def _openmp_pause() -> Any:
    """Return OpenMP's pause, unless this is a fork, where it would wait for the lost threads."""
    flags = int(_STAT.read_bytes().rpartition(b")")[2].split()[6])
    pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
    return None if flags & _PF_FORKNOEXEC else pause


@contextmanager
def _without_preempting() -> Iterator[None]:
    """Run under `SCHED_BATCH`, in which a thread does not take another's core as it wakes.

    IREE 3.14's wait ends by spinning until the worker that woke it is done (`async/semaphore.c`).
    If Linux gives the waiter that worker's core, it spins until the next tick: up to 4 ms.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    try:
        with suppress(OSError):  # A sandbox may forbid it, which costs only time.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
