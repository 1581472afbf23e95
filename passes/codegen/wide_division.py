"""Removes 64-bit division from our SPIR-V kernels, since it is very slow on Apple GPUs."""

from ..ir import Operation, Scalar, builder
from ..ir.bindings import ops_named
from ..ir.control import choose, for_range
from ..ir.dtypes import U32, U64
from ..ir.scalar import constant, known_number


def avoid_wide_division(function: Operation) -> None:
    for division in builder.visit(ops_named(function, "arith.divui")):
        if str(division.result.type) == "i64":
            number, divisor = (Scalar(value, U64) for value in division.operands)
            builder.replace_op(division, _divide(number, divisor).value)


def _divide(number: Scalar, divisor: Scalar) -> Scalar:
    by = known_number(divisor.value) or 0
    if by > 0 and by.bit_count() == 1:
        return number >> by.bit_length() - 1
    narrow = (number.to(U32) // divisor.to(U32).max(1)).to(U64)
    is_wide = ((number | divisor) >> 32).ne(0)
    return choose(is_wide, lambda: [_long_division(number, divisor)], [narrow])[0]


def _long_division(number: Scalar, divisor: Scalar) -> Scalar:
    """Shift the number's bits out of the top of `bits`, and those of the quotient in."""
    first, state = constant(0, U32), [number, number.like(0)]
    for _ in for_range(first, 64, 1, state):
        bits, rest = state
        rest = rest << 1 | bits >> 63
        fits = rest >= divisor
        state[:] = bits << 1 | fits.to(U64), fits.select(rest - divisor, rest)
    return state[0]
