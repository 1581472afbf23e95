"""Repairs elementwise ops in which torch-mlir loses a NaN, a sign, a promotion or digits."""

import math

from ...dialect.combine import accumulator_of
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Operand, Operation, Scalar, Tensor, linalg
from ...ir.dtypes import BOOL, C64, F32, F64, I32, I64, unsigned
from ...ir.tensor import TensorLike, common_dtype
from ..registry import Tensors
from .common import pointwise, repair
from .narrow_dtypes import in_opmath

Limit = TensorLike | None

_COMPARISONS = {"eq": Scalar.eq, "ne": Scalar.ne} | {
    name: getattr(Scalar, f"__{name}__") for name in ("lt", "le", "gt", "ge")
}
# By the last word of the op's name.
_BITWISE = {"and": Scalar.__and__, "or": Scalar.__or__, "xor": Scalar.__xor__}
_PLAIN = (1, 2, 3, -1, 0.5, -0.5)  # MLIR turns these powers into products and roots.
# Their sum is pi/2. The first three are short enough for a product with them to be exact.
_QUARTER_TURN = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12)


@repair(*(f"{name}.{kind}" for name in _COMPARISONS for kind in ("Tensor", "Scalar")))
def compare(emit: Emitter, left: Tensor, right: TensorLike) -> Tensor:
    """Compare in the promoted dtype. torch-mlir takes the left one, so `True >= -2` is false."""
    common = common_dtype(left, right)
    if common in (I32, I64) and left.dtype == common == getattr(right, "dtype", common):
        raise Declined("no operand is promoted")
    return pointwise(emit, _COMPARISONS[emit.op], left, right, common=common, dtype=BOOL)


@repair("logical_and", "logical_or", "logical_xor", "logical_not")
@repair("bitwise_or.Scalar", "bitwise_xor.Scalar", "__or__.Scalar", "__xor__.Scalar")
def bitwise(emit: Emitter, dtype: DType, left: Tensor, right: TensorLike | None = None) -> Tensor:
    """Lower the logical ops, and `or` and `xor` with a number, which torch-mlir does not take."""
    if right is None:
        return pointwise(emit, Scalar.__invert__, left, common=dtype)
    return pointwise(emit, _BITWISE[emit.op.strip("_").split("_")[-1]], left, right, common=dtype)


@repair("isnan")
def isnan(emit: Emitter, tensor: Tensor) -> Tensor:
    return pointwise(emit, Scalar.is_nan, tensor, common=tensor.dtype, dtype=BOOL)


@repair("clamp", "clamp.Tensor", "hardtanh")
@repair("maximum", "max.other", "clamp_min", "clamp_min.Tensor", operands="tensor low")
@repair("minimum", "min.other", "clamp_max", "clamp_max.Tensor", operands="tensor high")
def clamp(
    emit: Emitter, dtype: DType, tensor: Tensor, low: Limit = None, high: Limit = None
) -> Tensor:
    """Clamp, and keep a NaN, which torch-mlir turns into a bound."""
    steps = [(step, x) for step, x in [(Scalar.max, low), (Scalar.min, high)] if x is not None]

    def element(number: Scalar, *bounds: Scalar) -> Scalar:
        for (step, _), bound in zip(steps, bounds):
            number = step(number.to(I32), bound.to(I32)) if dtype == BOOL else step(number, bound)
        return number

    return pointwise(emit, element, tensor, *(bound for _, bound in steps), common=dtype)


@repair("bitwise_left_shift.*", "__lshift__.*", "bitwise_right_shift.*", "__rshift__.*")
def shift(emit: Emitter, dtype: DType, left: TensorLike, right: TensorLike) -> Tensor:
    """Shift all bits out if the count reaches the width, where MLIR's result is undefined."""

    def element(number: Scalar, count: Scalar) -> Scalar:
        count = count.seen_as(unsigned(dtype.bits))
        shorter = count.min(dtype.bits - 1).seen_as(dtype)
        moved = number << shorter if "lshift" in emit.op or "left" in emit.op else number >> shorter
        keeps_sign = dtype.is_signed and ("rshift" in emit.op or "right" in emit.op)
        return moved if keeps_sign else (count < dtype.bits).select(moved, 0)

    return pointwise(emit, element, left, right, common=dtype)


