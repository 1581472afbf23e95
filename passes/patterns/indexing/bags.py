"""The patterns for `embedding_bag` with its gradients, and for the `max_norm` of embeddings."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from ...dialect.combine import Combine, accumulator_of
from ...dialect.order import equal
from ...emit.emitter import Emitter
from ...emit.vectors import NEAREST, OR_ZERO, ends_from, pick, require_within, shifted
from ...errors import Declined
from ...ir import linalg
from ...ir.dtypes import I64, DType
from ...ir.scalar import Operand, Scalar, Size, as_scalar
from ...ir.tensor import Tensor
from ...plan import Along, Relation, show
from ..registry import Tensors, Wanted, pattern
from .reads import embedding, points_access, rows_access


class Mode(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2


@dataclass(frozen=True)
class _Bags:
    emit: Emitter
    ids: Tensor
    starts: Tensor
    ends: Tensor
    padding: Size | None  # An id that counts for nothing.

    def reduce(self, values: Tensor, combine: Combine) -> Tensor:
        """Reduce each bag's values, leaving out those whose id is the padding."""

        def unless_padding(value: Scalar, id_: Scalar) -> Scalar:
            counts = id_.to(I64).ne(as_scalar(id_.builder, self.padding or 0, I64))
            return counts.blend(value, value.like(combine.identity(value.dtype)))

        if self.padding is not None:
            values = _by_row(unless_padding, values.dtype, values, self.ids)
        return self.emit.reduce_segments(values, self.starts, self.ends, combine)

    def sizes(self) -> Tensor:
        if self.padding is None:
            return linalg.elementwise(Scalar.__sub__, I64, self.ends, self.starts)
        return self.reduce(self.emit.full(self.ids.shape, 1, I64), Combine.ADD)


@pattern("embedding_bag.padding_idx")
def embedding_bag_with_padding(
    emit: Emitter,
    wanted: Wanted,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding: Size | None,
) -> Tensors:
    """Lower the form whose negative `padding` counts from the end. In others it means none."""
    if isinstance(padding, int) and padding < 0 and table.rank:
        message = f"padding_idx is out of range for a table of shape {show(table.shape)}"
        emit.plan.require(-padding, Relation.AT_MOST, table.shape[0], message)
        padding = table.shape[0] + padding
    options = by_frequency, mode, sparse, weights, include_last_offset
    return embedding_bag(emit, wanted, table, ids, offsets, *options, padding)


@pattern("_embedding_bag", "_embedding_bag_forward_only", "embedding_bag")
def embedding_bag(
    emit: Emitter,
    wanted: Wanted,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding: Size | None = None,
) -> Tensors:
    if (table.rank, ids.rank, offsets.rank) != (2, 1, 1) or not table.dtype.is_float:
        shapes = ", ".join(f"{x.dtype.name} {show(x.shape)}" for x in (table, ids, offsets))
        raise Declined(f"expected a matrix of floats and two vectors, not {shapes}")
    if mode not in tuple(Mode) or (weights and mode != Mode.SUM):
        raise Declined(f"there is no mode {mode}{' with weights' if weights else ''}")
    padding = None if isinstance(padding, int) and padding < 0 else padding
    bags = _bags(emit, ids, offsets, include_last_offset, padding)
    wide, chosen = accumulator_of(table.dtype), None
    if mode == Mode.MAX:
        result, chosen = _maximum(bags, table, with_ids=wanted[3] is not None)
    else:
        rows = linalg.converted(embedding(emit, table, ids), wide)
        if weights:
            emit.plan.same(
                weights.shape, ids.shape, f"the weights are not of shape {show(ids.shape)}"
            )
            rows = _by_row(
                lambda x, w: x * w.to(wide), wide, rows, emit.conform(weights, ids.shape)
            )
        result = bags.reduce(rows, Combine.ADD)
        if mode == Mode.MEAN:
            result = _by_row(_mean, wide, result, bags.sizes())

    # The other results are for the gradients. PyTorch leaves out or pads what it will not read.
    makers: list[Callable[[], Tensor]] = [
        lambda: _bag_of_each(emit, ids, offsets),
        bags.sizes,
        lambda: chosen or bags.sizes(),
    ]
    results: list[Tensor | None] = [linalg.converted(result, table.dtype)]
    for kind, make in zip(wanted[1:], makers):
        made = make() if kind else None
        if kind and made and kind.shape[0] not in (None, made.shape[0]):
            made = shifted(emit, made, 0, kind.shape[0])
        results.append(linalg.converted(made, kind.dtype) if kind and made else None)
    return results


