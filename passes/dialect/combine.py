"""Defines how a write or a reduction combines two values."""

import math
from enum import StrEnum

from ..ir import DType, Scalar
from ..ir.dtypes import BOOL, F32, I32, U32, U64, signed
from ..ir.scalar import INFINITY_BITS, constant

_NO_EXPONENTIALS = 0xFF80_0000  # The pair of minus infinity and zero.


class Combine(StrEnum):
    REPLACE = "replace"
    ADD = "add"
    MULTIPLY = "multiply"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    # Only for reductions, of `paired` float32s: a maximum, and the sum of `exp(x - maximum)`.
    SUM_EXP = "sum_exp"

    def on(self, dtype: DType) -> "Combine":
        """Return the combination to use for `dtype`: bools add as `or` and multiply as `and`."""
        logical = {Combine.ADD: Combine.MAXIMUM, Combine.MULTIPLY: Combine.MINIMUM}
        return logical.get(self, self) if dtype == BOOL else self

    def identity(self, dtype: DType) -> int | float:
        low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
        others = {Combine.MULTIPLY: 1, Combine.MAXIMUM: low, Combine.MINIMUM: high}
        return _NO_EXPONENTIALS if self is Combine.SUM_EXP else others.get(self, 0)

    def start(self, dtype: DType) -> Scalar:
        """Return the identity as a scalar, of the type that totals are kept in."""
        return constant(self.identity(dtype), accumulator_of(dtype))

    def apply(self, old: Scalar, new: Scalar) -> Scalar:
        if self is Combine.REPLACE:
            return new
        if self is Combine.ADD:
            return old + new
        if self is Combine.MULTIPLY:
            return old * new
        if self is Combine.SUM_EXP:
            return _sum_exp(*unpaired(old), *unpaired(new))
        largest = self is Combine.MAXIMUM
        if old.dtype == BOOL:
            return old | new if largest else old & new
        if not old.dtype.is_float:
            return old.max(new) if largest else old.min(new)
        ranks = _rank(old, largest), _rank(new, largest)
        wins = ranks[1] > ranks[0] if largest else ranks[1] < ranks[0]
        return wins.select(new.bits(), old.bits()).bits_as(old.dtype)


# By the names that PyTorch's ops, and their `reduce` arguments, have for them.
REDUCTIONS: dict[str | None, Combine] = {
    None: Combine.REPLACE,
    **dict.fromkeys(["add", "sum", "mean"], Combine.ADD),
    **dict.fromkeys(["multiply", "prod"], Combine.MULTIPLY),
    **dict.fromkeys(["amax", "max"], Combine.MAXIMUM),
    **dict.fromkeys(["amin", "min"], Combine.MINIMUM),
}


def accumulator_of(dtype: DType) -> DType:
    """Return the type that running totals are kept in."""
    if dtype.bits >= 32:
        return dtype
    return F32 if dtype.is_float or dtype.is_float8 else I32 if dtype.is_signed else U32


def paired(first: Scalar, second: Scalar) -> Scalar:
    """Pack two 32-bit numbers into a uint64."""
    return first.bits().to(U64) | second.bits().to(U64) << 32


def unpaired(pair: Scalar) -> tuple[Scalar, Scalar]:
    return pair.to(U32).bits_as(F32), (pair >> 32).to(U32).bits_as(F32)


def _sum_exp(top: Scalar, total: Scalar, other_top: Scalar, other_total: Scalar) -> Scalar:
    """Add two sums of exponentials, rescaling the one that has the lower maximum."""
    gap = top.bits().eq(other_top.bits()).select(top.like(0), top - other_top)
    scale, rises = (-abs(gap)).math("exp"), other_top > top
    kept, scaled = rises.select(other_total, total), rises.select(total, other_total)
    return paired(rises.select(other_top, top), kept + scaled * scale)


def _rank(number: Scalar, nan_is_largest: bool) -> Scalar:
    """Map a float to an integer of the same order, with NaN winning. It is safe from fast math."""
    word = signed(number.dtype.bits)
    lowest, highest = word.limits
    bits = number.bits().seen_as(word)
    magnitude = bits & highest
    rank = (bits < 0).select(0 - magnitude, magnitude)
    is_number = magnitude <= INFINITY_BITS[number.dtype]
    return is_number.select(rank, highest if nan_is_largest else lowest)


def ordered_bits(number: Scalar, combine: Combine) -> Scalar:
    """Map a float to a signed integer of the same order, with NaN winning, to compare cheaply."""
    word = signed(number.dtype.bits)
    winner = word.limits[combine is Combine.MAXIMUM]
    return number.is_nan().select(constant(winner, word), _flipped(number.bits()))


def from_ordered_bits(key: Scalar, dtype: DType) -> Scalar:
    return _flipped(key).bits_as(dtype)


def _flipped(bits: Scalar) -> Scalar:
    """Invert all but the sign of a negative number. Done twice, it changes nothing."""
    word = signed(bits.dtype.bits)
    bits = bits.seen_as(word)
    return bits ^ (bits >> word.bits - 1 & word.limits[1])
