"""The patterns for ops that count, or sum into zeros."""

import math

from ...dialect.access import OR_ZERO, Check, Index, counter_for
from ...dialect.combine import Combine
from ...emit.emitter import Emitter
from ...errors import Declined, Fault
from ...ir import DType, Scalar, Size, Tensor, linalg
from ...ir.dtypes import I32, I64, INDEX
from ...ir.scalar import as_scalar
from ...plan import show
from ..registry import pattern
from .reads import rows_access

# An index that is not below this is out of bounds where the indices decide the result's size.
MAX_BINS = 2**31 - 1


@pattern("embedding_dense_backward")
def embedding_dense_backward(
    emit: Emitter, gradient: Tensor, index: Tensor, rows: Size, padding_row: int, by_frequency: bool
) -> Tensor:
    table = emit.full([rows, *gradient.shape[-1:]], 0, gradient.dtype)
    access = rows_access(emit, table, index, wraps=False)
    message = f"a gradient of shape {show(gradient.shape)} does not fit {show(index.shape)} indices"
    gradient = emit.conform(gradient, access.plan.shape, message)
    table = emit.scatter(access, table, gradient, Combine.ADD)
    if by_frequency:
        counts = _count(emit, access.indices[0], rows).reshape([rows, 1])
        table = emit.elementwise(lambda total, n: total / n.max(1).to(total.dtype), table, counts)
    if padding_row < 0:
        return table
    padding = Index(emit.full([], padding_row, I64), OR_ZERO)
    return emit.scatter(emit.access(table, padding), table, 0)


@pattern("bincount")
def bincount(
    emit: Emitter, index: Tensor, weights: Tensor | None, least: Size, dtype: DType
) -> Tensor:
    if index.rank != 1 or not index.dtype.is_integer:
        raise Declined(f"expected a vector of integers, not {index}")
    bins = _bins_for(emit, index).max(least)
    index = linalg.converted(index, I64)
    if weights is None:
        return linalg.converted(_count(emit, emit.index(index, wraps=False), bins), dtype)
    if not dtype.is_float:
        message = f"this torch traced a sum of weights as {dtype.name}: export with a later one"
        raise Declined(message)
    message = f"weights of shape {show(weights.shape)} do not match the input, {show(index.shape)}"
    values = emit.conform(linalg.converted(weights, dtype), index.shape, message)
    sums = emit.full([bins], 0, dtype)
    return emit.scatter(rows_access(emit, sums, index, wraps=False), sums, values, Combine.ADD)


@pattern("histc")
def histc(emit: Emitter, tensor: Tensor, bins: int, low: int | float, high: int | float) -> Tensor:
    if not tensor.dtype.is_float or bins <= 0 or not 0 <= high - low < math.inf:
        raise Declined(f"cannot count {tensor} in {bins} bins from {low} to {high}")
    edges = [emit.full([], edge, tensor.dtype) for edge in (low, high)]
    if low == high:
        edges = [emit.reduce(tensor, combine) for combine in (Combine.MINIMUM, Combine.MAXIMUM)]
        finite = emit.elementwise(lambda a, b: a.is_finite() & b.is_finite(), *edges, dtype=I32)
        fault = Fault(emit.op, "the range of the input is not finite", "")
        if not tensor.is_empty:
            emit.check(Check(finite, 1, 2, fault, 0, tensor.count()))

    def bin_of(x: Scalar, left: Scalar, right: Scalar) -> Scalar:
        is_point = left.eq(right)
        left, right = is_point.blend(left - 1, left), is_point.blend(right + 1, right)
        inside = x.is_finite() & (x >= left) & (x <= right)
        place = (inside.blend(x, left) - left) * bins / (right - left)
        return inside.select(place.to(I32).min(bins - 1), -1)

    places = emit.elementwise(bin_of, tensor, *edges, dtype=I32)
    return linalg.converted(_count(emit, Index(places, OR_ZERO), bins), tensor.dtype)


@pattern("one_hot")
def one_hot(emit: Emitter, index: Tensor, classes: Size, dtype: DType) -> Tensor:
    # Only ONNX's OneHot gives int32. It takes any numbers, and one out of range sets no class.
    index = linalg.converted(index, I64) if dtype == I32 else index
    rule = emit.index(index, wraps=False).rule if dtype != I32 else OR_ZERO
    if classes == -1:
        classes = _bins_for(emit, index)
    if rule.needs_check:
        emit.check(Check(index, 0, classes, Fault.bad_index(emit.op, index.rank), classes))

    def element(number: Scalar) -> Scalar:
        hot, valid = rule.coordinate(number, as_scalar(classes, I64), I64)
        return (valid & hot.eq(linalg.position(index.rank).to(I64))).to(dtype)

    return linalg.generate([*index.shape, classes], dtype, [index], element)


def _count(emit: Emitter, index: Index, bins: Size) -> Tensor:
    """Count how often the index names each bin."""
    zeros = emit.full([bins], 0, counter_for(index.tensor.count()))
    return emit.scatter(emit.access(zeros, index), zeros, 1, Combine.ADD)


def _bins_for(emit: Emitter, index: Tensor) -> Scalar:
    """Return one more than the largest index. The host waits for it."""

    def needed(number: Scalar) -> Scalar:
        wide = number.to(I64)
        return ((wide >= 0) & (wide < MAX_BINS)).select(wide.to(I32) + 1, 0)

    largest = emit.reduce(linalg.elementwise(needed, I32, index), Combine.MAXIMUM)
    return largest.element().max(0).to(INDEX)
