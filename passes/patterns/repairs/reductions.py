"""Repairs sums, extremes, and the ops that are made of them.

IREE adds the terms one after another, in their own dtype: a float16 sum stops at 2048.
"""

import math
from collections.abc import Callable, Sequence

from ...dialect.combine import REDUCTIONS, Combine, accumulator_of, paired, unpaired
from ...dialect.order import Order
from ...emit.emitter import Emitter
from ...ir import DType, Operand, Scalar, Size, Tensor, linalg
from ...ir.dtypes import BOOL, F32, U8, U64
from ...ir.scalar import product
from ...plan import Relation, reduced_shape, show, wrap_dim
from ..operands import Wanted
from ..registry import Tensors
from .common import pointwise, refuse_complex, repair
from .view_ops import diagonal

Dims = list[int] | int | None  # None and [] stand for all dimensions.

_PAST_CACHE = 4096  # Rows this long are read once for their maximum and their sum.
_COMBINES = REDUCTIONS | {"trace": Combine.ADD, "any": Combine.MAXIMUM, "all": Combine.MINIMUM}


@repair("sum", "mean", "prod", operands="tensor")
@repair("sum.dim_IntList", "mean.dim", "prod.dim_int")
def total(
    emit: Emitter, dtype: DType, tensor: Tensor, dims: Dims = None, keepdim: bool = False
) -> Tensor:
    refuse_complex(dtype)
    terms, along = linalg.converted(tensor, dtype), _dims(tensor, dims)
    if emit.op != "mean":
        return emit.reduce(terms, _COMBINES[emit.op], along, keepdim)
    return linalg.converted(_mean(emit, _widened(terms), along, keepdim), dtype)


@repair("trace")
def trace(emit: Emitter, dtype: DType, matrix: Tensor) -> Tensor:
    return total(emit, dtype, diagonal(emit, matrix, 0, 0, 1))


