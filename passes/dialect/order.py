"""Orders elements as eager does. It compares their bits, so fast math cannot change it."""

from collections.abc import Callable
from dataclasses import dataclass

from ..ir import DType, Scalar
from ..ir.control import Scalars, repeat_until
from ..ir.dtypes import U32, U64
from ..ir.scalar import INFINITY_BITS


def key_type(dtype: DType) -> DType:
    return U64 if dtype.bits == 64 else U32


@dataclass(frozen=True)
class Order:
    """A sort order. -0.0 and 0.0 tie, as do all NaNs, which are greatest unless `nan_is_least`."""

    descending: bool = False
    nan_is_least: bool = False

    def key(self, element: Scalar) -> Scalar:
        """Map an element to an unsigned integer that is less for an earlier element."""
        dtype = element.dtype
        key, sign, ones = element.bits().to(key_type(dtype)), 1 << dtype.bits - 1, 2**dtype.bits - 1
        if dtype.is_float:
            magnitude = key & sign - 1
            number = (key < sign).select(magnitude + sign, sign - magnitude)
            key = element.is_nan().select(key.like(0 if self.nan_is_least else ones), number)
        elif dtype.is_signed:
            key ^= sign
        return key ^ ones if self.descending else key


ASCENDING = Order()


def equal(one: Scalar, other: Scalar) -> Scalar:
    same = ASCENDING.key(one).eq(ASCENDING.key(other))
    return same & ~one.is_nan() if one.dtype.is_float else same


def goes_after(value: Scalar, edge: Scalar, *, right: bool, by_bits: bool = True) -> Scalar:
    """Return whether `searchsorted` goes right at this edge. Eager does so at any NaN."""
    if value.dtype.is_integer or (value.dtype.is_float and not by_bits):
        return ~(edge > value if right else edge >= value)
    if not value.dtype.is_float:
        key, limit = ASCENDING.key(value), ASCENDING.key(edge)
        return key >= limit if right else key > limit
    # The edges that stop the search are one range of ranks, which is worked out once for a value.
    first = _rank(value) + int(right)
    count = value.is_nan().select(first.like(0), INFINITY_BITS[value.dtype] + 1 - first)
    return _rank(edge) - first >= count


def _rank(number: Scalar) -> Scalar:
    """Return the float's magnitude as an integer, negated if it is negative."""
    bits, sign = number.bits().to(key_type(number.dtype)), 1 << number.dtype.bits - 1
    return (bits < sign).select(bits, sign - bits)


def bisect(length: Scalar, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """Return the first position that `is_before` fails for. The length must not be zero."""

    def halve(span: Scalars) -> tuple[Scalar, Scalars]:
        low, high = span
        middle = low + (high - low >> 1)
        goes_on = is_before(middle)
        low, high = goes_on.select(middle + 1, low), goes_on.select(high, middle)
        return low >= high, [low, high]

    return repeat_until([length.like(0), length], halve)[0]


def bisect_unrolled(zero: Scalar, length: int, is_before: Callable[[Scalar], Scalar]) -> Scalar:
    """Take the steps of `bisect` with no loop, so that the loads of several searches overlap."""
    low, high = zero, zero.like(length)
    for _ in range((length + 1).bit_length() - 1):
        middle = low + high >> 1
        goes_on = is_before(middle)
        low, high = goes_on.select(middle + 1, low), goes_on.select(high, middle)
    if (length + 1).bit_count() > 1:  # One position is left in some searches.
        low = ((low < high) & is_before(low.min(length - 1))).select(high, low)
    return low
