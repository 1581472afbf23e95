"""Waiting for the CPU's workers without getting in their way.

IREE 3.14's wait ends by spinning until the thread that woke it is done (`async/semaphore.c`). If
Linux gives the waiter that thread's core, it spins until the scheduler's next tick: up to 4 ms.
A thread under `SCHED_BATCH` does not take a core as it wakes.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def without_preempting() -> Iterator[None]:
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    try:
        _set_policy(os.SCHED_BATCH)
        yield
    finally:
        _set_policy(os.SCHED_OTHER)


def _set_policy(policy: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # A sandbox may forbid it, which costs only time.
            os.sched_setscheduler(0, policy, os.sched_param(0))