@repair("amax", "amin", "max", "min")
def extreme(emit: Emitter, tensor: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    refuse_complex(tensor.dtype)
    along = _dims(tensor, dims)
    _require_elements(emit, tensor, along)
    return emit.reduce(tensor, _COMBINES[emit.op], along, keepdim)


@repair("max.dim", "min.dim")
def extreme_and_place(
    emit: Emitter, wanted: Wanted, tensor: Tensor, dim: int, keepdim: bool
) -> Tensors:
    """Return the extreme and its position. torch-mlir overlooks a NaN."""
    if wanted[1] is None:
        return extreme(emit, tensor, dim, keepdim), None
    return first_extreme(emit, tensor, dim, keepdim, largest=emit.op == "max")


def first_extreme(
    emit: Emitter, tensor: Tensor, dim: int | None, keepdim: bool, *, largest: bool
) -> list[Tensor]:
    """Return the first extreme or NaN along `dim`, or of all elements, and its position."""
    along, rows = _dims(tensor, dim), tensor.flatten() if dim is None else tensor.at_least_1d()
    _require_elements(emit, tensor, along)
    found = emit.sort(rows, dim or 0, Order(descending=largest, nan_is_least=not largest), 1)
    return [each.reshape(reduced_shape(tensor.shape, along, keepdim)) for each in found]


@repair("any", "any.dim", "any.dims", "all", "all.dim", "all.dims")
def truth(emit: Emitter, tensor: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    along = [] if dims == [] else _dims(tensor, dims)
    found = emit.reduce(linalg.converted(tensor, BOOL), _COMBINES[emit.op], along, keepdim)
    return linalg.converted(found, U8 if tensor.dtype == U8 else BOOL)


@repair("var", "std", "var_mean", operands="tensor correction")  # `unbiased` corrects by 1.
@repair("var.dim", "std.dim", "var_mean.dim")
@repair("var.correction", "std.correction", "var_mean.correction")
def variance(
    emit: Emitter,
    tensor: Tensor,
    dims: Dims = None,
    correction: Operand | None = None,
    keepdim: bool = False,
) -> Tensors:
    """Return the variance and the mean. torch-mlir works in float64, which Metal lacks."""
    wide, along = _widened(tensor), _dims(tensor, dims)
    mean = _mean(emit, wide, along, True)
    squares = pointwise(emit, lambda x, m: (x - m) * (x - m), wide, mean, common=wide.dtype)

    def finish(total: Scalar, count: Scalar, less: Scalar) -> Scalar:
        found = total / (count - less).max(0)
        return found.math("sqrt") if emit.op == "std" else found

    operands = _count(tensor, along), 1 if correction is None else correction
    sums = emit.reduce(squares, Combine.ADD, along, keepdim)
    spread = pointwise(emit, finish, sums, *operands, common=wide.dtype, dtype=tensor.dtype)
    return spread, linalg.converted(mean.reshape(spread.shape), tensor.dtype)


@repair("linalg_vector_norm")
def norm(
    emit: Emitter, dtype: DType, tensor: Tensor, order: float, dims: Dims, keepdim: bool
) -> Tensor:
    refuse_complex(tensor.dtype)
    wide, along = accumulator_of(dtype), _dims(tensor, dims)
    special: dict[float, tuple[Callable[[Scalar], Scalar], Callable[[Scalar], Scalar]]] = {
        **dict.fromkeys([1, math.inf, -math.inf], (abs, abs)),
        0: (lambda x: x.ne(0), abs),
        2: (lambda x: x * x, lambda total: total.math("sqrt")),
    }
    term, root = special.get(
        order, (lambda x: abs(x).math("powf", order), lambda x: x.math("powf", 1 / order))
    )
    combine = {math.inf: Combine.MAXIMUM, -math.inf: Combine.MINIMUM}.get(order, Combine.ADD)
    totals = emit.reduce(pointwise(emit, term, tensor, common=wide), combine, along, keepdim)
    return pointwise(emit, root, totals, common=wide, dtype=dtype)


@repair("logsumexp")
def logsumexp(emit: Emitter, dtype: DType, tensor: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    wide, along = _widened(linalg.converted(tensor, dtype)), _dims(tensor, dims)
    top, sums = _top_and_sum(emit, wide, along)
    logs = pointwise(
        emit, lambda s, x: s.math("log") + x, sums, top, common=wide.dtype, dtype=dtype
    )
    return logs.reshape(reduced_shape(logs.shape, along, keepdim))


@repair("_softmax", "softmax.int", "_log_softmax", "log_softmax.int", "_safe_softmax")
def softmax(emit: Emitter, dtype: DType, tensor: Tensor, dim: int) -> Tensor:
    """Lower a softmax. `_safe_softmax` and attention give zeros for a row of minus infinity."""
    wide, along = _widened(linalg.converted(tensor, dtype)), _dims(tensor, dim)
    top, sums = _top_and_sum(emit, wide, along)

    def element(number: Scalar, top: Scalar, total: Scalar) -> Scalar:
        is_masked = top.bits().eq(top.like(-math.inf).bits()) & ~total.is_nan()
        total = top.is_finite().blend(total, total.like(math.nan))
        if "log" in emit.op:
            return number - top - total.math("log")
        share = (number - top).math("exp") / total
        is_safe = emit.op not in ("_softmax", "softmax")
        return is_masked.blend(share.like(0), share) if is_safe else share

    return pointwise(emit, element, wide, top, sums, common=wide.dtype, dtype=dtype)


def _top_and_sum(emit: Emitter, wide: Tensor, dims: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return each row's maximum, and its sum of `exp(x - maximum)`. An infinity makes no NaN."""
    length = _count(wide, dims)
    if wide.dtype == F32 and isinstance(length, int) and length >= _PAST_CACHE:
        terms = linalg.elementwise(lambda x: paired(x, _or_nan(x.like(1), x)), U64, wide)
        pairs = emit.reduce(terms, Combine.SUM_EXP, dims, True)
        return (
            linalg.elementwise(lambda pair: _or_nan(*unpaired(pair)), F32, pairs),
            linalg.elementwise(lambda pair: unpaired(pair)[1], F32, pairs),
        )
    top = emit.reduce(wide, Combine.MAXIMUM, dims, True)
    shift = pointwise(emit, lambda x: x.is_finite().select(x, 0), top, common=wide.dtype)
    terms = pointwise(emit, lambda x, m: (x - m).math("exp"), wide, shift, common=wide.dtype)
    return top, emit.reduce(terms, Combine.ADD, dims, True)


def _or_nan(number: Scalar, other: Scalar) -> Scalar:
    """Pass on the NaN of `other`, which `exp` and `log` lose on NVIDIA's Vulkan driver."""
    return other.is_nan().select(other.bits(), number.bits()).bits_as(number.dtype)


def _dims(tensor: Tensor, dims: Dims) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(tensor.rank)
    return [wrap_dim(dim, tensor.rank) for dim in listed][: tensor.rank]


def _count(tensor: Tensor, dims: Sequence[int]) -> Size:
    return product([tensor.shape[dim] for dim in dims])


def _widened(tensor: Tensor) -> Tensor:
    refuse_complex(tensor.dtype)
    return linalg.converted(tensor, accumulator_of(tensor.dtype))


def _mean(emit: Emitter, wide: Tensor, dims: Sequence[int], keepdim: bool) -> Tensor:
    sums = emit.reduce(wide, Combine.ADD, dims, keepdim)
    return pointwise(emit, Scalar.__truediv__, sums, _count(wide, dims), common=wide.dtype)


def _require_elements(emit: Emitter, tensor: Tensor, dims: Sequence[int]) -> None:
    message = f"cannot reduce over no elements, in shape {show(tensor.shape)}"
    emit.plan.require(1, Relation.AT_MOST, _count(tensor, dims), message)
