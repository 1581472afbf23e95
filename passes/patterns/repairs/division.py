"""Repairs rounding division. torch-mlir takes integers through float32, and floors inexactly."""

from ...dialect.access import Check
from ...dialect.combine import accumulator_of
from ...emit.emitter import Emitter
from ...errors import Fault
from ...ir import DType, Operation, Scalar, Tensor, linalg
from ...ir.dtypes import I32
from ...ir.tensor import TensorLike
from ..registry import Tensors
from .common import pointwise, repair
from .narrow_dtypes import in_opmath

_ROUNDS = 3  # Each takes 22 bits or more off the quotient of a float remainder.


@repair("floor_divide", "floor_divide.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def div(
    emit: Emitter,
    op: Operation,
    dtype: DType,
    left: Tensor,
    right: TensorLike,
    mode: str | None = "floor",
) -> Tensor | Tensors:
    if not dtype.is_float:
        return _of_integers(emit, dtype, left, right, floor=mode == "floor", part=0)
    if mode != "floor":
        return in_opmath(emit, op)
    # A single divisor keeps its precision, and any other operand is rounded first.
    is_single = not isinstance(right, Tensor) or not right.rank
    divisor = right if is_single else linalg.converted(right, dtype)  # type: ignore[arg-type]
    operands = linalg.converted(left, dtype), divisor
    return pointwise(emit, _floor_quotient, *operands, common=accumulator_of(dtype), dtype=dtype)


@repair("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
@repair("fmod.Tensor", "fmod.Scalar")
def remainder(emit: Emitter, dtype: DType, left: TensorLike, right: TensorLike) -> Tensor:
    """Return what a division leaves. It has the divisor's sign, or for `fmod` the dividend's."""
    floor = emit.op == "remainder"
    if not dtype.is_float:
        return _of_integers(emit, dtype, left, right, floor=floor, part=1)

    def floored(dividend: Scalar, divisor: Scalar) -> Scalar:
        rest, divisor = _fmod(dividend, divisor), divisor.to(accumulator_of(dtype))
        return _lacks_sign_of(rest, divisor).select(rest + divisor, rest)

    return pointwise(emit, floored if floor else _fmod, left, right, common=dtype)


def _of_integers(
    emit: Emitter, dtype: DType, left: TensorLike, right: TensorLike, *, floor: bool, part: int
) -> Tensor:
    is_known = isinstance(right, int) and 0 < abs(right) <= dtype.limits[1]

    def element(dividend: Scalar, by: Scalar) -> Scalar:
        return dividend.divide(right if is_known else by, floor=floor)[part]  # type: ignore[arg-type]

    result = pointwise(emit, element, left, right, common=dtype)
    if not is_known and not result.is_empty:
        divisor = right if isinstance(right, Tensor) else emit.full([], right, dtype)
        zeros = pointwise(emit, lambda x: x.eq(0), divisor, common=dtype, dtype=I32)
        emit.check(Check(zeros, 0, 1, Fault(emit.op, "ZeroDivisionError", ""), 0, result.count()))
    return emit.compute(result)


def _fmod(dividend: Scalar, divisor: Scalar) -> Scalar:
    """Compute C's `fmod` in at least float32. A GPU's own is inexact; fused multiply-add is not."""
    dividend, divisor = (x.to(accumulator_of(x.dtype)) for x in (dividend, divisor))
    rest, size = abs(dividend), abs(divisor)
    for _ in range(_ROUNDS):
        rest = (-(rest / size + 0.5).math("floor")).math("fma", size, rest)
    rest = abs((rest < 0).select(rest + size, rest))
    return (abs(dividend) < size).select(dividend, _with_sign_of(rest, dividend))


def _floor_quotient(dividend: Scalar, divisor: Scalar) -> Scalar:
    """Divide as Python's `//` does, so that the quotient goes with the remainder."""
    rest, plain = _fmod(dividend, divisor), dividend / divisor
    near = (dividend - rest) / divisor
    near = _lacks_sign_of(rest, divisor).select(near - 1, near)
    whole = near.math("floor")
    whole = (near - whole > 0.5).select(whole + 1, whole)
    return divisor.eq(0).select(plain, whole.eq(0).select(_with_sign_of(abs(whole), plain), whole))


def _lacks_sign_of(rest: Scalar, divisor: Scalar) -> Scalar:
    return rest.ne(0) & (divisor < 0) ^ rest.ne(0) & (rest < 0)


def _with_sign_of(magnitude: Scalar, other: Scalar) -> Scalar:
    return (magnitude.bits() | other.bits() & 1 << other.dtype.bits - 1).bits_as(other.dtype)
