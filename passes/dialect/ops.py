"""Defines the ops as records. `place` writes one into the IR, and `read` gets it back.

They print in MLIR's generic form; docs/dialect.md has an example of each.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar

from ..errors import Declined
from ..ir import Operation, Size, Tensor, Value, builder
from ..ir.bindings import producer
from ..ir.dtypes import I64, U16
from ..ir.scalar import product
from .access import Access, Check
from .combine import Combine
from .encoding import Decoder, Encoder
from .order import Order

PREFIX = "tmi."
WORD_BITS = 16  # Elements of a mask to a word, when packed.
MAX_SHARES = 1024  # Groups that a mask is divided among.

OPS: dict[str, type[Op]] = {}

KERNEL_PREFIX = "tmi_"  # The names of the kernels that these ops become start with it.


@dataclass(frozen=True)
class Origin:
    """The op of the user's program that one of ours is a part of."""

    op: str = "copy"  # For messages and the names of kernels.
    remark: int | None = None  # Its place among the module's remarks.


@dataclass(frozen=True)
class Op:
    name: ClassVar[str]
    origin: Origin

    def __init_subclass__(cls, name: str = "") -> None:
        if name:
            cls.name = PREFIX + name
            OPS[cls.name] = cls

    def results(self) -> tuple[Tensor, ...]:
        """Return tensors that have the results' types and sizes."""
        return ()


@dataclass(frozen=True)
class Verify(Op, name="check"):
    """Fails the call unless every element of a tensor is in a range."""

    check: Check

    def checks(self) -> tuple[Check | None, ...]:
        return (self.check,)


@dataclass(frozen=True, kw_only=True)
class Lazy(Op):
    """An op that is fused into the kernel that uses it, unless it is pinned to its own."""

    pinned: bool = False


@dataclass(frozen=True)
class Compute(Lazy, name="compute"):
    """Gives its operand, and has a kernel of ours do the elementwise work that makes it."""

    values: Tensor

    def results(self) -> tuple[Tensor, ...]:
        return (self.values,)


@dataclass(frozen=True)
class Result(Compute, name="result"):
    """A function's result, which must share its buffer with nothing."""


@dataclass(frozen=True)
class Gather(Lazy, name="gather"):
    """Gives the elements of `source` that the access points at."""

    source: Tensor
    access: Access

    def results(self) -> tuple[Tensor, ...]:
        return (replace(self.source, value=None, shape=self.access.plan.shape),)

    def checks(self) -> tuple[Check | None, ...]:
        return self.access.checks(self.origin.op, self.source.shape)


@dataclass(frozen=True)
class Reduce(Lazy, name="reduce"):
    """Combines the elements along `dims`, or along all dimensions. The result lacks those.

    With `parts`, each row is cut into that many, and the result has a first dimension for them.
    """

    values: Tensor
    combine: Combine
    dims: tuple[int, ...] | None = None
    parts: Size | None = None

    @property
    def reduced(self) -> tuple[int, ...]:
        return tuple(range(self.values.rank)) if self.dims is None else self.dims

    @property
    def length(self) -> Size:
        """The number of elements in one row."""
        return product([self.values.shape[dim] for dim in self.reduced])

    def results(self) -> tuple[Tensor, ...]:
        kept = [size for dim, size in enumerate(self.values.shape) if dim not in self.reduced]
        shape = (*kept,) if self.parts is None else (self.parts, *kept)
        return (replace(self.values, value=None, shape=shape),)


@dataclass(frozen=True)
class View:
    """A strided part of a tensor. With no strides it is the whole, in order, under this shape."""

    shape: tuple[Size, ...]
    offset: Size = 0
    strides: tuple[Size, ...] | None = None


@dataclass(frozen=True)
class Write(Op):
    """Gives `target`, its first operand, with changes. They go to `view`, if there is one."""

    target: Tensor
    view: View | None
    values: Tensor

    @property
    def shape(self) -> tuple[Size, ...]:
        """The shape of the part that is written."""
        return (self.view or self.target).shape

    @property
    def is_strided(self) -> bool:
        return self.view is not None and self.view.strides is not None

    def retargeted(self, target: Tensor) -> Self:
        """Return this write for a target that has the same elements under another shape."""
        is_same = self.view is None and target.value == self.target.value
        view = None if is_same else self.view or View(self.shape)
        return replace(self, target=replace(target, dtype=self.target.dtype), view=view)

    def results(self) -> tuple[Tensor, ...]:
        return (self.target,)


