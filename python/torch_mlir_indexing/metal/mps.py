"""Runs a Metal program on `mps` tensors, on PyTorch's stream, through `torch.mps.compile_shader`.

A shader is bound to tensors and not to addresses. So an address here is the number of a register
that has a tensor, above an offset in bytes.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ..errors import DeviceError
from ..manifest import Manifest
from ..runtime.devices.base import TorchDevice
from ..runtime.executors.base import STATUS_WORDS
from ..runtime.executors.steps import Step, Tensors, signed
from ..runtime.executors.stream import StreamExecutor
from ..targets import Target

_OFFSET_BITS = 44
_OFFSET_MASK = (1 << _OFFSET_BITS) - 1
_PATTERNS = {8: torch.int8, 16: torch.int16, 32: torch.int32}


def has_mps_tensor(values: Iterable[Any]) -> bool:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.is_mps:
                return True
        elif isinstance(value, tuple | list | dict) and has_mps_tensor(
            value.values() if isinstance(value, dict) else value
        ):
            return True
    return False


class MpsDevice(TorchDevice):
    target, name = Target.METAL, "PyTorch's mps device"
    torch_device = torch.device("mps", 0)

    @staticmethod
    def address_of(tensor: torch.Tensor) -> int:
        """Keep storages far apart: `data_ptr` counts from an Objective-C object, not its memory."""
        offset = int(tensor.storage_offset()) * tensor.element_size()
        return (tensor.untyped_storage().data_ptr() << 64) + offset


MPS_DEVICE = MpsDevice()


class MpsExecutor(StreamExecutor):
    """Each copy to the CPU waits for the whole stream, so a call makes as few as it can."""

    def __init__(self, device: torch.device, manifest: Manifest) -> None:
        super().__init__(manifest)
        self.device, self._stream = device, _current_stream()
        self._compiled: dict[str, Any] = {}
        self.halt = torch.zeros(STATUS_WORDS, dtype=torch.int32, device=device)
        self.report = torch.zeros(STATUS_WORDS, dtype=torch.int32, device=device)
        # This is bound in place of an empty tensor, which has no buffer.
        self._spare = torch.empty(64, dtype=torch.uint8, device=device)

    def address(self, register: int, tensor: torch.Tensor) -> int:
        return register << _OFFSET_BITS

    def enter(self) -> None:
        if (current := _current_stream()) != self._stream:
            self.finish()  # Calls share the status and the state, so they stay in order.
            self._stream = current

    def finish(self) -> None:
        torch.mps.synchronize()

    def read_report(self) -> memoryview:
        self.enter()
        words = self.report.cpu().numpy().data
        self.is_unchecked = bool(words[0])
        return words

    def clear_status(self) -> None:
        self.halt.zero_()
        self.report.zero_()

    def _compile(self, about: dict[str, Any]) -> tuple[Any, Any]:
        try:
            library = torch.mps.compile_shader(self.manifest.launches["modules"][about["module"]])
            return library, getattr(library, about["function"])
        except (RuntimeError, SyntaxError) as error:
            raise DeviceError(f"Metal refuses the shader {about['function']}: {error}") from None

    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        about = self.manifest.launches["kernels"][name]
        if name not in self._compiled:  # Each lookup of a function makes a new pipeline.
            self._compiled[name] = self._compile(about)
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

    def load(self, result: int, address: int, bits: int) -> Step:
        def step(r: list[int], tensors: Tensors) -> None:
            found = _bytes_at(r[address], tensors)[: max(bits // 8, 1)]
            r[result] = int.from_bytes(found.cpu().numpy().tobytes(), "little")

        return step

    def _bind(self, address: int, tensors: Tensors) -> torch.Tensor:
        is_offset = address & _OFFSET_MASK
        tensor = _bytes_at(address, tensors) if is_offset else tensors[address >> _OFFSET_BITS]
        return tensor if tensor.numel() else self._spare


def _current_stream() -> int:
    """Older releases of torch have only one stream."""
    current = getattr(torch.mps, "current_stream", None)
    return int(current().stream_id) if current else 0


def _bytes_at(address: int, tensors: Tensors) -> torch.Tensor:
    tensor: torch.Tensor = tensors[address >> _OFFSET_BITS].detach()
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8)[address & _OFFSET_MASK :]
