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
    def __init__(self) -> None:
        self.entries: list[StateEntry] = []
        self._tensors: list[torch.Tensor] = []
        self._by_memory: dict[Any, StateEntry] = {}
        self._names: set[str] = set()

    def add(self, name: str, tensor: torch.Tensor) -> StateEntry:
        """Tied weights, and the same buffer in several programs, get one entry."""
        if tensor.is_meta:
            raise CompileError(f"`{name}` is on the meta device, and holds no data")
        memory = memory_of(tensor)
        if memory not in self._by_memory:
            self._by_memory[memory] = StateEntry([], dtype_name(tensor.dtype), [*tensor.shape])
            self.entries.append(self._by_memory[memory])
            self._tensors.append(tensor)
        entry = self._by_memory[memory]
        while name not in entry.names:
            if name in self._names:  # Each program numbers its constants from zero.
                name += "'"
            else:
                entry.names.append(name)
                self._names.add(name)
        return entry

    def check_apart(self) -> None:
        """Refuse a written entry that overlaps another, since each gets memory of its own."""
        pairs = list(zip(self.entries, self._tensors))
        for entry, tensor in pairs:
            for other, its_tensor in pairs if entry.is_written else ():
                same_storage = _storage(tensor) == _storage(its_tensor)
                if other is not entry and same_storage and share_memory(tensor, its_tensor):
                    raise CompileError(
                        f"`{entry.names[0]}` is written, and shares memory with `{other.names[0]}`"
                    )

    def snapshot(self) -> list[torch.Tensor]:
        """Copy the tensors, so that the program and its source do not change each other."""
        return [
            torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.detach())
            for tensor in self._tensors
        ]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
