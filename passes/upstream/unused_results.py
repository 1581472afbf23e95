"""IREE 3.14 puts a result of a sort that nothing reads on the stack, however large it is."""

from ..dialect.hints import Hint, marked
from ..ir import linalg
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor
from .inlined_producers import hidden_zero


def also_reading(tensor: Tensor, other: Tensor) -> Tensor:
    """A copy of `tensor` that seems to depend on `other`, which has the same shape."""

    def element(own: Scalar, unwanted: Scalar) -> Scalar:
        bits, zero = own.bits(), hidden_zero([unwanted.bits()])
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.elementwise(element, tensor.dtype, tensor, other), Hint.GUARD)
