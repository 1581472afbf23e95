"""Builds one kernel, as a `stream.executable`, and the dispatch that runs it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from ..analysis.poly import Poly, ceil_div
from ..analysis.views import tensor_of
from ..dialect.combine import Combine
from ..dialect.ops import KERNEL_PREFIX, Origin
from ..dialect.remarks import Remarks
from ..errors import Declined, Fault
from ..ir import builder
from ..ir.bindings import Operation, Value, attributes, body, made_by
from ..ir.control import require, when
from ..ir.dtypes import BY_BUILTIN, F32, I32, I64, INDEX, U32, U64, DType, unsigned
from ..ir.scalar import Scalar, Size, as_scalar, constant
from ..ir.tensor import Tensor, dynamic_sizes
from ..upstream.barriers import barrier
from .entry import FAULT_WORD, LIMIT_WORD, STATUS_WORDS, VALUE_WORD, Status
from .machine import GROUP_SIZE, MAX_32_BIT_ELEMENTS, MAX_GRID, Family, Machine
from .memory import Buffer, word_of
from .wide_division import avoid_wide_division

BORROWED = "tmi.borrowed"
_SEQ_CST = 7  # In LLVM's AtomicOrdering.


@dataclass
class Catalog:
    """The state that the kernels of all functions in a module share."""

    module: Operation
    machine: Machine
    remarks: Remarks
    work: list[int | None] = field(default_factory=list)  # The positions of each kernel.
    names: dict[str, str] = field(default_factory=dict)  # By the kernel's text.
    faults: dict[tuple[Fault, int | None], int] = field(default_factory=dict)
    checked: set[Operation] = field(default_factory=set)  # A later kernel makes their checks.
    serials: Iterator[int] = field(default_factory=itertools.count)


@dataclass
class Host:
    """The host function, at the point where the kernels of one op are being dispatched."""

    catalog: Catalog
    status: Status
    overwritten: set[Value]
    origin: Origin
    lowered: list[Operation]  # The ops that the kernels stand for.
    last_write: Operation | None  # The block's latest write before them.
    groupings: dict[object, Any]  # The sorts of the block's later scatters; see gpu/grouping.py.
    kernels: list[str] = field(default_factory=list)
    dispatches: list[Operation] = field(default_factory=list)
    condition: Scalar | bool = True  # The kernels that are being built run only if it holds.

    @property
    def machine(self) -> Machine:
        return self.catalog.machine

    def follows_last_write(self, operation: Operation) -> bool:
        if operation.block != self.lowered[-1].block:
            return False
        return self.last_write is None or bool(self.last_write.is_before_in_block(operation))

    def scratch(self, count: Size, dtype: DType) -> Tensor:
        """Declare a tensor, which the first kernel to `write` it will allocate."""
        return Tensor(None, dtype, (count,))

    @contextmanager
    def only_if(self, condition: Scalar | bool) -> Iterator[None]:
        """Run the kernels built inside only if the condition holds. Our driver skips the launch."""
        assert condition is not False, "kernels that can never run are not to be built"
        outer, self.condition = self.condition, self.condition & condition
        try:
            yield
        finally:
            self.condition = outer

    @contextmanager
    def kernel(self, name: str, groups: Size, *extents: Poly) -> Iterator[Kernel]:
        """Build and dispatch a kernel. `extents` bound its addresses, and set their width."""
        if self.machine.is_gpu and self.machine.index_bits == 32:
            self._require_32_bits(extents)
        is_guarded = isinstance(self.condition, Scalar) and not self.machine.has_our_driver
        flag = as_scalar(self.condition, I32) if is_guarded else None
        kernel = Kernel(self, extents)
        with kernel.building(), when(kernel.scalar(flag.value, I32).ne(0) if flag else True):
            yield kernel
        kernel.dispatch(name, groups)
        self.catalog.work += [extent.static for extent in extents[:1]]

    def _require_32_bits(self, extents: Sequence[Poly]) -> None:
        message = (
            f"{self.origin.op}: {MAX_32_BIT_ELEMENTS} elements or more need index-bits=64,"
            " and for SPIR-V also --iree-spirv-index-bits=64"
        )
        for extent in dict.fromkeys(extents):
            if extent.static is None and not self.machine.has_our_driver:
                size = as_scalar(extent.on_host(), INDEX)
                require(size <= MAX_32_BIT_ELEMENTS - 1, message)
            elif (extent.static or 0) >= MAX_32_BIT_ELEMENTS and not self.machine.has_our_driver:
                raise Declined(message)


class Kernel:
    def __init__(self, host: Host, extents: Sequence[Poly]) -> None:
        self.host, self.machine = host, host.machine
        self.word = U32 if self.machine.is_gpu and all(map(self._fits_32_bits, extents)) else U64
        self._operands: list[tuple[Value, Value]] = []  # Each host value, with its argument.
        self._made: dict[Tensor, Value] = {}
        self._tied: dict[Value, bool] = {}  # True for a borrowed tensor: tied, but only read.
        self._extents, self._passed = extents, I64 if self.word == U64 else I32
        self._buffers: dict[object, Buffer] = {}
        self._scalars: dict[tuple[Value, DType], Scalar] = {}
        self._numbers: dict[int, Scalar] = {}
        self._on_host = builder.ir().InsertionPoint.current
        self._results: dict[object, Value] = {}

    def _fits_32_bits(self, extent: Poly) -> bool:
        if extent.static is None:
            return self.machine.index_bits == 32
        return extent.static < MAX_32_BIT_ELEMENTS

    @contextmanager
    def building(self) -> Iterator[None]:
        with builder.ir().InsertionPoint.at_block_begin(body(self.host.catalog.module)):
            self._executable = builder.op("stream.executable", regions=1)
        with builder.region(self._executable):
            self._export = builder.op("stream.executable.export", regions=1)
            with builder.region(builder.op("builtin.module", regions=1)):
                self._function = builder.op("func.func", regions=1)
            builder.op("stream.executable.end")
        with builder.region(self._function) as self._block:
            self._begin()
            yield
            if self.machine.family is Family.SPIRV and self.host.status.halt.value in self._tied:
                # Constant indices can fold all else away, and Metal needs a buffer in each kernel.
                with when((self.group | self.thread).eq(0)):
                    self._status(self.host.status.halt)[STATUS_WORDS - 1] = 0
            builder.op("func.return")

    def _begin(self) -> None:
        index = builder.type("index")

        def grid(what: str, axis: int) -> Scalar:
            dimension = builder.integer(axis, "index")
            value = builder.value(
                f"stream.dispatch.workgroup.{what}", [], index, dimension=dimension
            )
            return Scalar(value, INDEX).to(self.word)

        self._anchor = grid("id", 0)
        self.group = self._anchor
        if self.machine.family is Family.SPIRV:
            self.group += grid("id", 1) * grid("count", 0)
        self.thread = self.number(0)
        if self.machine.is_gpu:
            thread = builder.value(
                "gpu.thread_id", [], index, dimension=builder.attribute("#gpu.dim<x>")
            )
            self.thread = Scalar(thread, INDEX).to(self.word)

    @contextmanager
    def _at_entry(self) -> Iterator[None]:
        with builder.ir().InsertionPoint(self._anchor.value.owner):
            yield

    def each_width(self) -> Iterator[None]:
        """Build the caller's loop body once for each width of address that a call may need."""
        unknown = dict.fromkeys(extent for extent in self._extents if extent.static is None)
        if self.word == U32 or any((n.static or 0) >= MAX_32_BIT_ELEMENTS for n in self._extents):
            yield
            return
        fits = reduce(Scalar.__and__, (self.wide_size(n) < MAX_32_BIT_ELEMENTS for n in unknown))
        group, thread = self.group, self.thread
        for self.word, applies in ((U32, fits), (U64, ~fits)):
            with when(applies):
                self.group, self.thread = group.to(self.word), thread.to(self.word)
                yield
        self.group, self.thread = group, thread

    def number(self, number: Size | Poly) -> Scalar:
        """Return a Python number, or a size of the host's, as a scalar in this kernel."""
        return as_scalar(self.size(number), self.word)

    def size(self, size: Size | Poly) -> Size:
        """Pass a size from the host into this kernel. A static one stays a Python number."""
        return Poly.of(size).evaluate(lambda atom: self.scalar(atom, self.word))

    def wide_size(self, size: Poly) -> Scalar:
        """Pass a size in as a signed 64-bit scalar, to compare indices with."""
        return as_scalar(size.evaluate(lambda atom: self.scalar(atom, I64)), I64)

    def scalar(self, value: Value, dtype: DType) -> Scalar:
        """Pass a scalar from the host into this kernel."""
        if (value, dtype) not in self._scalars:
            own = BY_BUILTIN[str(value.type)]
            with self._at_entry():
                if known := made_by(value, "arith.constant"):
                    inside = builder.op(known.name, [], [value.type], attributes(known)).result
                    scalar = Scalar(inside, own).to(dtype)
                elif own == INDEX:
                    passed = self._argument(value, self._passed)
                    scalar = Scalar(passed, self._passed).to(dtype)
                else:
                    scalar = Scalar(self._argument(value, own), dtype)
            self._scalars[value, dtype] = scalar
        return self._scalars[value, dtype]

    def argument(self, number: int) -> Scalar:
        """Pass a constant as an argument, so that kernels which differ only in it are merged."""
        if number not in self._numbers:
            with self._on_host:
                on_host = constant(number, I32).value
            self._numbers[number] = Scalar(self._argument(on_host, I32), U32)
        return self._numbers[number]

    def _argument(self, value: Value, dtype: DType | None) -> Value:
        kind = builder.scalar_type(dtype) if dtype else builder.type("!stream.binding")
        for earlier, argument in self._operands:
            if dtype and earlier == value and argument.type == kind:
                return argument
        self._operands.append((value, self._block.add_argument(kind, self._function.location)))
        return self._operands[-1][1]

    def read(self, tensor: Value, dtype: DType, lanes: int = 1) -> Buffer:
        if tensor in self.host.overwritten:
            # Tying it to a result, though it is unchanged, orders this kernel before the write.
            self._tied.setdefault(tensor, True)
        return self._bind(tensor, dtype, lanes, lambda: self._argument(tensor, None))

    def write(self, tensor: Tensor, lanes: int = 1, *, as_floats: bool = False) -> Buffer:
        """Change a tensor in place, or make it if it has no value yet."""

        def argument() -> Value:
            if tensor.value is not None:
                return self._argument(tensor.value, None)
            kind = builder.type("!stream.binding")
            return self._made.setdefault(
                tensor, self._block.add_argument(kind, self._function.location)
            )

        if tensor.value is not None:
            self._tied[tensor.value] = False
        key = tensor if tensor.value is None else tensor.value
        return self._bind(key, tensor.dtype, lanes, argument, as_floats)

    def _bind(
        self,
        key: object,
        dtype: DType,
        lanes: int,
        argument: Callable[[], Value],
        floats: bool = False,
    ) -> Buffer:
        lanes = lanes if self.machine.is_gpu else 1
        if key not in self._buffers:
            element = (
                builder.scalar_type(F32) if floats else builder.scalar_type(*word_of(dtype, lanes))
            )
            layout = builder.attribute("strided<[1], offset: ?>")
            memref = builder.ir().MemRefType.get([builder.DYNAMIC], element, layout)
            with self._at_entry():
                # Nothing reads the length, so it need only be large enough.
                start, length = (
                    constant(n, INDEX).value for n in (0, 2 ** (self._passed.bits // 2 + 15) - 1)
                )
                if self.machine.family is Family.SPIRV:
                    # IREE may add to the offset, but lowers this layout only if it is not just 0.
                    start = builder.value("util.optimization_barrier", [start], start.type)
                value = builder.value("stream.binding.subspan", [argument(), start, length], memref)
            self._buffers[key] = Buffer(self.machine, value, dtype, lanes)
        buffer = self._buffers[key]
        assert buffer.lanes == lanes, "a buffer is accessed at one width"
        return Buffer(self.machine, buffer.memref, dtype, lanes)

    def shared(self, count: int, dtype: DType = U32) -> Buffer:
        """Allocate memory that the threads of a group share."""
        space = builder.attribute("#gpu.address_space<workgroup>")
        memref = builder.ir().MemRefType.get(
            [count], builder.scalar_type(unsigned(dtype.bits)), None, space
        )
        with self._at_entry():
            value = builder.segmented("memref.alloc", [[], []], [memref]).result
        return Buffer(self.machine, value, dtype, is_shared=True)

    def barrier(self) -> None:
        builder.op("gpu.barrier")

    def shuffled(self, value: Scalar, distance: Scalar) -> Scalar:
        """Return `value` as the SIMD lane has it whose number is ours xor `distance`."""
        bits = value.bits()
        if value.dtype.bits == 64:
            low, high = (
                self.shuffled(half.to(U32), distance).to(U64) for half in (bits, bits >> 32)
            )
            return (low | high << 32).bits_as(value.dtype)
        width = constant(1 << self.machine.simd_bits, I32)
        operands = [x.value for x in (bits, distance.to(U32), width)]
        mode = "#gpu.shuffle_mode<xor>"
        types = [bits.value.type, builder.type("i1")]
        shuffle = builder.op("gpu.shuffle", operands, types, {"mode": builder.attribute(mode)})
        return Scalar(shuffle.results[0], U32).bits_as(value.dtype)

    def fence(self) -> None:
        """Make this core's earlier stores visible to the others, also those past the cache."""
        builder.op("llvm.fence", [], [], {"ordering": builder.integer(_SEQ_CST)})

    def _status(self, tensor: Tensor) -> Buffer:
        self._tied.setdefault(tensor.value, True)
        return self.read(tensor.value, U32)

    def is_running(self) -> Scalar:
        """Return whether no check has failed so far."""
        return self._status(self.host.status.halt)[0].eq(0)

    def fail(self, fault: Fault, limit: Poly, value: Scalar) -> None:
        """Halt the program. The first thread to do so writes the report."""
        faults = self.host.catalog.faults
        number = faults.setdefault((fault, limit.static), len(faults) + 1)
        halt, report = self._status(self.host.status.halt), self._status(self.host.status.report)
        with when(halt.atomic(Combine.MAXIMUM, 0, constant(1, U32)).eq(0)):
            report[FAULT_WORD] = number
            for word, wide in ((VALUE_WORD, value.to(I64)), (LIMIT_WORD, self.wide_size(limit))):
                report[word], report[word + 1] = wide.to(U32), (wide >> 32).to(U32)

    def divide(self, number: Scalar, divisor: Size) -> tuple[Scalar, Scalar]:
        quotient = number // divisor
        return quotient, number - quotient * divisor

    def dispatch(self, name: str, groups: Size) -> None:
        if not self._tied:
            # IREE merges equal dispatches, even if their results are then written in place.
            serial = constant(next(self.host.catalog.serials), I32).value
            # It would hoist one that reads only constants, to run it on the CPU as it compiles.
            self._argument(barrier(serial), I32)
        if self.machine.family is Family.SPIRV:
            avoid_wide_division(self._function)
        for early in self._made.values():  # New tensors come after all operands.
            early.replace_all_uses_with(
                self._block.add_argument(early.type, self._function.location)
            )
            self._block.erase_argument(early.arg_number)
        operands = [
            as_scalar(Scalar(value, INDEX), BY_BUILTIN[str(argument.type)]).value
            if str(value.type) == "index"
            else value
            for value, argument in self._operands
        ]
        symbol = self._publish(name)
        tensors = {v: tensor_of(v) for v in operands if hasattr(v.type, "shape")}
        results = [*(tensors[value] for value in self._tied), *self._made]
        tied = [operands.index(value) for value in self._tied] + [-1] * len(self._made)
        operation = builder.segmented(
            "flow.dispatch",
            [
                [as_scalar(size, INDEX).value for size in self._grid(groups)],
                operands,
                [size for tensor in tensors.values() for size in dynamic_sizes(tensor.shape)],
                [size for tensor in results for size in dynamic_sizes(tensor.shape)],
            ],
            [builder.tensor_type(tensor.shape, tensor.dtype) for tensor in results],
            {
                "entry_points": [builder.ir().SymbolRefAttr.get([symbol, symbol])],
                "tied_operands": [builder.integer(place, "index") for place in tied],
            },
        )
        self._results = dict(zip([*self._tied, *self._made], operation.results))
        # This marks the tied results that are only read. `_pass_on_borrowed` removes it.
        operation.attributes[BORROWED] = builder.integers(list(map(int, self._tied.values())))
        self.host.kernels.append(name)
        self.host.dispatches.append(operation)

    def result(self, tensor: Tensor) -> Tensor:
        """Return a tensor that this kernel wrote, as it is after the dispatch."""
        return tensor.with_value(self._results[tensor if tensor.value is None else tensor.value])

    def _grid(self, groups: Size) -> list[Size]:
        # Rows of a grid are equally long, so every kernel copes with spare groups.
        groups = max(groups, 1) if isinstance(groups, int) else groups.max(1)
        rows = ceil_div(groups, MAX_GRID) if self.machine.family is Family.SPIRV else 1
        length, condition = ceil_div(groups, rows), self.host.condition
        if isinstance(condition, Scalar):
            idle = 0 if self.machine.has_our_driver else 1  # IREE's GPU drivers take no empty grid.
            length = condition.select(as_scalar(length, INDEX), idle)
        return [length, rows]

    def _publish(self, name: str) -> str:
        """Name the kernel, or drop it for an equal one that exists. Return the name."""
        names = self.host.catalog.names
        size = f"[{GROUP_SIZE}, 1, 1]" if self.machine.is_gpu else "[1, 1, 1]"
        signature = builder.ir().FunctionType.get([a.type for a in self._block.arguments], [])
        self._function.attributes["function_type"] = builder.ir().TypeAttr.get(signature)
        pipeline = f"pipeline = #iree_codegen.no_pipeline workgroup_size = {size}"
        translation = builder.attribute(f"#iree_codegen.translation_info<{pipeline}>")
        self._function.attributes["translation_info"] = translation
        text = self._function.get_asm(print_generic_op_form=True, use_local_scope=True)
        if text in names:
            self._executable.erase()
            return names[text]
        op = "_".join(re.findall("[A-Za-z0-9]+", self.host.origin.op))  # Valid in C++ and PTX.
        symbol = names[text] = f"{KERNEL_PREFIX}{op}_{name}_{len(names)}"
        for operation in (self._executable, self._export, self._function):
            operation.attributes["sym_name"] = builder.to_attribute(symbol)
        self._executable.attributes["sym_visibility"] = builder.to_attribute("private")
        self._export.attributes["function_ref"] = builder.ir().FlatSymbolRefAttr.get(symbol)
        with builder.region(self._export, [builder.type("index")] * 2) as block:
            builder.op("stream.return", [*block.arguments, constant(1, INDEX).value])
        return symbol
