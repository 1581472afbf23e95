"""Replays recorded steps on PyTorch's current stream, with memory from PyTorch's allocator."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch

from ...manifest import Manifest, Signature
from ...torch_compat import make_contiguous_strides_for, reinterpret_tensor
from .base import EntryPoint, Executor, Launch, Run
from .steps import HOST_STEPS, Step, Tensors, find_sizing, with_mark

_KEPT_BYTES = 1 << 18  # Scratch memory up to this size is allocated once, and used by every call.
_ON_DEVICE = ("launch", "copy", "fill")
_NEED_THE_HOST = ("allocate", "stage", "wait", "load")
strides_of = lru_cache(1024)(make_contiguous_strides_for)


def is_recorded(manifest: Manifest) -> bool:
    """Whether the compiler could record the steps of all of the program's functions."""
    signatures = [*manifest.functions.values()]
    signatures += [signature.on_bases() for signature in signatures if signature.has_bases]
    return all(each.symbol in manifest.launches.get("functions", {}) for each in signatures)


class StreamExecutor(Executor):
    """A subclass makes the steps for its device. Their operands are the numbers of registers.

    An *address* is any number to which an offset in bytes can be added.
    """

    shares_stream = True
    device: torch.device
    halt: torch.Tensor
    report: torch.Tensor
    is_unchecked = False  # A kernel that can fail has been queued since the report was read.
    is_marked = False  # The last such kernel has a `mark` after it.

    def entry_point(self, signature: Signature, state: Sequence[torch.Tensor]) -> EntryPoint:
        return partial(_Replay, _Recording(self, signature, state))

    def check(self) -> None:
        if self.is_unchecked and (report := self.read_report())[0]:
            error = self.reported(report)
            self.clear_status()
            raise error from None

    @abstractmethod
    def read_report(self) -> memoryview:
        """Wait for the checks, and return the report. Unset `is_unchecked` if it is clear."""

    @abstractmethod
    def clear_status(self) -> None: ...

    @abstractmethod
    def enter(self) -> Any:
        """Switch to PyTorch's current stream before a call. The result is passed to `leave`."""

    def leave(self, entered: Any) -> None:
        """Undo `enter` after a call."""

    @abstractmethod
    def address(self, register: int, tensor: torch.Tensor) -> int: ...

    def addresses(self, tensors: Sequence[torch.Tensor]) -> Iterable[int]:
        """Return the addresses of the tensors in the first registers."""
        return map(self.address, range(len(tensors)), tensors)

    def allocator(self, shape: Sequence[int], dtype: torch.dtype) -> Callable[[], torch.Tensor]:
        return partial(torch.empty, shape, dtype=dtype, device=self.device)

    def run_again(
        self, graphs: dict[Any, Any], key: Any, steps: list[Step], r: list[int], tensors: Tensors
    ) -> None:
        """Take steps that are the same for an equal `key`. A device may keep them in `graphs`."""
        for step in steps:
            step(r, tensors)

    @abstractmethod
    def launch(
        self, name: str, grid: Sequence[int], addresses: Sequence[int], numbers: Sequence[int]
    ) -> Step:
        """`grid` counts groups of threads. The numbers are 32 bits wide."""

    @abstractmethod
    def copy(self, target: int, source: int, length: int) -> Step: ...

    @abstractmethod
    def fill(self, target: int, length: int, pattern: int, bits: int) -> Step: ...

    @abstractmethod
    def load(self, result: int, address: int, bits: int) -> Step: ...

    def wait(self) -> Step:
        """Wait for the steps so far, unless `load` does so itself."""
        return lambda registers, tensors: None

    def mark(self) -> Step:
        """Note the point in the stream after a call's last check."""
        return lambda registers, tensors: None


