"""Builds one kernel, as a `stream.executable`, and the dispatch that runs it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from ..analysis.expression import Load
from ..analysis.poly import Poly, ceil_div, larger
from ..analysis.views import tensor_of
from ..dialect.access import Check
from ..dialect.combine import Combine, paired
from ..dialect.ops import KERNEL_PREFIX, Origin
from ..dialect.remarks import Remarks
from ..errors import Declined, Fault
from ..ir import DType, Operation, Scalar, Size, Tensor, Value, builder
from ..ir.bindings import attributes, body, made_by, ops_named
from ..ir.control import choose, for_range, require, when
from ..ir.dtypes import BY_BUILTIN, F32, I32, I64, INDEX, U32, U64
from ..ir.scalar import as_scalar, constant, index_value, known_number
from ..ir.tensor import dynamic_sizes
from ..upstream.barriers import barrier, opaque
from .entry import FAULT_WORD, LIMIT_WORD, STATUS, STATUS_WORDS, VALUE_WORD, Status
from .machine import GROUP_SIZE, MAX_32_BIT_ELEMENTS, MAX_GRID, Family, Machine
from .memory import Buffer, word_of

BORROWED = "tmi.borrowed"  # Marks the tied results that are only read, for `_pass_on_borrowed`.
_BINDING = "!stream.binding"
_OR_WIDER = "elements, or else set index-bits=64, and for SPIR-V also --iree-spirv-index-bits=64"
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


@dataclass
class Host:
    """The host function, at the point where the kernels of one op are being dispatched.

    To these kernels a tensor is a buffer: each sees what the earlier ones wrote to it. The first to
    write to an empty tensor allocates it.
    """

    catalog: Catalog
    status: Status
    overwritten: set[Value]
    origin: Origin
    lowered: list[Operation]  # The ops that the kernels stand for.
    last_write: Operation | None  # The block's latest write before them.
    groupings: dict[object, Any]  # The sorts of the block's later scatters; see gpu/grouping.py.
    written: dict[Value, Value] = field(default_factory=dict)  # Each tensor's latest contents.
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

    def latest(self, tensor: Value) -> Value:
        return self.written.get(tensor, tensor)

    @contextmanager
    def only_if(self, condition: Scalar | bool) -> Iterator[None]:
        """Run the kernels built inside only if the condition holds. Our driver skips the launch."""
        assert condition is not False, "kernels that can never run are not to be built"
        outer, self.condition = self.condition, self.condition & condition
        yield
        self.condition = outer

    @contextmanager
    def kernel(self, name: str, groups: Size, *extents: Poly) -> Iterator[Kernel]:
        """Build and dispatch a kernel. `extents` bound its addresses, and set their width."""
        is_plain = not self.machine.has_our_driver  # Then the module must guard itself.
        if is_plain and self.machine.is_gpu and self.machine.index_bits == 32:
            for extent in dict.fromkeys(extents):
                self.require_below(extent.on_host(), MAX_32_BIT_ELEMENTS, _OR_WIDER)
        flag = self.condition.to(I32) if is_plain and isinstance(self.condition, Scalar) else None
        kernel = Kernel(self, groups, extents)
        with kernel.building(), when(kernel.scalar(flag.value, I32).ne(0) if flag else True):
            yield kernel
        kernel.dispatch(name)
        self.catalog.work += [extent.static for extent in extents[:1]]

    def require_below(self, count: Size, limit: int, what: str) -> None:
        """Refuse the op, or fail the call if the count is dynamic, unless it is below the limit."""
        message = f"{self.origin.op}: there must be fewer than {limit} {what}"
        if isinstance(count, Scalar):
            require(count < limit, message)
        elif count >= limit:
            raise Declined(f"{message}; there are {count}")


class Kernel:
    def __init__(self, host: Host, groups: Size, extents: Sequence[Poly]) -> None:
        self.host, self.machine, self.groups = host, host.machine, groups
        self._unknown = dict.fromkeys(extent for extent in extents if extent.static is None)
        self._is_huge = any((extent.static or 0) >= MAX_32_BIT_ELEMENTS for extent in extents)
        fits = not self._is_huge and (self.machine.index_bits == 32 or not self._unknown)
        self.word, self._passed = (U32, I32) if self.machine.is_gpu and fits else (U64, I64)
        self._arguments: dict[tuple[Value, str], Value] = {}  # By the host's value, and the type.
        self._tied: dict[Value, bool] = {}  # True for a borrowed tensor: tied, but only read.
        self._buffers: dict[Value, Buffer] = {}
        self._scalars: dict[tuple[Value, DType], Scalar] = {}
        self._numbers: dict[int, Value] = {}
        self._on_host = builder.ir().InsertionPoint.current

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
            if self.machine.family is Family.SPIRV and self.host.status.halt in self._tied:
                # Constant indices can fold all else away, and Metal needs a buffer in each kernel.
                with when((self.group | self.thread).eq(0)):
                    self._status(self.host.status.halt)[STATUS_WORDS - 1] = 0
            builder.op("func.return")

    def _begin(self) -> None:
        def grid(what: str, axis: int) -> Scalar:
            name, dimension = f"stream.dispatch.workgroup.{what}", builder.integer(axis, "index")
            return Scalar.of(name, [], INDEX, dimension=dimension).to(self.word)

        self.group = grid("id", 0)
        self._at_entry = builder.ir().InsertionPoint(self.group.value.owner)
        if self.machine.family is Family.SPIRV:
            self.group += grid("id", 1) * grid("count", 0)
        self.thread = self.number(0)
        if self.machine.is_gpu:
            along_x = builder.attribute("#gpu.dim<x>")
            self.thread = Scalar.of("gpu.thread_id", [], INDEX, dimension=along_x).to(self.word)

    def each_width(self) -> Iterator[None]:
        """Build the caller's loop body once for each width of address that a call may need."""
        if self.word == U32 or self._is_huge:
            yield
            return
        each = [self.wide_size(extent) < MAX_32_BIT_ELEMENTS for extent in self._unknown]
        fits, group, thread = reduce(Scalar.__and__, each), self.group, self.thread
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

    def wide_size(self, size: Size | Poly) -> Scalar:
        """Pass a size in as a signed 64-bit scalar, to compare indices with."""
        return as_scalar(Poly.of(size).evaluate(lambda atom: self.scalar(atom, I64)), I64)

    def scalar(self, value: Value, dtype: DType) -> Scalar:
        """Pass a scalar from the host into this kernel."""
        if (value, dtype) not in self._scalars:
            own = BY_BUILTIN[str(value.type)]
            with self._at_entry:
                if known := made_by(value, "arith.constant"):
                    scalar = Scalar.of(known.name, [], own, **attributes(known)).to(dtype)
                elif own == INDEX:
                    passed = self._argument(value, self._passed.builtin)
                    scalar = Scalar(passed, self._passed).to(dtype)
                else:
                    scalar = Scalar(self._argument(value, own.builtin), dtype)
            self._scalars[value, dtype] = scalar
        return self._scalars[value, dtype]

    def argument(self, number: int) -> Scalar:
        """Pass a constant as an argument, so that kernels which differ only in it are merged."""
        with self._on_host:
            on_host = self._numbers.setdefault(number, constant(number, I32).value)
        return Scalar(self._argument(on_host, "i32"), U32)

    def _argument(self, value: Value, kind: str) -> Value:
        if (value, kind) not in self._arguments:
            location = self._function.location
            self._arguments[value, kind] = self._block.add_argument(builder.type(kind), location)
        return self._arguments[value, kind]

    def read(self, tensor: Tensor | Load, lanes: int = 1, *, as_floats: bool = False) -> Buffer:
        """Bind a tensor. On a GPU, each access to it is to `lanes` elements."""
        value, lanes = self.host.latest(tensor.value), lanes if self.machine.is_gpu else 1
        if value in self.host.overwritten:
            # Tying it to a result, though it is unchanged, orders this kernel before the write.
            self._tied.setdefault(value, True)
        if value not in self._buffers:
            word = (F32, 1) if as_floats else word_of(tensor.dtype, lanes)
            memref = f"memref<?x{builder.scalar_type(*word)}, strided<[1], offset: ?>>"
            with self._at_entry:
                # Nothing reads the length, so it need only be large enough.
                start, length = index_value(0), index_value(2 ** (self._passed.bits // 2 + 15) - 1)
                if self.machine.family is Family.SPIRV:
                    # IREE may add to the offset, but lowers this layout only if it is not just 0.
                    start = opaque(start)
                operands = [self._argument(value, _BINDING), start, length]
                span = builder.value("stream.binding.subspan", operands, memref)
            self._buffers[value] = Buffer(self.machine, span, tensor.dtype, lanes)
        assert self._buffers[value].lanes == lanes, "a buffer is accessed at one width"
        return replace(self._buffers[value], dtype=tensor.dtype)

    def write(self, tensor: Tensor | Load, lanes: int = 1, *, as_floats: bool = False) -> Buffer:
        """Bind a tensor that this kernel changes in place, or makes if it is new."""
        self._tied[self.host.latest(tensor.value)] = False
        return self.read(tensor, lanes, as_floats=as_floats)

    def shared(self, count: int, dtype: DType = U32) -> Buffer:
        """Allocate memory that the threads of a group share."""
        memref = f"memref<{count}xi{dtype.bits}, #gpu.address_space<workgroup>>"
        with self._at_entry:
            value = builder.op("memref.alloc", [[], []], [memref]).result
        return Buffer(self.machine, value, dtype, is_shared=True)

    def barrier(self) -> None:
        builder.op("gpu.barrier")

    def shuffled(self, value: Scalar, distance: Scalar) -> Scalar:
        """Return `value` as the SIMD lane has it whose number is ours xor `distance`."""
        bits = value.bits()
        if value.dtype.bits == 64:
            halves = [self.shuffled(half.to(U32), distance) for half in (bits, bits >> 32)]
            return paired(*halves).bits_as(value.dtype)
        width = constant(1 << self.machine.simd_bits, I32)
        operands = [x.value for x in (bits, distance.to(U32), width)]
        mode = {"mode": builder.attribute("#gpu.shuffle_mode<xor>")}
        shuffle = builder.op("gpu.shuffle", operands, [bits.value.type, "i1"], mode)
        return Scalar(shuffle.results[0], U32).bits_as(value.dtype)

    def fence(self) -> None:
        """Make this core's earlier stores visible to the others, also those past the cache."""
        builder.op("llvm.fence", [], [], {"ordering": _SEQ_CST})

    def _status(self, value: Value) -> Buffer:
        self._tied.setdefault(value, True)
        return self.read(STATUS.with_value(value))

    def is_running(self) -> Scalar:
        """Return whether no check has failed so far."""
        return self._status(self.host.status.halt)[0].eq(0)

    def fail(self, check: Check, value: Scalar) -> None:
        """Halt the program. The first thread to do so writes the report."""
        faults, limit = self.host.catalog.faults, Poly.of(check.limit)
        number = faults.setdefault((check.fault, limit.static), len(faults) + 1)
        halt, report = self._status(self.host.status.halt), self._status(self.host.status.report)
        with when(halt.atomic(Combine.MAXIMUM, 0, constant(1, U32)).eq(0)):
            report[FAULT_WORD] = number
            for word, wide in ((VALUE_WORD, value.to(I64)), (LIMIT_WORD, self.wide_size(limit))):
                report[word], report[word + 1] = wide.to(U32), (wide >> 32).to(U32)

    def dispatch(self, name: str) -> None:
        host = self.host
        new = [value for value in self._tied if made_by(value, "tensor.empty")]
        tied = [value for value in self._tied if value not in new]
        if not tied:
            # IREE merges equal dispatches, even if their results are then written in place.
            serial = constant(builder.serial(), I32).value
            # It would hoist one that reads only constants, to run it on the CPU as it compiles.
            self._argument(barrier(serial), "i32")
        if self.machine.family is Family.SPIRV:
            _avoid_wide_division(self._function)
        for value in new:  # New tensors are no operands, and their arguments come last.
            early = self._arguments.pop((value, _BINDING))
            early.replace_all_uses_with(self._block.add_argument(early.type, early.location))
            self._block.erase_argument(early.arg_number)
        operands = [
            Scalar(value, INDEX).to(self._passed).value if str(value.type) == "index" else value
            for value, _ in self._arguments
        ]
        symbol, results = self._publish(name), [*tied, *new]
        sizes = {value: dynamic_sizes(tensor_of(value).shape) for value in self._buffers}
        segments = [
            [*map(index_value, self._grid())],
            operands,
            [size for value in operands for size in sizes.get(value, ())],
            [size for value in results for size in sizes[value]],
        ]
        places = [*map(operands.index, tied), *[-1] * len(new)]
        settings = {
            "entry_points": [builder.ir().SymbolRefAttr.get([symbol, symbol])],
            "tied_operands": [builder.integer(place, "index") for place in places],
            BORROWED: builder.integers([int(self._tied[value]) for value in tied]),
        }
        types = [value.type for value in results]
        operation = builder.op("flow.dispatch", segments, types, settings)
        after = {old: new for old, new in zip(results, operation.results) if not self._tied[old]}
        host.written |= after | {key: after.get(old, old) for key, old in host.written.items()}
        host.kernels.append(name)
        host.dispatches.append(operation)

    def _grid(self) -> list[Size]:
        # Rows of a grid are equally long, so every kernel copes with spare groups.
        groups = larger(self.groups, 1)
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
        self._function.attributes["function_type"] = builder.signature(self._block.arguments.types)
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
            builder.annotate(operation, {"sym_name": symbol})
        builder.annotate(self._executable, {"sym_visibility": "private"})
        self._export.attributes["function_ref"] = builder.ir().FlatSymbolRefAttr.get(symbol)
        with builder.region(self._export, [builder.type("index")] * 2) as block:
            builder.op("stream.return", [*block.arguments, index_value(1)])
        return symbol


def _avoid_wide_division(function: Operation) -> None:
    """Remove 64-bit division from a kernel, since it is very slow on Apple GPUs."""
    for division in builder.visit(ops_named(function, "arith.divui")):
        if str(division.result.type) == "i64":
            number, divisor = (Scalar(value, U64) for value in division.operands)
            builder.replace_op(division, _divide(number, divisor).value)


def _divide(number: Scalar, divisor: Scalar) -> Scalar:
    by = known_number(divisor.value) or 0
    if by > 0 and by.bit_count() == 1:
        return number >> by.bit_length() - 1
    narrow = (number.to(U32) // divisor.to(U32).max(1)).to(U64)
    is_wide = ((number | divisor) >> 32).ne(0)
    return choose(is_wide, lambda: [_long_division(number, divisor)], [narrow])[0]


def _long_division(number: Scalar, divisor: Scalar) -> Scalar:
    """Shift the number's bits out of the top of `bits`, and those of the quotient in."""
    first, state = constant(0, U32), [number, number.like(0)]
    for _ in for_range(first, 64, 1, state):
        bits, rest = state
        rest = rest << 1 | bits >> 63
        fits = rest >= divisor
        state[:] = bits << 1 | fits.to(U64), fits.select(rest - divisor, rest)
    return state[0]
