"""Avoids vector gathers from strided slices, which IREE 3.14 cannot compile for the CPU.

It vectorizes no branch, so the address of such a read is taken through one.
"""

from ..ir.bindings import Block, Operation, body, operations
from ..ir.builder import Builder
from ..ir.control import choose
from ..ir.dtypes import INDEX
from ..ir.scalar import Scalar
from .inlined_producers import hidden_zero
from .provenance import may_have_gaps


def keep_strided_reads_scalar(builder: Builder, block: Block) -> None:
    generics = [op for op in operations(block) if op.name == "linalg.generic"]
    for inner in [op for generic in generics for op in operations(body(generic))]:
        is_read = inner.name == "tensor.extract" and len(inner.operands) > 1
        if is_read and may_have_gaps(inner.operands[0]):
            _address_through_a_branch(builder, inner)


def _address_through_a_branch(builder: Builder, read: Operation) -> None:
    """Take a read's address through a branch. The read stays outside, where IREE can fuse it."""
    with builder.before(read):
        coordinates = [Scalar(builder, at, INDEX) for at in list(read.operands)[1:]]
        zero = hidden_zero(coordinates)
        # All of them, since IREE drops the coordinate of a dimension of size 1.
        moved = choose(zero.eq(0), lambda: [at + zero for at in coordinates], coordinates)
    for number, at in enumerate(moved, 1):
        read.operands[number] = at.value
