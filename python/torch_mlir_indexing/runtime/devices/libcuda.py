"""Wraps the few calls of the CUDA driver that launching needs."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # A CUfunction_attribute.
_EVENT_DISABLE_TIMING = 2
_STREAM_NON_BLOCKING = 1
_CAPTURE_RELAXED = 2  # It puts no limit on what other threads do meanwhile.


@functools.cache
def driver() -> ctypes.CDLL:
    library = ctypes.CDLL("libcuda.so.1")
    library.cuMemcpyAsync.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]
    for bits in (8, 16, 32):
        getattr(library, f"cuMemsetD{bits}Async").argtypes = [c_void_p, c_uint, c_size_t, c_void_p]
    return library


def check(status: int) -> None:
    if status:
        text = c_char_p()
        driver().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'unknown').decode()}")


@functools.cache
def primary_context(device: int) -> c_void_p:
    """Return the context that PyTorch uses."""
    handle, context = c_int(), c_void_p()
    check(driver().cuInit(0))
    check(driver().cuDeviceGet(byref(handle), device))
    check(driver().cuDevicePrimaryCtxRetain(byref(context), handle))
    return context


def enter_context(context: c_void_p) -> c_void_p | None:
    """Make a context current. Return the one that `restore_context` must put back, if any."""
    previous = c_void_p()
    driver().cuCtxGetCurrent(byref(previous))
    if previous.value == context.value:
        return None
    check(driver().cuCtxSetCurrent(context))
    return previous


def restore_context(previous: c_void_p | None) -> None:
    if previous:
        driver().cuCtxSetCurrent(previous)


def is_capturing(stream: int) -> bool:
    status = c_int()
    check(driver().cuStreamIsCapturing(c_void_p(stream), byref(status)))
    return bool(status.value)


class Module:
    """PTX, compiled for the current context's device."""

    def __init__(self, ptx: str) -> None:
        self._handle = c_void_p()
        check(driver().cuModuleLoadData(byref(self._handle), ptx.encode()))
        weakref.finalize(self, driver().cuModuleUnload, self._handle).atexit = False

    def kernel(self, name: str, shared_bytes: int) -> c_void_p:
        function = c_void_p()
        check(driver().cuModuleGetFunction(byref(function), self._handle, name.encode()))
        if shared_bytes:
            check(
                driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)
            )
        return function


class LaunchConfig(ctypes.Structure):
    """The driver's `CUlaunchConfig`."""

    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


class Graph:
    """Captures the work that `queue` puts on the stream that it is given."""

    def __init__(self, queue: Callable[[int], None]) -> None:
        stream, graph, self.handle = c_void_p(), c_void_p(), c_void_p()
        check(driver().cuStreamCreate(byref(stream), _STREAM_NON_BLOCKING))
        try:
            check(driver().cuStreamBeginCapture_v2(stream, _CAPTURE_RELAXED))
            try:
                queue(stream.value or 0)
            finally:
                status = driver().cuStreamEndCapture(stream, byref(graph))
            check(status)
            check(driver().cuGraphInstantiateWithFlags(byref(self.handle), graph, c_ulonglong()))
        finally:
            if graph:
                driver().cuGraphDestroy(graph)
            driver().cuStreamDestroy_v2(stream)
        # The driver frees a graph that is still running only once it has finished.
        weakref.finalize(self, driver().cuGraphExecDestroy, self.handle).atexit = False


class Event:
    def __init__(self) -> None:
        self.handle = c_void_p()
        check(driver().cuEventCreate(byref(self.handle), _EVENT_DISABLE_TIMING))
        weakref.finalize(self, driver().cuEventDestroy_v2, self.handle).atexit = False
