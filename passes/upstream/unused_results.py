"""Keeps a sort's unread result in use. IREE 3.14 would put it on the stack, however large."""

from ..dialect.hints import Hint, marked
from ..ir import linalg
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor
from .inlined_producers import hidden_zero


def also_reading(tensor: Tensor, other: Tensor) -> Tensor:
    """Return a copy of `tensor` that seems to depend on `other`, which has the same shape."""

    def element(own: Scalar, unwanted: Scalar) -> Scalar:
        bits, zero = own.bits(), hidden_zero([unwanted.bits()])
        return (bits ^ zero.to(bits.dtype)).bits_as(tensor.dtype)

    return marked(linalg.elementwise(element, tensor.dtype, tensor, other), Hint.GUARD)
