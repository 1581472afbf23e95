"""Attributes that say which part of a `tmi` op a piece of the portable form came from.

Only raising reads them. The IR means the same without them, and a scatter is still raised then,
but its index table is stored and its checks stay IREE's.
"""

from dataclasses import dataclass
from enum import StrEnum

from ..ir import Operation, Scalar, Tensor, Value, builder
from ..ir.bindings import made_by, producer
from ..ir.dtypes import I64, INDEX
from ..ir.tensor import dynamic_sizes
from ..plan import Axis
from .access import Rule
from .combine import Combine
from .encoding import Decoder, Encoder
from .ops import Gather, Op, Origin, Scatter, Verify
from .order import ASCENDING, Order


class Hint(StrEnum):
    # These hold a `Note`.
    TABLE = "tmi.table"  # A scatter's index table.
    GATHER = "tmi.gather"
    COMBINE = "tmi.combine"  # A scatter whose region compares bits.
    REDUCE = "tmi.reduce"  # The last step of a reduction.
    SELECT = "tmi.select"
    COMPUTE = "tmi.compute"
    COUNT = "tmi.count"  # The last step of counting a mask.
    SLOTS = "tmi.slots"  # The place of each set element of a mask.
    SCAN = "tmi.scan"
    SORT = "tmi.sort"
    SEARCH = "tmi.search"
    SEGMENTS = "tmi.segment_reduce"
    # This marks the flags of the elements that fail a check, and holds the check's attributes.
    OUTSIDE = "tmi.outside"
    # These hold nothing.
    CHECK = "tmi.check"  # The assertion that no flag is set.
    PARTIAL = "tmi.partial"  # An earlier step of a reduction or a count.
    PADDED = "tmi.padded"  # A tensor with a spare position past each indexed dimension.
    UNPADDED = "tmi.unpadded"  # The slice that takes those positions off again.
    GUARD = "tmi.guard"  # A copy that is there only for IREE's sake.


@dataclass(frozen=True)
class Note:
    """The fields of a `tmi` op that the types and operands of its portable form do not give."""

    origin: Origin
    combine: Combine = Combine.ADD
    dims: tuple[int, ...] | None = None
    order: Order = ASCENDING
    right: bool = False
    deterministic: bool = False
    axes: tuple[Axis, ...] = ()
    indices: tuple[Rule, ...] = ()
    is_unsigned: bool = False  # Of the op's first operand.

    @classmethod
    def of(cls, op: Op) -> "Note":
        fields = {name: value for name, value in vars(op).items() if name in cls.__annotations__}
        if isinstance(op, Gather | Scatter):
            rules = tuple(index.rule for index in op.access.indices)
            return cls(**fields, axes=op.access.plan.axes, indices=rules)
        first = next(value for value in vars(op).values() if isinstance(value, Tensor))
        return cls(**fields, is_unsigned=first.dtype.is_unsigned)


def marked(tensor: Tensor, hint: Hint, op: Op | None = None) -> Tensor:
    """Put a hint, with what raising needs to know of `op`, on the op that gives `tensor`."""
    held = op and Encoder(op if hint is Hint.OUTSIDE else Note.of(op)).attributes
    producer(tensor.value).attributes[hint] = builder.to_attribute(held)
    return tensor


def hinted_producer(value: Value, hint: Hint) -> Operation:
    """Return the op that defines `value`, if it has this hint; otherwise None."""
    operation = producer(value)
    return operation if operation is not None and hint in operation.attributes else None


def note_at(operation: Operation, hint: Hint) -> Note:
    return Decoder([]).read(Note, operation.attributes[hint])


def check_at(flags: Operation, tensor: Tensor) -> Verify:
    """Return the check that these flags are of. Its dynamic bounds are their scalar inputs."""
    operands = [tensor.value, *dynamic_sizes(tensor.shape)]
    for number in [value for value in flags.operands if str(value.type) == "i64"]:
        cast = made_by(number, "arith.index_cast")
        operands.append(cast.operands[0] if cast else Scalar(number, I64).to(INDEX).value)
    return Decoder(operands).read(Verify, flags.attributes[Hint.OUTSIDE])
