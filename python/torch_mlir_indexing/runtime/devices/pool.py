"""Keeps Vulkan's and Metal's buffers and semaphores for later calls, since each is slow to make.

IREE's caching allocator crashes Vulkan's driver, and reuses nothing beside 1 GiB of live buffers.
"""

import ctypes
import math
import threading
import time
from collections import defaultdict, deque
from typing import Any

import iree.runtime as rt

from ...passes.late.allocations import POOL_MODULE, POOLED_BY_IREE
from ...versions import installed

_KNOWN_RUNTIMES = ("3.14.0",)  # The releases whose sources `Resource` has been checked against.
_SPARE_BYTES = 1 << 30  # Beyond this, a new buffer drives out the spare ones that are oldest.
_SIZES_PER_DOUBLING = 4
_MOST_PADDING = 16 << 20
_ALIGNMENT = 256  # IREE returns any other size as a subspan, whose references we cannot count.
_PROBES = 32  # The buffers that one request tries. The next request goes on from there.
_TIMELINES = 32  # The semaphores that are used in turn.


class Resource(ctypes.Structure):
    """The header of each of IREE's objects (hal/resource.h), which the bindings do not expose."""

    _fields_ = (
        ("references", ctypes.c_int32),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),  # The first destroys the object.
    )


def is_layout_known() -> bool:
    return installed("iree-base-runtime") in _KNOWN_RUNTIMES


def resource_of(reference: Any) -> Resource:
    """View the object behind a `VmRef`, without keeping it alive."""
    return Resource.from_address(int(repr(reference).rstrip(">").rpartition("0x")[2], 16))


class _Entry:
    def __init__(self, buffer: Any) -> None:
        self.buffer, self._resource, self.last_use = buffer, resource_of(buffer.ref), 0.0

    @property
    def is_spare(self) -> bool:
        """Whether no result, global or unfinished command holds the buffer."""
        return bool(self._resource.references == 1)


class Pool:
    # Buffers up to this size are never freed. Vulkan's driver would keep their memory and hardly
    # reuse it (hal/memory/tlsf_pool.c).
    kept_size = POOLED_BY_IREE

    def __init__(self, device: Any) -> None:
        self._device, self._allocator, self._lock = device, device.allocator, threading.RLock()
        self._timelines: deque[tuple[Any, int]] = deque()  # Each with the value it is to reach.
        self._buckets: dict[tuple[int, int, int], deque[_Entry]] = defaultdict(deque)
        self._interface = rt.PyModuleInterface(POOL_MODULE, lambda _: self)
        self._interface.export("allocate", "0rIiiI_r", Pool._allocate)
        self._interface.export("fence", "0r_r", lambda pool, _device: pool.fence().ref)
        self.module = self._interface.create()

    def fence(self) -> Any:
        """Return a fence that nothing has signalled yet."""
        with self._lock:
            timeline, value = self._idle_timeline() or (self._device.create_semaphore(0), 0)
            self._timelines.append((timeline, value + 1))
        return rt.HalFence.create_at(timeline, value + 1)

    def _idle_timeline(self) -> tuple[Any, int] | None:
        """Take the oldest semaphore. Drop it if it is short of its value, as after a failure."""
        if len(self._timelines) < _TIMELINES:
            return None
        timeline, value = self._timelines.popleft()
        try:
            return (timeline, value) if timeline.query() == value else None
        except (RuntimeError, ValueError):
            return None

    def allocate(self, memory: int, usage: int, size: int) -> Any:
        """Return an uninitialized buffer of at least this size."""
        kind = memory, usage, _size_class(size)
        if not is_layout_known():  # There is no telling when a buffer is spare.
            return self._allocator.allocate_buffer(*kind)
        with self._lock:
            bucket = self._buckets[kind]
            for _ in range(min(len(bucket), _PROBES)):
                bucket.rotate(-1)
                if bucket[-1].is_spare:
                    break
            else:
                if size > POOLED_BY_IREE:
                    self.release(math.inf)
                bucket.append(_Entry(self._allocator.allocate_buffer(*kind)))
            bucket[-1].last_use = time.monotonic()
            # A second reference marks the buffer as in use before the lock is released.
            return bucket[-1].buffer.ref.deref(rt.HalBuffer)

    def _allocate(self, _allocator: Any, _affinity: int, memory: int, usage: int, size: int) -> Any:
        return self.allocate(memory, usage, size).ref

    def release(self, idle_seconds: float) -> None:
        """Free the spare buffers that have been idle for so long, and the oldest beyond the cap."""
        with self._lock:
            large = [(b, size) for (*_, size), b in self._buckets.items() if size > self.kept_size]
            spare = [(entry, b, size) for b, size in large for entry in b if entry.is_spare]
            excess = sum(size for *_, size in spare) - _SPARE_BYTES
            for entry, bucket, size in sorted(spare, key=lambda item: item[0].last_use):
                if excess > 0 or time.monotonic() - entry.last_use >= idle_seconds:
                    bucket.remove(entry)
                    excess -= size


def _size_class(size: int) -> int:
    step = (1 << size.bit_length()) // (2 * _SIZES_PER_DOUBLING)
    step = min(max(step, _ALIGNMENT), _MOST_PADDING)
    return max(size + -size % step, step)
