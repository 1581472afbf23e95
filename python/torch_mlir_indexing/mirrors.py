"""Keeps *mirrors*: copies of tensors on a device whose memory PyTorch cannot use.

A mirror is used again only if its tensor has not changed. A version counter cannot tell: it misses
a write through `.data`, and inference tensors have none. So we mark the storage copy-on-write with
no second owner, and PyTorch clears the mark whenever it hands out a pointer for writing.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .device_table import to_device
from .program import NamedFunction
from .runtime.devices.base import DeviceTensor
from .torch_compat import is_cow_tensor, lazy_clone, storage_use_count


@dataclass
class _Storage:
    version: int | None = None  # The tensor's version when it was last mirrored.
    is_marked: bool = False
    has_escaped: bool = False  # Someone may hold a pointer to it, as after `from_dlpack`.
    mirrors: dict[Any, Any] = field(default_factory=dict)  # By target and layout.


_lock = threading.RLock()
_storages = WeakIdKeyDictionary()


@dataclass
class MirroredCall:
    """Calls a program on mirrors of its inputs, and copies the results back."""

    function: NamedFunction
    home: torch.device  # The device of the caller's tensors.
    written: list[int]  # The places of the arguments that the program writes.
    copies_back: bool  # If not, the caller repeats those writes, and then calls `finish`.
    constant_weights: bool
    _thread: threading.local = field(default_factory=threading.local)

    def run(self, *args: Any) -> list[Any]:
        mirrors = [self._mirror_of(arg, n in self.written) for n, arg in enumerate(args)]
        results = [*map(self._fetch, self.function(*mirrors))]
        self._thread.written = [(args[n], mirrors[n]) for n in self.written]
        if self.copies_back:
            for tensor, mirror in self._thread.written:
                tensor.copy_(self._fetch(mirror))
            self.finish()
        return results

    def finish(self) -> None:
        """Keep the written mirrors, now that their tensors have the same contents."""
        pairs = vars(self._thread).pop("written", [])
        with _lock:
            storages = [_storage_of(tensor) for tensor, _ in pairs]  # It drops their other mirrors.
            for (tensor, mirror), storage in zip(pairs, storages):
                _watch(tensor, storage)
                storage.mirrors[self._key(tensor)] = mirror

    def _mirror_of(self, tensor: Any, to_write: bool) -> Any:
        """Return an up-to-date mirror. One that is to be written is forgotten until `finish`."""
        if not isinstance(tensor, torch.Tensor):
            return tensor
        is_weight = isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)
        is_promised, key = is_weight and self.constant_weights, self._key(tensor)
        with _lock:
            mirror = (storage := _storage_of(tensor)).mirrors.pop(key, None)
            if mirror is None or not (storage.is_marked or is_promised):
                mirror = to_device(tensor, self.function.program.target)
                _watch(tensor, storage)
            if not to_write and (storage.is_marked or is_promised):
                storage.mirrors[key] = mirror
            return mirror

    def _key(self, tensor: torch.Tensor) -> Any:
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return self.function.program.target, tensor.dtype, layout, tensor.is_conj(), tensor.is_neg()

    def _fetch(self, value: Any) -> Any:
        value = value.cpu() if isinstance(value, DeviceTensor) else value
        return value.to(self.home) if isinstance(value, torch.Tensor) else value


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def _storage_of(tensor: torch.Tensor) -> _Storage:
    """Return what is known of the tensor's storage, less any mirrors that are out of date."""
    storage: _Storage = _storages.setdefault(tensor.untyped_storage(), _Storage())  # type: ignore[no-untyped-call]
    is_cleared, version = storage.is_marked and not is_cow_tensor(tensor), _version(tensor)
    if is_cleared:
        storage.is_marked = False
        # If no op wrote to it, the pointer went to someone who may write through it again.
        storage.has_escaped |= version is not None and version == storage.version
    if is_cleared or (version != storage.version and not storage.is_marked):
        storage.mirrors.clear()
    return storage


def _watch(tensor: torch.Tensor, storage: _Storage) -> None:
    """Mark the storage, unless someone may already have a pointer to it."""
    storage.version, memory = _version(tensor), tensor.untyped_storage()
    # DLPack holds the tensor, or another on its storage. `memory` and a view's base hold that too.
    is_held = tensor._use_count() > 1 and not tensor.requires_grad  # type: ignore[attr-defined]
    is_held |= storage_use_count(memory._cdata) > 2 + (tensor._base is not None)
    # Memory that is mapped from a file, or that NumPy has seen, cannot be resized.
    if memory.resizable() and not is_held and not storage.has_escaped:
        with suppress(RuntimeError):  # Shared memory cannot be marked.
            lazy_clone(tensor.detach())
            storage.is_marked = True
