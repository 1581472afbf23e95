"""Keeps IREE 3.14 from cloning fills and casts into the dispatch that uses them.

If it cannot fuse them there, it allocates the whole tensor on the stack. A copy through an address
that does not fold keeps them apart.
"""

from ..dialect.hints import Hint, marked
from ..ir import linalg
from ..ir.dtypes import I32, INDEX
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor


def hard_to_inline(tensor: Tensor) -> Tensor:
    builder = tensor.builder

    def element() -> Scalar:
        coordinates = [linalg.position(builder, dim) for dim in range(tensor.rank)]
        zero = hidden_zero(coordinates)
        bits = tensor.element([at + zero for at in coordinates]).bits()
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.generate(builder, tensor.shape, tensor.dtype, [], element), Hint.GUARD)


def hidden_zero(coordinates: list[Scalar]) -> Scalar:
    """Return a zero that LLVM can fold and MLIR cannot: bit 1 of a square is never set."""
    number = sum(coordinates[1:], coordinates[0]).to(I32)
    return ((number * number) & 2).to(INDEX)
