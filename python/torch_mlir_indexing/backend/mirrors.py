"""Keeps *mirrors*: copies of tensors on a device whose memory PyTorch cannot use.

A mirror is used again only if its tensor has not changed. A version counter cannot tell: it misses
a write through `.data`, and inference tensors have none. So we mark the storage copy-on-write with
no second owner, and PyTorch clears the mark whenever it hands out a pointer for writing.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..device_table import to_device
from ..targets import Target
from ..torch_compat import is_cow_tensor, lazy_clone


@dataclass
class _Storage:
    version: int | None = None  # The tensor's version when it was last mirrored.
    is_marked: bool = False
    has_escaped: bool = False  # Someone may hold a pointer to it, as after `from_dlpack`.
    mirrors: dict[Any, Any] = field(default_factory=dict)  # By target and layout.


_lock = threading.RLock()
_storages = WeakIdKeyDictionary()


def mirror_of(tensor: torch.Tensor, target: Target, to_write: bool, trusts_weights: bool) -> Any:
    """Return an up-to-date mirror. One that is to be written is forgotten until `keep`."""
    with _lock:
        storage, key = _storage_of(tensor), _key(tensor, target)
        owner = tensor if tensor._base is None else tensor._base
        is_promised = trusts_weights and isinstance(owner, torch.nn.Parameter)
        mirror = storage.mirrors.pop(key, None)
        if mirror is None or not (storage.is_marked or is_promised):
            mirror = to_device(tensor, target)
            _watch(tensor, storage)
        if not to_write and (storage.is_marked or is_promised):
            storage.mirrors[key] = mirror
        return mirror


def keep(pairs: Sequence[tuple[torch.Tensor, Any]], target: Target) -> None:
    """Keep these mirrors, whose tensors have just been given the same contents."""
    with _lock:
        storages = [_storage_of(tensor) for tensor, _ in pairs]  # It drops their other mirrors.
        for (tensor, mirror), storage in zip(pairs, storages):
            _watch(tensor, storage)
            storage.mirrors[_key(tensor, target)] = mirror


def _key(tensor: torch.Tensor, target: Target) -> Any:
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return target, tensor.dtype, layout, tensor.is_conj(), tensor.is_neg()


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
    storage.version = _version(tensor)
    # Memory that is mapped from a file, or that NumPy has seen, cannot be resized.
    if tensor.untyped_storage().resizable() and not storage.has_escaped:
        with suppress(RuntimeError):  # Shared memory cannot be marked.
            lazy_clone(tensor.detach())
            storage.is_marked = True