@dataclass(frozen=True)
class Assign(Write, name="assign"):
    """Writes `values` everywhere, or where the mask is set."""

    mask: Tensor | None = None


@dataclass(frozen=True)
class Scatter(Write, name="scatter"):
    """Combines `values`, which have the plan's shape, with what the access points at."""

    access: Access
    combine: Combine
    deterministic: bool = False
    is_temporary: bool = False  # A call that fails throws the target away.

    def checks(self) -> tuple[Check | None, ...]:
        return self.access.checks(self.origin.op, self.shape)


@dataclass(frozen=True)
class Count(Op, name="count"):
    """Counts the set elements of a mask. The other two results are only for `tmi.compact`."""

    mask: Tensor
    words: Size  # The length of the mask when packed.

    def results(self) -> tuple[Tensor, ...]:
        """Return the total, the packed mask, and the count before each group's share of it."""
        shapes = ((), I64), ((self.words,), U16), ((MAX_SHARES,), I64)
        return tuple(Tensor(None, dtype, shape) for shape, dtype in shapes)


@dataclass(frozen=True)
class Compact(Write, name="compact"):
    """Fills the vector `target`, from its start, with the values where a counted mask is set."""

    packed: Tensor
    offsets: Tensor


@dataclass(frozen=True)
class Sort(Op, name="sort"):
    """Sorts stably along `dim`, and gives the first `keep` keys with their old positions."""

    keys: Tensor
    dim: int
    keep: Size
    order: Order

    def results(self) -> tuple[Tensor, ...]:
        shape = (*self.keys.shape[: self.dim], self.keep, *self.keys.shape[self.dim + 1 :])
        values = replace(self.keys, value=None, shape=shape)
        return values, replace(values, dtype=I64)


@dataclass(frozen=True)
class Scan(Op, name="scan"):
    """Combines each element with all before it along `dim`."""

    values: Tensor
    dim: int
    combine: Combine = Combine.ADD

    def results(self) -> tuple[Tensor, ...]:
        return (self.values,)


@dataclass(frozen=True)
class Search(Lazy, name="search"):
    """Finds where each value belongs in a sorted row: before its equals, or with `right` after.

    `edges` is one row, or has a row for each row of the values.
    """

    edges: Tensor
    values: Tensor
    right: bool = False

    def results(self) -> tuple[Tensor, ...]:
        return (replace(self.values, value=None, dtype=I64),)


@dataclass(frozen=True)
class SegmentReduce(Op, name="segment_reduce"):
    """Row `s` combines `values[starts[s]:ends[s]]`. The segments are in order, and disjoint."""

    values: Tensor
    starts: Tensor
    ends: Tensor
    combine: Combine

    def results(self) -> tuple[Tensor, ...]:
        shape = (*self.starts.shape, *self.values.shape[1:])
        return (replace(self.values, value=None, shape=shape),)


Kind = TypeVar("Kind", bound=Op)


def create(op: Op) -> Operation:
    encoded, types = Encoder(op), [builder.tensor_type(t.shape, t.dtype) for t in op.results()]
    return builder.op(op.name, encoded.operands, types, encoded.attributes)


def place(op: Op) -> list[Tensor]:
    return [*map(Tensor.with_value, op.results(), create(op).results)]


def is_a(operation: Operation | None, kind: type[Op]) -> bool:
    return operation is not None and issubclass(OPS.get(operation.name, object), kind)


def among(operations: Iterable[Operation], kind: type[Op] = Op) -> list[Operation]:
    return [operation for operation in operations if is_a(operation, kind)]


def read(operation: Operation | None, kind: type[Kind]) -> Kind | None:
    """Return the record of `operation`, if it is an op of this kind."""
    if operation is None or not is_a(operation, kind):
        return None
    try:
        op = Decoder(operation.operands).read(OPS[operation.name], operation.attributes)
    except Declined as reason:
        raise Declined(f"{operation.name}: {reason}", operation.location) from None
    assert isinstance(op, kind)
    return op


def read_producer(value: Value, kind: type[Kind]) -> Kind | None:
    """Return the record of the op that gives `value`."""
    return read(producer(value), kind)


def pin(operation: Operation) -> None:
    if is_a(operation, Lazy):
        operation.attributes["pinned"] = builder.to_attribute(True)
