"""Copies of tensors on a device whose memory PyTorch cannot use, kept until the tensors change.

A version counter misses a write through `.data`, and inference tensors have none. So a storage is
marked copy-on-write, with no second owner: PyTorch clears the mark at the next write, at no cost.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..device_table import to_device
from ..targets import Target

_SAMPLES = 256


@dataclass
class _Mirror:
    resident: Any
    fingerprint: Any


@dataclass
class _Storage:
    is_marked: bool = False
    mirrors: dict[Any, _Mirror] = field(default_factory=dict)  # By target and layout.


_lock = threading.RLock()
_storages = WeakIdKeyDictionary()


def mirror_of(tensor: torch.Tensor, target: Target, to_write: bool = False) -> Any:
    """After a write, the mirror is out of date until `in_step` is called."""
    with _lock:
        storage, key = _storage_of(tensor), _key(tensor, target)
        mirror = storage.mirrors.get(key)
        if mirror is None or not _is_current(tensor, storage, mirror):
            mirror = storage.mirrors[key] = _Mirror(to_device(tensor, target), None)
            _watch(tensor, storage, mirror)
        if to_write:
            del storage.mirrors[key]
        return mirror.resident


def in_step(pairs: Sequence[tuple[torch.Tensor, Any]], target: Target) -> None:
    """Each tensor has been given the contents of its mirror."""
    with _lock:
        storages = [_storage_of(tensor) for tensor, _ in pairs]  # It drops their other mirrors.
        for (tensor, resident), storage in zip(pairs, storages):
            mirror = storage.mirrors[_key(tensor, target)] = _Mirror(resident, None)
            _watch(tensor, storage, mirror)


def _key(tensor: torch.Tensor, target: Target) -> Any:
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return target, tensor.dtype, layout, tensor.is_conj(), tensor.is_neg()


def _storage_of(tensor: torch.Tensor) -> _Storage:
    storage: _Storage = _storages.setdefault(tensor.untyped_storage(), _Storage())  # type: ignore[no-untyped-call]
    if storage.is_marked and not torch._C._is_cow_tensor(tensor):  # type: ignore[attr-defined]
        storage.is_marked = False
        storage.mirrors.clear()
    return storage


def _watch(tensor: torch.Tensor, storage: _Storage, mirror: _Mirror) -> None:
    if _is_pytorchs_alone(tensor):
        try:
            torch._lazy_clone(tensor.detach())
            storage.is_marked = True
            return
        except RuntimeError:  # Such as shared memory.
            pass
    mirror.fingerprint = _fingerprint(tensor)


def _is_current(tensor: torch.Tensor, storage: _Storage, mirror: _Mirror) -> bool:
    if storage.is_marked:
        return True
    return mirror.fingerprint is not None and mirror.fingerprint == _fingerprint(tensor)


def _is_pytorchs_alone(tensor: torch.Tensor) -> bool:
    """Memory that is mapped from a file, or that NumPy has seen, cannot be resized."""
    return bool(tensor.untyped_storage().resizable())


def _fingerprint(tensor: torch.Tensor) -> Any:
    """For weights in memory that cannot be marked. Other such tensors are copied in every call."""
    weight = tensor if tensor._base is None else tensor._base
    if not isinstance(weight, torch.nn.Parameter) or weight.is_inference():
        return None
    if not tensor.is_contiguous():
        return None
    sample = tensor.detach().view(-1)[:: tensor.numel() // _SAMPLES + 1].contiguous()
    return weight._version, sample.view(torch.uint8).numpy().tobytes()
