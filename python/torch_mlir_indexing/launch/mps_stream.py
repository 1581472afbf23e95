"""Steps on PyTorch's Metal stream, through `torch.mps.compile_shader`.

A shader is bound to tensors and not to addresses. So an address here is the number of a register
that has a tensor, above an offset in bytes.
"""

from collections.abc import Sequence
from typing import Any

import torch

from .integers import signed
from .stream import Step, Stream, Tensors

_OFFSET_BITS = 44
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_PATTERNS = {8: torch.int8, 16: torch.int16, 32: torch.int32}


class MpsStream(Stream):
    def __init__(self, device: torch.device, launches: dict[str, Any], status_words: int) -> None:
        self.device, self._launches = device, launches
        self._compiled: dict[str, Any] = {}
        self.halt = torch.zeros(status_words, dtype=torch.int32, device=device)
        self.report = torch.zeros(status_words, dtype=torch.int32, device=device)
        # An empty tensor has no buffer to bind.
        self._spare = torch.empty(64, dtype=torch.uint8, device=device)

    def address(self, register: int, tensor: torch.Tensor) -> int:
        return register << _OFFSET_BITS

    def finish(self) -> None:
        torch.mps.synchronize()

    def read_report(self) -> memoryview:
        return self.report.cpu().numpy().data

    def clear_status(self) -> None:
        self.halt.zero_()
        self.report.zero_()

    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        about = self._launches["kernels"][name]
        if name not in self._compiled:  # Each lookup makes a new pipeline.
            library = torch.mps.compile_shader(self._launches["modules"][about["module"]])
            self._compiled[name] = library, getattr(library, about["function"])
        kernel, block, bind = self._compiled[name][1], about["block"], self._bind
        bound = [addresses[number] for number in about["bindings"]]
        constants = numbers[: about["constants"]]

        def step(r: list[int], tensors: Tensors) -> None:
            threads = [r[groups] * size for groups, size in zip(grid, block)]
            if all(threads):
                arguments: list[Any] = [bind(r[address], tensors) for address in bound]
                if constants:
                    arguments.append([r[number] for number in constants])
                kernel(*arguments, threads=threads, group_size=block, arg_casts="int32")

        return step

    def copy(self, target: int, source: int, length: int) -> Step:
        def step(r: list[int], tensors: Tensors) -> None:
            if r[length]:
                new = _bytes_at(r[source], tensors)[: r[length]]
                _bytes_at(r[target], tensors)[: r[length]].copy_(new)

        return step

    def fill(self, target: int, length: int, pattern: int, bits: int) -> Step:
        def step(r: list[int], tensors: Tensors) -> None:
            if r[length]:
                words = _bytes_at(r[target], tensors)[: r[length]].view(_PATTERNS[bits])
                words.fill_(signed(r[pattern], bits))

        return step

    def stage(self, result: int, size: int) -> Step:
        def step(r: list[int], tensors: Tensors) -> None:
            tensors[result] = torch.empty(r[size], dtype=torch.uint8, device=self.device)
            r[result] = result << _OFFSET_BITS

        return step

    def load(self, result: int, address: int, bits: int) -> Step:
        def step(r: list[int], tensors: Tensors) -> None:
            found = _bytes_at(r[address], tensors)[: max(bits // 8, 1)]
            r[result] = int.from_bytes(found.cpu().numpy().tobytes(), "little")

        return step

    def _bind(self, address: int, tensors: Tensors) -> torch.Tensor:
        is_offset = address & _OFFSET_MASK
        tensor = _bytes_at(address, tensors) if is_offset else tensors[address >> _OFFSET_BITS]
        return tensor if tensor.numel() else self._spare


def _bytes_at(address: int, tensors: Tensors) -> torch.Tensor:
    tensor: torch.Tensor = tensors[address >> _OFFSET_BITS].detach()
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)[address & _OFFSET_MASK :]