@pattern("_embedding_bag_backward")
def embedding_bag_backward(
    emit: Emitter,
    gradient: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    sizes: Tensor,
    chosen: Tensor,
    rows: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int,
) -> Tensor:
    if sparse or by_frequency:
        raise Declined("neither `sparse` nor `scale_grad_by_freq` is supported")
    count, width = gradient.shape
    table, dtype = emit.full([rows, width], 0, gradient.dtype), gradient.dtype
    sizes = shifted(emit, sizes, 0, count)
    if mode == Mode.MAX:
        values = _by_row(lambda x, size: (size > 0).blend(x, x.like(0)), dtype, gradient, sizes)
        access = points_access(emit, table, 0, emit.conform(chosen, gradient.shape))
        return emit.scatter(access, table, values, Combine.ADD)
    if mode == Mode.MEAN:
        gradient = _by_row(_mean, dtype, gradient, sizes)
    values = pick(emit, gradient, _bag_of_each(emit, ids, offsets), OR_ZERO)
    if weights:
        values = _by_row(Scalar.__mul__, dtype, values, emit.conform(weights, ids.shape))
    values = _by_row(lambda x, id_: id_.ne(padding).blend(x, x.like(0)), dtype, values, ids)
    return emit.scatter(rows_access(emit, table, ids, wraps=False), table, values, Combine.ADD)


@pattern("_embedding_bag_per_sample_weights_backward")
def embedding_bag_weights_backward(
    emit: Emitter,
    gradient: Tensor,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    mode: int,
    padding: int,
) -> Tensor:
    wide, rows = accumulator_of(table.dtype), embedding(emit, table, ids)
    given = pick(emit, gradient, _bag_of_each(emit, ids, offsets), OR_ZERO)
    products = linalg.elementwise(
        lambda x, y: x.to(wide) * y.to(wide), wide, rows, emit.conform(given, rows.shape)
    )
    sums = _across_rows(emit, products, Combine.ADD)
    return linalg.elementwise(
        lambda x, id_: id_.ne(padding).blend(x, x.like(0)).to(table.dtype), table.dtype, sums, ids
    )


@pattern("embedding_renorm")
def embedding_renorm(
    emit: Emitter, table: Tensor, ids: Tensor, max_norm: Operand, power: int | float
) -> Tensor:
    """Scale down the rows that the ids name, where their norm is over the limit."""
    if table.rank != 2 or not table.dtype.is_float:
        raise Declined(f"expected a matrix of floats, not {table.dtype.name} {show(table.shape)}")
    access, wide = rows_access(emit, table, ids.flatten(), wraps=True), accumulator_of(table.dtype)
    rows, is_extreme = emit.gather(access, table), math.isinf(power)

    def term(x: Scalar) -> Scalar:
        size = x.to(wide).apply("math.absf")
        if power == 0:
            return size.ne(0).blend(size.like(1), size.like(0))
        return size if is_extreme else _raised(size, power)

    def scaled(x: Scalar, total: Scalar) -> Scalar:
        norm = total if is_extreme or power == 0 else _raised(total, 1 / power)
        norm, limit = norm.to(x.dtype).to(wide), as_scalar(emit.builder, max_norm, wide)
        return (norm > limit).blend((x.to(wide) * (limit / (norm + 1e-7))).to(x.dtype), x)

    combine = {math.inf: Combine.MAXIMUM, -math.inf: Combine.MINIMUM}.get(power, Combine.ADD)
    totals = _across_rows(emit, linalg.elementwise(term, wide, rows), combine)
    values = _by_row(scaled, table.dtype, rows, totals)
    return emit.scatter(access.verified(), table, values, Combine.REPLACE)


def _raised(number: Scalar, power: float) -> Scalar:
    if power == 0.5:
        return number.apply("math.sqrt")
    if power in (1, 2):
        return number * number if power == 2 else number
    return number.apply("math.powf", power)


