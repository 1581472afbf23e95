"""Attributes that say which part of a `tmi` op a piece of the portable form came from.

Only raising reads them. The IR means the same without them, and a scatter is still raised then,
but its index table is stored and its checks stay IREE's.
"""

from dataclasses import dataclass
from enum import StrEnum

from ..errors import Fault
from ..ir.bindings import Operation, Value, made_by, producer
from ..ir.builder import Builder
from ..ir.dtypes import I64, INDEX
from ..ir.scalar import Scalar, Size
from ..ir.tensor import Tensor
from ..plan import Axis
from .combine import Combine
from .encoding import Decoder, Encoder, Record
from .index import Rule
from .ops import Origin
from .order import ASCENDING, Order


class Hint(StrEnum):
    TABLE = "tmi.table"  # A scatter's index table, with `Lookups`.
    GATHER = "tmi.gather"  # With `Lookups`.
    COMBINE = "tmi.combine"  # A scatter's region or a reduction, with `Combiner`.
    REDUCE = "tmi.reduce"  # The last step of a reduction, with `Combiner`.
    OUTSIDE = "tmi.outside"  # The flags of the elements that fail a check, with `Range`.
    CHECK = "tmi.check"  # The assertion that no flag is set.
    SELECT = "tmi.select"  # With `Origin`, as are the next three.
    COMPUTE = "tmi.compute"
    COUNT = "tmi.count"  # The last step of counting a mask.
    SLOTS = "tmi.slots"  # The place of each set element of a mask.
    SCAN = "tmi.scan"  # With `Combiner`.
    SORT = "tmi.sort"  # With `Ordering`, as is the next.
    SEARCH = "tmi.search"
    SEGMENTS = "tmi.segment_reduce"  # With `Combiner`.
    PARTIAL = "tmi.partial"  # An earlier step of a reduction or a count.
    PADDED = "tmi.padded"  # A tensor with a spare position past each indexed dimension.
    UNPADDED = "tmi.unpadded"  # The slice that takes those positions off again.
    GUARD = "tmi.guard"  # A copy that is there only for IREE's sake.


@dataclass(frozen=True)
class Lookups:
    """The parts of an access that the op's own types and inputs do not give."""

    origin: Origin
    axes: tuple[Axis, ...]
    indices: tuple[Rule, ...] = ()
    deterministic: bool = False


@dataclass(frozen=True)
class Combiner:
    origin: Origin
    combine: Combine = Combine.ADD
    is_unsigned: bool = False
    dims: tuple[int, ...] | None = None  # Of a reduction that keeps others.


@dataclass(frozen=True)
class Ordering:
    origin: Origin
    order: Order = ASCENDING
    is_unsigned: bool = False
    right: bool = False


@dataclass(frozen=True)
class Range:
    """A check without its tensor. Dynamic bounds are the op's scalar inputs."""

    origin: Origin
    low: Size
    high: Size
    fault: Fault
    limit: Size
    active: Size = 1
    is_unsigned: bool = False


def mark(builder: Builder, operation: Operation, hint: Hint, record: object = None) -> None:
    ir = builder.ir
    operation.attributes[hint] = (
        ir.DictAttr.get(Encoder(builder, record).attributes) if record else ir.UnitAttr.get()
    )


def marked(tensor: Tensor, hint: Hint, record: object = None) -> Tensor:
    mark(tensor.builder, producer(tensor.value), hint, record)
    return tensor


def hinted_producer(value: Value, hint: Hint) -> Operation:
    """Return the op that defines `value`, if it has this hint; otherwise None."""
    operation = producer(value)
    return operation if operation is not None and hint in operation.attributes else None


def record_at(builder: Builder, operation: Operation, hint: Hint, kind: type[Record]) -> Record:
    sizes = [_size(builder, value) for value in operation.operands if str(value.type) == "i64"]
    return Decoder(builder, sizes).read(kind, operation.attributes[hint])


def _size(builder: Builder, number: Value) -> Value:
    cast = made_by(number, "arith.index_cast")
    return cast.operands[0] if cast else Scalar(builder, number, I64).to(INDEX).value