class _Recording:
    """The steps of one function, divided into those that the shapes decide and the others."""

    def __init__(
        self, executor: StreamExecutor, signature: Signature, state: Sequence[torch.Tensor]
    ) -> None:
        launches = executor.manifest.launches
        recorded = launches["functions"][signature.symbol]
        results = [(r, getattr(torch, d)) for r, d in zip(recorded["results"], signature.results)]
        self.executor, self.readers = executor, [_result_reader(*pair) for pair in results]
        self.is_tensor = [s.kind == "tensor" for s in signature.inputs if s.kind != "constant"]
        self.registers: list[int] = recorded["registers"]
        # The registers start with the arguments. These tensors follow, and serve every call.
        self.kept = dict(enumerate([*state, executor.halt, executor.report], len(self.is_tensor)))
        # A buffer that holds one result and nothing else is allocated as that tensor.
        self._whole = {r["buffer"]: (r["shape"], dtype) for r, dtype in results if r["is_whole"]}

        steps = with_mark(recorded["steps"], launches["kernels"], report=max(self.kept))
        sizing, others, varying = find_sizing(steps, max(self.kept) + 1)
        # The size of each allocation that can be made before the first step, by its register.
        self.early = {
            step[1]: step[2]
            for step in others
            if step[0] == "allocate" and varying.isdisjoint([step[2], *self.layout(*step[1:])[0]])
        }
        others = [step for step in others if step[0] != "allocate" or step[1] not in self.early]
        self.sizing, self.others = ([self._step(*s) for s in part] for part in (sizing, others))
        self.scratch = {
            register: executor.allocator([_KEPT_BYTES], torch.uint8)()
            for register in self.early.keys() - {result["buffer"] for result, _ in results}
        }
        kinds = [step[0] for step in others]
        self.has_checks = "mark" in kinds
        # A graph skips the host's arithmetic, so no result may need any.
        self.suits_a_graph = (
            varying.isdisjoint(n for r, _ in results for n in (r["offset"], *r["shape"]))
            and not any(kind in _NEED_THE_HOST for kind in kinds)
            and sum(kind in _ON_DEVICE for kind in kinds) > 1
        )

    def layout(self, buffer: int, size: int) -> tuple[list[int], torch.dtype]:
        """Return the registers of the sizes, and the dtype, with which a buffer is allocated."""
        return self._whole.get(buffer) or ([size], torch.uint8)

    def _step(self, kind: str, *fields: Any) -> Step:
        own: dict[str, Any] = {**HOST_STEPS, "allocate": self._allocate, "require": self._require}
        own["stage"] = getattr(self.executor, "stage", self._allocate)  # Memory for `load` to read.
        make: Callable[..., Step] = own.get(kind) or getattr(self.executor, kind)
        return make(*fields)

    def _allocate(self, result: int, size: int) -> Step:
        shape, dtype = self.layout(result, size)
        device, address = self.executor.device, self.executor.address

        def allocate(registers: list[int], tensors: Tensors) -> None:
            tensor = torch.empty([registers[n] for n in shape], dtype=dtype, device=device)
            tensors[result], registers[result] = tensor, address(result, tensor)

        return allocate

    def _require(self, condition: int, message: str) -> Step:
        error_type = self.executor.error_type(message)

        def require(registers: list[int], _: object) -> None:
            if not registers[condition]:
                raise error_type(message)

        return require


class _Replay(Launch):
    """Does the arithmetic on the shapes once, and the other steps in each call."""

    def __init__(self, recording: _Recording, arguments: Sequence[Any]) -> None:
        self._recording, executor = recording, recording.executor
        self._takes_numbers = not all(recording.is_tensor)
        self._registers = registers = recording.registers.copy()
        kept, everything = dict(recording.kept), [*arguments, *recording.kept.values()]
        for step in recording.sizing:
            step(registers, everything)
        self._allocators = []
        for register, size in recording.early.items():
            if register in recording.scratch and registers[size] <= _KEPT_BYTES:
                kept[register] = recording.scratch[register]
            else:
                sizes, dtype = recording.layout(register, size)
                allocate = executor.allocator([registers[n] for n in sizes], dtype)
                self._allocators.append((register, allocate))
        self._tensors: Tensors = [kept.get(register) for register in range(len(registers))]
        for register, tensor in kept.items():
            registers[register] = executor.address(register, tensor)

    def at_addresses(self, arguments: Sequence[Any]) -> Run:
        return partial(self._run, {} if self._recording.suits_a_graph else None)

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        return self._run(None, arguments)

    def _run(self, graphs: dict[Any, Any] | None, arguments: Sequence[Any]) -> list[Any]:
        recording, count = self._recording, len(arguments)
        executor, readers = recording.executor, recording.readers
        registers, tensors = self._registers.copy(), self._tensors.copy()
        tensors[:count] = arguments
        operands = self._operands if self._takes_numbers else executor.addresses
        registers[:count] = operands(arguments)
        entered = executor.enter()
        try:
            if recording.has_checks:
                executor.is_unchecked, executor.is_marked = True, executor.marks_checks
            for register, allocate in self._allocators:
                tensors[register] = tensor = allocate()
                registers[register] = executor.address(register, tensor)
            if graphs is None:
                for step in recording.others:
                    step(registers, tensors)
            else:
                key = tuple([registers[register] for register, _ in self._allocators])
                executor.run_again(graphs, key, recording.others, registers, tensors)
        except Exception:
            executor.check()  # An earlier failure on the device may be the cause.
            raise
        finally:
            if entered:
                executor.leave(entered)
        return [read(registers, tensors) for read in readers] if readers else []

    def _operands(self, arguments: Sequence[Any]) -> Iterable[int]:
        address, is_tensor = self._recording.executor.address, self._recording.is_tensor
        return [address(n, x) if is_tensor[n] else int(x) % 2**64 for n, x in enumerate(arguments)]


def _result_reader(
    result: dict[str, Any], dtype: torch.dtype
) -> Callable[[list[int], Tensors], torch.Tensor]:
    buffer = result["buffer"]

    def part(registers: list[int], tensors: Tensors) -> Any:
        shape, start = tuple([registers[n] for n in result["shape"]]), registers[result["offset"]]
        memory = tensors[buffer].view(dtype)  # IREE rounds its size up to a multiple of 64.
        return reinterpret_tensor(memory, shape, strides_of(shape), start // dtype.itemsize)

    return (lambda _, tensors: tensors[buffer]) if result["is_whole"] else part
