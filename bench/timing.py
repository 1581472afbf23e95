"""Times every contender in the same way. Times are medians, in microseconds a call."""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

QUEUE_LENGTH = 20
_ROUNDS = (5, 41)  # The least and the most, for contenders that take turns.
_BUDGET = 0.25  # Seconds for each of the two ways.
_SLOW = 100_000  # Microseconds. A wait adds nothing to a longer call, so it is not queued.

Action = Callable[[], object]


def keep_pages() -> None:
    """Have glibc's `malloc` keep freed memory in the child processes that start from now on.

    Otherwise PyTorch takes page faults for each large result, which our pool spares us.
    """
    os.environ.setdefault("MALLOC_MMAP_MAX_", "0")
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(16 << 30))


def both_ways(call: Action, enqueue: Action, wait: Action) -> dict[str, float]:
    """Time a single call with its wait, and a call in a queue that has one wait."""
    queue = partial(_queue, enqueue, QUEUE_LENGTH, wait)
    wait()
    single = median(call)
    return {"single": single, "queued": single if single > _SLOW else median(queue) / QUEUE_LENGTH}


def median(action: Action) -> float:
    warm_up = _seconds(action)
    if warm_up > 1:
        return warm_up * 1e6
    samples: list[float] = []
    total = 0.0
    while len(samples) < 5 or total < _BUDGET:
        samples.append(_seconds(action))
        total += samples[-1]
    return statistics.median(samples) * 1e6


def _queue(call: Action, calls: int, wait: Action) -> None:
    for _ in range(calls):
        call()
    wait()


def _seconds(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turns(
    contenders: dict[str, Action], wait: Action, calls: int, budget: float
) -> dict[str, float]:
    """Return median seconds a call. Each round gives each a turn, so noise slows all alike."""
    samples: dict[str, list[float]] = {who: [] for who in contenders}
    start = time.perf_counter()
    for done in range(_ROUNDS[1]):
        if done >= _ROUNDS[0] and time.perf_counter() - start > budget:
            break
        for who, call in contenders.items():
            samples[who].append(_seconds(partial(_queue, call, calls, wait)) / calls)
    return {who: statistics.median(seconds[1:]) for who, seconds in samples.items()}
