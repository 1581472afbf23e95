"""How a write joins an update to what its destination holds."""

import math
from enum import StrEnum

from ..ir.builder import Builder
from ..ir.dtypes import BF16, BOOL, F16, F32, F64, I32, U32, DType, signed
from ..ir.scalar import Scalar, constant

_INFINITY_BITS = {F16: 0x7C00, BF16: 0x7F80, F32: 0x7F80 << 16, F64: 0x7FF0 << 48}


class Combine(StrEnum):
    REPLACE = "replace"
    ADD = "add"
    MULTIPLY = "multiply"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"

    def on(self, dtype: DType) -> "Combine":
        """Bools add as `or` and multiply as `and`."""
        logical = {Combine.ADD: Combine.MAXIMUM, Combine.MULTIPLY: Combine.MINIMUM}
        return logical.get(self, self) if dtype == BOOL else self

    def identity(self, dtype: DType) -> int | float:
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        others = {Combine.MULTIPLY: 1, Combine.MAXIMUM: low, Combine.MINIMUM: high}
        return others.get(self, 0)

    def start(self, builder: Builder, dtype: DType) -> Scalar:
        """The running total of no elements of this dtype. Only -0.0 leaves every float as it is."""
        number = -0.0 if self is Combine.ADD and dtype.is_float else self.identity(dtype)
        return constant(
            builder, number, dtype if self is Combine.REPLACE else accumulator_of(dtype)
        )

    def apply(self, old: Scalar, new: Scalar) -> Scalar:
        if self is Combine.REPLACE:
            return new
        if self is Combine.ADD:
            return old + new
        if self is Combine.MULTIPLY:
            return old * new
        largest = self is Combine.MAXIMUM
        if old.dtype == BOOL:
            return old | new if largest else old & new
        if not old.dtype.is_float:
            return old.max(new) if largest else old.min(new)
        ranks = _rank(old, largest), _rank(new, largest)
        wins = ranks[1] > ranks[0] if largest else ranks[1] < ranks[0]
        return wins.select(new.bits(), old.bits()).bits_as(old.dtype)


def accumulator_of(dtype: DType) -> DType:
    """The type that running totals are kept in."""
    if dtype.bits >= 32:
        return dtype
    return F32 if dtype.is_float else I32 if dtype.is_signed else U32


def _rank(number: Scalar, nan_is_largest: bool) -> Scalar:
    """An integer that orders floats, NaN winning. Fast math cannot assume integers away."""
    word = signed(number.dtype.bits)
    lowest, highest = word.limits
    bits = number.bits().seen_as(word)
    magnitude = bits & highest
    rank = (bits < 0).select(0 - magnitude, magnitude)
    is_number = magnitude <= _INFINITY_BITS[number.dtype]
    return is_number.select(rank, highest if nan_is_largest else lowest)


def is_nan(number: Scalar) -> Scalar:
    return number.bits() << 1 > _INFINITY_BITS[number.dtype] << 1


def is_finite(number: Scalar) -> Scalar:
    return number.bits() << 1 < _INFINITY_BITS[number.dtype] << 1