@repair("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def power(
    emit: Emitter, op: Operation, dtype: DType, base: TensorLike, exponent: TensorLike
) -> Tensor | Tensors:
    """Repair integer powers, which torch-mlir takes as floats, and IREE's of a negative base."""
    is_plain = isinstance(exponent, int) or (isinstance(exponent, float) and exponent in _PLAIN)
    if dtype.is_float and not is_plain:
        operands = [emit.as_tensor(x, dtype) for x in (base, exponent)]
        return pointwise(emit, _float_power, *operands, common=accumulator_of(dtype), dtype=dtype)
    if dtype == BOOL:
        return pointwise(emit, lambda x, y: x | ~y, base, exponent, common=BOOL)
    if not dtype.is_integer:
        return in_opmath(emit, op)
    is_known = isinstance(exponent, int) and exponent >= 0
    # From the width on, only the powers of an odd number are not 0, and they need every bit.
    bits = exponent.bit_length() if isinstance(exponent, int) and is_known else dtype.bits

    def element(number: Scalar, times: Scalar) -> Scalar:
        result, square = number.like(1), number
        for bit in range(bits):
            result = (times >> bit & 1).ne(0).select(result * square, result)
            square = square * square
        return ((times >= 0) | abs(number).eq(1)).select(result, 0)

    return pointwise(emit, element, base, exponent, common=dtype)


def _float_power(base: Scalar, exponent: Scalar) -> Scalar:
    is_one = exponent.eq(0) | base.eq(1) | (base.eq(-1) & abs(exponent).eq(math.inf))
    size = abs(base).math("powf", exponent)
    is_whole = exponent.math("floor").eq(exponent)
    is_odd = is_whole & ((exponent / 2).math("floor") * 2).ne(exponent)
    has_sign = (base.bits() >> base.dtype.bits - 1).ne(0)
    is_undefined = (base < 0) & base.is_finite() & ~is_whole
    is_nan = is_undefined | base.is_nan() | exponent.is_nan()
    signed = is_nan.blend(size.like(math.nan), (has_sign & is_odd).select(-size, size))
    return is_one.blend(size.like(1), signed)


@repair("tan")
def tan(emit: Emitter, dtype: DType, tensor: Tensor) -> Tensor:
    """Reduce the angle to near zero first, since IREE's sine and cosine lose digits near a pole."""
    if dtype == F64:
        raise Declined("the reduction is for float32")

    def element(angle: Scalar) -> Scalar:
        turns = (angle * (2 / math.pi)).math("roundeven")
        for part in _QUARTER_TURN:
            angle -= turns * part
        sine, cosine = abs(angle).math("sin"), abs(angle).math("cos")
        sine = (angle < 0).select(-sine, sine)
        return ((turns / 2).math("floor") * 2).eq(turns).select(sine / cosine, -cosine / sine)

    return pointwise(emit, element, tensor, common=F32, dtype=dtype)


@repair("prims::convert_element_type", "_to_copy", "to.*", "type_as")
def convert(emit: Emitter, dtype: DType, tensor: Tensor) -> Tensor:
    """Convert what torch-mlir cannot: floats to narrow integers, unsigned, float8 and complex."""
    is_narrowing = tensor.dtype.is_float and dtype.is_integer and dtype.bits < 32
    is_special = tensor.dtype.is_unsigned or tensor.dtype.is_float8 or dtype.is_float8
    if tensor.dtype == dtype or not (is_narrowing or is_special or dtype == C64):
        raise Declined("torch-mlir converts these")
    return linalg.converted(tensor, dtype)


@repair("full_like", "fill.Scalar")
def full_like(emit: Emitter, dtype: DType, tensor: Tensor, number: Operand) -> Tensor:
    """Fill with unsigned integers or float8. torch-mlir folds the former to signed, and fails."""
    if not (dtype.is_unsigned or dtype.is_float8):
        raise Declined("torch-mlir fills these")
    return emit.full(tensor.shape, number, dtype)


@repair("_assert_async", "_assert_async.msg", "torch_mlir_indexing::assert_async")
def assertion(
    emit: Emitter, holds: Tensor, message: str = "an assertion on a tensor failed"
) -> Tensors:
    """Check an assertion on a tensor, which torch-mlir drops."""
    failed = pointwise(emit, Scalar.__invert__, holds, common=BOOL, dtype=I32)
    emit.require_within(failed, 0, 0, message.replace("{", "{{").replace("}", "}}"), subject="")
    return []