def _bags(
    emit: Emitter, ids: Tensor, offsets: Tensor, has_last: bool, padding: Size | None
) -> _Bags:
    (length,), (count,) = ids.shape, offsets.shape
    emit.plan.require(int(has_last), Relation.AT_MOST, count, "the last offset is missing")
    offsets = linalg.converted(emit.index(offsets, wraps=False).tensor, I64)

    def bounds() -> tuple[Tensor, Tensor]:
        if has_last:
            return shifted(emit, offsets, 0, count - 1), shifted(emit, offsets, 1, count - 1)
        return offsets, ends_from(emit, offsets, length)

    def size(start: Scalar, end: Scalar, length: Scalar) -> Scalar:
        follows = linalg.position(emit.builder, 0).ne(0) | start.eq(0)
        return (follows & (end <= length)).select(end - start, -1)

    starts, ends = bounds()
    sizes = linalg.elementwise(size, I64, starts, ends, emit.full(starts.shape, length, I64))
    template = "the offsets must start at 0, never fall, and stay within the {limit} ids"
    require_within(emit, sizes, 0, length, template)
    return _Bags(emit, ids, *bounds(), padding)  # Made anew, so that each use can be fused.


def _bag_of_each(emit: Emitter, ids: Tensor, offsets: Tensor) -> Tensor:
    everywhere = linalg.positions(emit.builder, ids.shape)
    after = emit.search(linalg.converted(offsets, I64), everywhere, right=True)
    return linalg.elementwise(lambda number: number - 1, I64, after)


def _maximum(bags: _Bags, table: Tensor, *, with_ids: bool) -> tuple[Tensor, Tensor | None]:
    """Take each bag's maximum. As in eager, a NaN stays only if it is in the bag's first row."""
    emit, ids, dtype, none = bags.emit, bags.ids, table.dtype, I64.limits[1]

    def number(x: Scalar) -> Scalar:
        return x.is_nan().blend(x.like(-math.inf), x)

    def settled(largest: Scalar, first: Scalar, place: Scalar) -> Scalar:
        return place.eq(none).blend(first.like(0), first.is_nan().blend(first, largest))

    def where_largest(x: Scalar, largest: Scalar) -> Scalar:
        here = linalg.position(emit.builder, 0).to(I64)
        return (equal(x, largest) | largest.is_nan()).select(here, none)

    largest = bags.reduce(
        linalg.elementwise(number, dtype, embedding(emit, table, ids)), Combine.MAXIMUM
    )
    places = bags.reduce(linalg.positions(emit.builder, ids.shape), Combine.MINIMUM)
    firsts = pick(emit, table, pick(emit, ids, places, OR_ZERO), NEAREST)
    everywhere = linalg.identity(2)
    inputs = [(largest, everywhere), (firsts, everywhere), (places, [Along(0)])]
    result = linalg.generate(emit.builder, largest.shape, dtype, inputs, settled)
    if not with_ids:
        return result, None
    own = pick(emit, result, _bag_of_each(emit, ids, bags.starts), NEAREST)
    matches = linalg.elementwise(where_largest, I64, pick(emit, table, ids, NEAREST), own)
    return result, pick(emit, ids, bags.reduce(matches, Combine.MINIMUM), OR_ZERO)


def _mean(total: Scalar, size: Scalar) -> Scalar:
    wide = accumulator_of(total.dtype)
    return (size > 1).blend((total.to(wide) / size.max(1).to(wide)).to(total.dtype), total)


def _by_row(
    element: Callable[[Scalar, Scalar], Scalar], dtype: DType, rows: Tensor, vector: Tensor
) -> Tensor:
    """Apply `element` to each element of the rows, and to its row's element of the vector."""
    inputs = [(rows, linalg.identity(rows.rank)), (vector, (Along(0),))]
    return linalg.generate(rows.builder, rows.shape, dtype, inputs, element)


def _across_rows(emit: Emitter, matrix: Tensor, combine: Combine) -> Tensor:
    """Combine the elements of each row."""
    start = emit.full(matrix.shape[:1], combine.identity(matrix.dtype), matrix.dtype)
    if matrix.is_empty:
        return start
    inputs = [(matrix, linalg.identity(2))]
    return linalg.generic(matrix.shape, inputs, (start, [Along(0)]), combine.apply)
