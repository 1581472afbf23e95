"""Passes the order of threads to an emulated program, and raises the faults that it reports.

IREE loads the shaders' library itself and passes it nothing of ours. So the two sides meet
in a POSIX thread-specific slot, whose key the library finds in the environment.
"""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from .errors import KernelFault

_seed: ContextVar[int | None] = ContextVar("seed")
_libc = ctypes.CDLL(None)
_libc.pthread_getspecific.restype = ctypes.c_void_p
_key = ctypes.c_ulong()  # It is as wide as macOS's key; Linux fills the low half.
if _error := _libc.pthread_key_create(ctypes.byref(_key), None):
    raise OSError(_error, os.strerror(_error))


class _Session(ctypes.Structure):
    """Mirrors `Session` in include/scheduler.h."""

    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("shuffled", ctypes.c_bool),
        ("fault", ctypes.c_char * 1024),
    )


@contextmanager
def shuffled(seed: int | None) -> Iterator[None]:
    """Interleave threads and reorder threadgroups by `seed`, for calls from this thread.

    It overrides TMI_EMULATOR_SEED; None asks for the fixed, fast order.
    """
    token = _seed.set(seed)
    try:
        yield
    finally:
        _seed.reset(token)


@contextmanager
def emulating() -> Iterator[None]:
    """Wrap an invocation that runs on this thread; raises `KernelFault` if a shader faults."""
    seed = _current_seed()
    session = _Session(seed=(seed or 0) % 2**64, shuffled=seed is not None)
    # The process id keeps a child that inherits the variable from trusting it.
    if os.environ.get("TMI_EMULATOR_SLOT") != (address := f"{os.getpid()}:{_key.value}"):
        os.environ["TMI_EMULATOR_SLOT"] = address
    outer = _libc.pthread_getspecific(_key)
    _libc.pthread_setspecific(_key, ctypes.byref(session))
    try:
        yield
    except Exception:
        if not session.fault:  # After a fault, IREE says only that a dispatch failed.
            raise
    finally:
        _libc.pthread_setspecific(_key, ctypes.c_void_p(outer))
    if session.fault:
        order = "" if seed is None else f" (seed {seed})"
        raise KernelFault(session.fault.decode(errors="replace") + order) from None


def _current_seed() -> int | None:
    with suppress(LookupError):
        return _seed.get()
    text = os.environ.get("TMI_EMULATOR_SEED", "").strip()
    try:
        return int(text) if text else None
    except ValueError:
        raise ValueError(f"TMI_EMULATOR_SEED must be an integer, not {text!r}") from None
