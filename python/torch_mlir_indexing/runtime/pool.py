"""Vulkan's and Metal's buffers and semaphores, kept for later calls: each is slow to make.

IREE's caching allocator crashes Vulkan's driver, and reuses nothing beside 1 GiB of live buffers.
Vulkan's own pool (hal/memory/tlsf_pool.c) never
frees a slab and reuses only the one last freed into, so whatever goes back to it is mostly lost.
"""

import itertools
import threading
from collections import defaultdict, deque
from typing import Any

import iree.runtime as rt

from ..passes.late.allocations import POOL_MODULE, POOLED_BY_IREE
from .resources import is_layout_known, resource_of

_SPARE_BYTES = 1 << 30  # Sizes may never come again, so a new buffer drives out older ones.
_SIZES_PER_DOUBLING = 4
_MOST_PADDING = 16 << 20
_ALIGNMENT = 256  # Any other size comes as a part of a buffer, whose holders we could not count.
_PROBES = 32  # Buffers tried for one request. The next request goes on from there.
_TIMELINES = 32  # They are taken in turn.


class _Entry:
    def __init__(self, buffer: Any) -> None:
        self.buffer, self._resource, self.last_use = buffer, resource_of(buffer.ref), 0

    @property
    def is_spare(self) -> bool:
        """No result, global or unfinished command holds the buffer."""
        return bool(self._resource.holders == 1)


class Pool:
    def __init__(self, device: Any) -> None:
        self._device, self._allocator, self._lock = device, device.allocator, threading.Lock()
        self._timelines: deque[tuple[Any, int]] = deque()  # Each with the value it is to reach.
        self._shelves: dict[tuple[int, int, int], deque[_Entry]] = defaultdict(deque)
        self._clock = itertools.count()
        self._interface = rt.PyModuleInterface(POOL_MODULE, lambda _: self)
        self._interface.export("allocate", "0rIiiI_r", Pool._allocate)
        self._interface.export("fence", "0r_r", lambda pool, _device: pool.fence().ref)
        self.module = self._interface.create()

    def fence(self) -> Any:
        """A fence that nothing has signalled yet."""
        with self._lock:
            timeline, value = self._idle_timeline() or (self._device.create_semaphore(0), 0)
            self._timelines.append((timeline, value + 1))
        return rt.HalFence.create_at(timeline, value + 1)

    def _idle_timeline(self) -> tuple[Any, int] | None:
        """One that is behind is let go: a call that failed may never signal it."""
        if len(self._timelines) < _TIMELINES:
            return None
        timeline, value = self._timelines.popleft()
        try:
            return (timeline, value) if timeline.query() == value else None
        except (RuntimeError, ValueError):
            return None

    def allocate(self, memory: int, usage: int, size: int) -> Any:
        """A buffer of at least this size, with any contents."""
        kind = memory, usage, _stock_size(size)
        if not is_layout_known():  # There is no telling when a buffer is spare.
            return self._allocator.allocate_buffer(*kind)
        with self._lock:
            shelf = self._shelves[kind]
            for _ in range(min(len(shelf), _PROBES)):
                shelf.rotate(-1)
                if shelf[-1].is_spare:
                    break
            else:
                if size > POOLED_BY_IREE:
                    self._trim()
                shelf.append(_Entry(self._allocator.allocate_buffer(*kind)))
            shelf[-1].last_use = next(self._clock)
            # A reference of its own marks the buffer as held, before the lock is let go.
            return shelf[-1].buffer.ref.deref(rt.HalBuffer)

    def _allocate(self, _allocator: Any, _affinity: int, memory: int, usage: int, size: int) -> Any:
        return self.allocate(memory, usage, size).ref

    def _trim(self) -> None:
        """Only large buffers go: the memory of the others would never come back."""
        spare = [
            (entry, shelf, size)
            for (_, _, size), shelf in self._shelves.items()
            if size > POOLED_BY_IREE
            for entry in shelf
            if entry.is_spare
        ]
        excess = sum(size for _, _, size in spare) - _SPARE_BYTES
        for entry, shelf, size in sorted(spare, key=lambda item: item[0].last_use):
            if excess > 0:
                shelf.remove(entry)
                excess -= size


def _stock_size(size: int) -> int:
    step = (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING)
    step = min(max(step, _ALIGNMENT), _MOST_PADDING)
    return max(size + -size % step, step)
