"""Which targets this machine can run, and how to put arguments there."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import iree.runtime
import torch
from torch.utils import _pytree as pytree

import torch_mlir_indexing as tmi

TARGETS = ("cpu", "vulkan", "metal-emulated", "cuda", "metal")
WITHOUT_F64 = ("metal", "metal-emulated")


@functools.cache
def why_missing(target: str) -> str | None:
    if target == "cpu":
        return None
    if target == "cuda" and not torch.cuda.is_available():
        return "torch finds no CUDA device"
    try:
        if target == "metal-emulated":
            from torch_mlir_indexing.metal.clang import find_clang

            find_clang()
        elif not iree.runtime.get_driver(target).query_available_devices():
            return "IREE's driver finds no device"
    except Exception as error:
        return str(error).splitlines()[0]
    return None


def on_device(arguments: Any, target: str) -> Any:
    """The buffers that the program will see, so that a write to the wrong one shows."""
    if target == "cpu":
        return arguments
    moved: dict[int, Any] = {}  # One tensor given twice stays one.

    def move(tensor: torch.Tensor) -> Any:
        if id(tensor) not in moved:
            moved[id(tensor)] = tensor.cuda() if target == "cuda" else tmi.to_device(tensor, target)
        return moved[id(tensor)]

    return pytree.tree_map_only(torch.Tensor, move, arguments)


def as_users_have(value: Any, target: str) -> Any:
    """Copy examples or a module to PyTorch's device for the target, if this machine has it.

    Views keep their strides and their base, and tied tensors stay tied.
    """
    device = {"cuda": "cuda", "metal": "mps"}.get(target)
    if not device or not getattr(torch, device).is_available():
        return value
    moved: dict[int, Any] = {}

    def move(x: torch.Tensor) -> torch.Tensor:
        if id(x) not in moved:
            if device == "mps" and x.dtype in (torch.float64, torch.complex128):
                there = x.detach()  # `mps` has neither.
            elif x._base is None or x._base.dtype != x.dtype or x.is_conj() or x.is_neg():
                there = x.detach().to(device)
            else:
                there = move(x._base).as_strided(x.shape, x.stride(), x.storage_offset())
            moved[id(x)] = type(x)(there) if isinstance(x, torch.nn.Parameter) else there
        return moved[id(x)]

    if isinstance(value, torch.nn.Module):
        held = [*value.parameters(), *value.buffers()]
        return copy.deepcopy(value, {id(x): move(x) for x in held})
    return pytree.tree_map_only(torch.Tensor, move, value)


@contextlib.contextmanager
def shuffled(target: str, seed: int) -> Iterator[None]:
    """In the emulator a lost update shows only when threads interleave."""
    if target != "metal-emulated":
        yield
        return
    from torch_mlir_indexing.metal import session

    with session.shuffled(seed):
        yield
