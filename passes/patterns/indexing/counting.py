"""The patterns for ops that count, or sum into zeros."""

import math

from ...dialect.combine import Combine
from ...dialect.index import Index, Rule, counter_for
from ...emit.emitter import Access, Check, Emitter
from ...errors import Declined, Fault
from ...ir import linalg
from ...ir.dtypes import I32, I64, INDEX, DType
from ...ir.scalar import Scalar, Size, as_scalar
from ...ir.tensor import Tensor
from ...options import Bounds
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
    emit.plan.same(gradient.shape, access.plan.shape, message)
    table = emit.scatter(access, table, emit.conform(gradient, access.plan.shape), Combine.ADD)
    if by_frequency:
        counts = emit.broadcast(
            _count(emit, access.indices[0], rows).reshape([rows, 1]), table.shape
        )
        table = linalg.elementwise(
            lambda x, n: x / n.max(1).to(x.dtype), table.dtype, table, counts
        )
    if padding_row < 0:
        return table
    padding = Index(emit.full([], padding_row, I64), Rule(wraps=False, bounds=Bounds.DROP))
    return emit.fill(Access(emit.plan.advanced(table.shape, [()]), (padding,)), table, 0)


@pattern("bincount")
def bincount(
    emit: Emitter, index: Tensor, weights: Tensor | None, least: Size, dtype: DType
) -> Tensor:
    if index.rank != 1 or not index.dtype.is_integer:
        raise Declined(f"expected a vector of integers, not {index.dtype.name} {show(index.shape)}")
    bins = _bins_for(emit, index).max(least)
    index = linalg.converted(index, I64)
    if weights is None:
        return linalg.converted(_count(emit, emit.index(index, wraps=False), bins), dtype)
    if not dtype.is_float:
        raise Declined(
            f"this torch traced a sum of weights as {dtype.name}: export with a later one"
        )
    message = f"weights of shape {show(weights.shape)} do not match the input, {show(index.shape)}"
    emit.plan.same(weights.shape, index.shape, message)
    sums, values = emit.full([bins], 0, dtype), linalg.converted(weights, dtype)
    access = rows_access(emit, sums, index, wraps=False)
    return emit.scatter(access, sums, emit.conform(values, index.shape), Combine.ADD)


@pattern("histc")
def histc(emit: Emitter, tensor: Tensor, bins: int, low: int | float, high: int | float) -> Tensor:
    if not tensor.dtype.is_float or bins <= 0 or not 0 <= high - low < math.inf:
        found = f"{tensor.dtype.name} {show(tensor.shape)}"
        raise Declined(f"cannot count {found} in {bins} bins from {low} to {high}")
    edges = [emit.full([], edge, tensor.dtype) for edge in (low, high)]
    if low == high:
        edges = [emit.reduce(tensor, combine) for combine in (Combine.MINIMUM, Combine.MAXIMUM)]
        finite = linalg.elementwise(
            lambda a, b: (a.is_finite() & b.is_finite()).to(I32), I32, *edges
        )
        fault = Fault(emit.op, "the range of the input is not finite", "")
        if not tensor.is_empty:
            emit.check(Check(finite, 1, 2, fault, 0, tensor.count()))

    def bin_of(x: Scalar, left: Scalar, right: Scalar) -> Scalar:
        is_point = left.eq(right)
        left, right = is_point.blend(left - 1, left), is_point.blend(right + 1, right)
        inside = x.is_finite() & (x >= left) & (x <= right)
        place = (inside.blend(x, left) - left) * bins / (right - left)
        return inside.select(place.to(I32).min(bins - 1), -1)

    edges = [emit.broadcast(edge, tensor.shape) for edge in edges]
    places = linalg.elementwise(bin_of, I32, tensor, *edges)
    counts = _count(emit, Index(places, Rule(wraps=False, bounds=Bounds.DROP)), bins)
    return linalg.converted(counts, tensor.dtype)


@pattern("one_hot")
def one_hot(emit: Emitter, index: Tensor, classes: Size, dtype: DType) -> Tensor:
    # Only ONNX's OneHot gives int32. It takes any numbers, and one out of range sets no class.
    index = linalg.converted(index, I64) if dtype == I32 else index
    rule = emit.index(index, wraps=False).rule if dtype != I32 else Rule(False, Bounds.DROP)
    if classes == -1:
        classes = _bins_for(emit, index)
    if rule.needs_check:
        emit.check(Check(index, 0, classes, Fault.bad_index(emit.op, index.rank), classes))

    def element(number: Scalar) -> Scalar:
        hot, valid = rule.coordinate(number, as_scalar(emit.builder, classes, I64), I64)
        return (valid & hot.eq(linalg.position(emit.builder, index.rank).to(I64))).to(dtype)

    inputs = [(index, linalg.identity(index.rank))]
    return linalg.generate(emit.builder, [*index.shape, classes], dtype, inputs, element)


def _count(emit: Emitter, index: Index, bins: Size) -> Tensor:
    """Count how often the index names each bin."""
    shape, dtype = index.tensor.shape, counter_for(index.tensor.count())
    access = Access(emit.plan.advanced([bins], [shape]), (index,))
    return emit.scatter(
        access, emit.full([bins], 0, dtype), emit.full(shape, 1, dtype), Combine.ADD
    )


def _bins_for(emit: Emitter, index: Tensor) -> Scalar:
    """Return one more than the largest index. The host waits for it."""

    def needed(number: Scalar) -> Scalar:
        wide = number.to(I64)
        return ((wide >= 0) & (wide < MAX_BINS)).select(wide.to(I32) + 1, 0)

    largest = emit.reduce(linalg.elementwise(needed, I32, index), Combine.MAXIMUM)
    return largest.element().max(0).to(INDEX)
