"""Detours that plain IREE cannot see through, where its own shortcut would not compile."""

from ..ir import linalg
from ..ir.bindings import Block, Operation, body, operations
from ..ir.builder import Builder
from ..ir.control import choose
from ..ir.dtypes import I32, INDEX
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor
from .origins import may_have_gaps


def hard_to_inline(tensor: Tensor) -> Tensor:
    """IREE makes a uniform or widened tensor on its reader's stack, unless it can fuse the two."""
    builder = tensor.builder

    def element() -> Scalar:
        coordinates = [linalg.position(builder, dim) for dim in range(tensor.rank)]
        zero = _hidden_zero(coordinates)
        bits = tensor.element([at + zero for at in coordinates]).bits()
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return linalg.generate(builder, tensor.shape, tensor.dtype, [], element)


def keep_strided_reads_scalar(builder: Builder, block: Block) -> None:
    """IREE cannot compile a vector gather from a strided slice, and vectorizes no branch."""
    generics = [op for op in operations(block) if op.name == "linalg.generic"]
    for inner in [op for generic in generics for op in operations(body(generic))]:
        is_read = inner.name == "tensor.extract" and len(inner.operands) > 1
        if is_read and may_have_gaps(inner.operands[0]):
            _address_through_a_branch(builder, inner)


def _address_through_a_branch(builder: Builder, read: Operation) -> None:
    """The read itself stays outside, where IREE can still fuse its table's producer into it."""
    with builder.before(read):
        coordinates = [Scalar(builder, at, INDEX) for at in list(read.operands)[1:]]
        zero = _hidden_zero(coordinates)
        # All of them, since IREE drops the coordinate of a dimension of size 1.
        moved = choose(zero.eq(0), lambda: [at + zero for at in coordinates], coordinates)
    for number, at in enumerate(moved, 1):
        read.operands[number] = at.value


def _hidden_zero(coordinates: list[Scalar]) -> Scalar:
    """Bit 1 of a square is never set. LLVM knows that, and MLIR does not."""
    number = sum(coordinates[1:], coordinates[0]).to(I32)
    return ((number * number) & 2).to(INDEX)
