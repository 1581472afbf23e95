"""Guards of the portable form that hide a zero from IREE 3.14, which LLVM then folds away."""

from ..dialect.hints import Hint, marked
from ..ir import Block, Scalar, Tensor, builder, linalg
from ..ir.bindings import body, operations
from ..ir.control import choose
from ..ir.dtypes import I32, INDEX
from .provenance import may_have_gaps


def hard_to_inline(tensor: Tensor) -> Tensor:
    """Copy a tensor through an address that does not fold.

    IREE clones fills and casts into the dispatch that uses them. If it cannot fuse them there, it
    allocates the whole tensor on the stack.
    """

    def element() -> Scalar:
        coordinates = [linalg.position(dim) for dim in range(tensor.rank)]
        zero = hidden_zero(coordinates)
        bits = tensor.element([at + zero for at in coordinates]).bits()
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.generate(tensor.shape, tensor.dtype, [], element), Hint.GUARD)


def hidden_zero(coordinates: list[Scalar]) -> Scalar:
    """Return a zero that LLVM can fold and MLIR cannot: bit 1 of a square is never set."""
    number = sum(coordinates[1:], coordinates[0]).to(I32)
    return ((number * number) & 2).to(INDEX)


def also_reading(tensor: Tensor, other: Tensor) -> Tensor:
    """Return a copy of `tensor` that seems to depend on `other`, which has the same shape.

    IREE would put a sort's unread result on the stack, however large.
    """

    def element(own: Scalar, unwanted: Scalar) -> Scalar:
        bits, zero = own.bits(), hidden_zero([unwanted.bits()])
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.elementwise(element, tensor.dtype, tensor, other), Hint.GUARD)


def keep_strided_reads_scalar(block: Block) -> None:
    """Take the address of each read from a strided slice through a branch.

    IREE cannot compile a vector gather from such a slice for the CPU, and vectorizes no branch.
    The read stays outside the branch, where IREE can fuse it.
    """

    def through_a_branch(coordinates: list[Scalar]) -> list[Scalar]:
        zero = hidden_zero(coordinates)
        # All of them, since IREE drops the coordinate of a dimension of size 1.
        return choose(zero.eq(0), lambda: [at + zero for at in coordinates], coordinates)

    generics = [op for op in operations(block) if op.name == "linalg.generic"]
    reads = [op for g in generics for op in operations(body(g)) if op.name == "tensor.extract"]
    for read in builder.visit(reads):
        coordinates = [Scalar(at, INDEX) for at in read.operands[1:]]
        if coordinates and may_have_gaps(read.operands[0]):
            for number, at in enumerate(through_a_branch(coordinates), 1):
                read.operands[number] = at.value
