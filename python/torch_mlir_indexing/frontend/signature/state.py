"""Collects the parameters, buffers and constants of a source, with one entry for each."""

from typing import Any

import torch
from torch.export.graph_signature import InputKind

from ...errors import CompileError
from ...manifest import StateEntry
from ...runtime.call.overlap import share_memory

HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def memory_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Return a key that is equal for two CPU tensors that view the same elements alike."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class State:
    """The tensors that a program holds, and the manifest's entry for each."""

    def __init__(self) -> None:
        self.entries: list[StateEntry] = []
        self._held: dict[Any, tuple[StateEntry, torch.Tensor]] = {}  # By `memory_of`.
        self._named: dict[str, StateEntry] = {}

    def add(self, name: str, tensor: torch.Tensor) -> StateEntry:
        """Return the tensor's entry. Tied weights, and one buffer in several programs, share it."""
        if tensor.is_meta:
            raise CompileError(f"`{name}` is on the meta device, and holds no data")
        new = StateEntry([], dtype_name(tensor.dtype), [*tensor.shape])
        entry, _ = self._held.setdefault(memory_of(tensor), (new, tensor))
        if entry is new:
            self.entries.append(entry)
        while self._named.setdefault(name, entry) is not entry:
            name += "'"  # Each program numbers its constants from zero.
        if name not in entry.names:
            entry.names.append(name)
        return entry

    def check_apart(self) -> None:
        """Refuse a written entry that overlaps another, since each gets memory of its own."""
        for entry, tensor in self._held.values():
            for other, its in self._held.values() if entry.is_written else ():
                is_near = tensor.untyped_storage().data_ptr() == its.untyped_storage().data_ptr()
                if other is not entry and is_near and share_memory(tensor, its):
                    raise CompileError(
                        f"`{entry.names[0]}` is written, and shares memory with `{other.names[0]}`"
                    )

    def snapshot(self) -> list[torch.Tensor]:
        """Copy the tensors, so that the program and its source do not change each other."""
        return [
            torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
            for _, tensor in self._held.values()
        ]
