"""Vulkan's large buffers and semaphores, kept for later calls: each is slow to make.

IREE's own caching allocator crashes that driver.
"""

import threading
from collections import deque
from typing import Any

import iree.runtime as rt

from ..manifest import POOL_MODULE, POOLED_BY_IREE
from .native import resource_of

_SPARE_BYTES = 1 << 30  # Sizes may never come again, so a new buffer drives out older ones.
_SIZES_PER_DOUBLING = 8
_TIMELINES = 32  # They are taken in turn.


class _Entry:
    def __init__(self, buffer: Any, kind: tuple[int, int, int]) -> None:
        self.buffer, self.kind, self._resource = buffer, kind, resource_of(buffer.ref)

    @property
    def is_spare(self) -> bool:
        """No result, global or unfinished command holds the buffer."""
        return bool(self._resource.holders == 1)


class Pool:
    def __init__(self, device: Any) -> None:
        self._device, self._allocator, self._lock = device, device.allocator, threading.Lock()
        self._timelines: deque[tuple[Any, int]] = deque()  # Each with the value it is to reach.
        self._entries: list[_Entry] = []  # The least recently used first.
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
        except RuntimeError:
            return None

    def _allocate(self, _allocator: Any, _affinity: int, memory: int, usage: int, size: int) -> Any:
        if size <= POOLED_BY_IREE:
            return self._allocator.allocate_buffer(memory, usage, size).ref
        step = (1 << size.bit_length() - 1) // _SIZES_PER_DOUBLING
        kind = memory, usage, size + -size % step
        with self._lock:
            entry = next((e for e in self._entries if e.kind == kind and e.is_spare), None)
            if entry:
                self._entries.remove(entry)
            else:
                self._trim()
                entry = _Entry(self._allocator.allocate_buffer(*kind), kind)
            self._entries.append(entry)
            return entry.buffer.ref

    def _trim(self) -> None:
        spare = [entry for entry in self._entries if entry.is_spare]
        while sum(entry.buffer.byte_length() for entry in spare) > _SPARE_BYTES:
            self._entries.remove(spare.pop(0))
