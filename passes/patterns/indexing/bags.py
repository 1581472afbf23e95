"""The patterns for ops on segments, such as `embedding_bag`, and for `max_norm` of embeddings."""

import math
from collections.abc import Callable
from enum import IntEnum

from ...dialect.access import NEAREST, OR_ZERO
from ...dialect.combine import REDUCTIONS, Combine, accumulator_of
from ...dialect.order import equal
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import Operand, Scalar, Size, Tensor, linalg
from ...ir.dtypes import I64
from ...ir.scalar import as_scalar, product
from ...plan import Relation, show, wrap_dim
from ..operands import Wanted
from ..registry import Tensors, pattern
from ..repairs.reductions import norm
from .reads import embedding, points_access, rows_access
from .writes import mean


class Mode(IntEnum):
    SUM = 0
    MEAN = 1
    MAX = 2


class _Bags:
    """The ids, cut into bags at the offsets. An id that equals `padding` counts for nothing."""

    def __init__(
        self, emit: Emitter, ids: Tensor, offsets: Tensor, has_last: bool, padding: Size | None
    ) -> None:
        (length,), (count,) = ids.shape, offsets.shape
        emit.plan.require(int(has_last), Relation.AT_MOST, count, "the last offset is missing")
        offsets = linalg.converted(emit.index(offsets, wraps=False).tensor, I64)

        def bounds() -> tuple[Tensor, Tensor]:
            if has_last:
                return emit.shifted(offsets, 0, count - 1), emit.shifted(offsets, 1, count - 1)
            return offsets, emit.ends_from(offsets, length)

        def size(start: Scalar, end: Scalar, length: Scalar) -> Scalar:
            follows = linalg.position(0).ne(0) | start.eq(0)
            return (follows & (end <= length)).select(end - start, -1)

        starts, ends = bounds()
        sizes = linalg.elementwise(size, I64, starts, ends, emit.full(starts.shape, length, I64))
        template = "the offsets must start at 0, never fall, and stay within the {limit} ids"
        emit.require_within(sizes, 0, length, template)
        self.emit, self.ids, self.padding = emit, ids, padding
        self.starts, self.ends = bounds()  # Made anew, so that each use can be fused.

    def reduce(self, values: Tensor, combine: Combine) -> Tensor:
        """Reduce each bag's values, leaving out those whose id is the padding."""
        if self.padding is not None:
            values = _unless_padding(values, self.ids, self.padding, combine.identity(values.dtype))
        return self.emit.reduce_segments(values, self.starts, self.ends, combine)

    def sizes(self) -> Tensor:
        if self.padding is None:
            return linalg.elementwise(Scalar.__sub__, I64, self.ends, self.starts)
        return self.reduce(self.emit.full(self.ids.shape, 1, I64), Combine.ADD)


@pattern("_embedding_bag", "_embedding_bag_forward_only")
@pattern("embedding_bag", "embedding_bag.padding_idx")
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
        found = f"{table}, {ids}, {offsets}"
        raise Declined(f"expected a matrix of floats and two vectors, not {found}")
    if mode not in tuple(Mode) or (weights and mode != Mode.SUM):
        raise Declined(f"there is no mode {mode}{' with weights' if weights else ''}")
    # In `embedding_bag` a negative `padding` counts from the end. In the others it means none.
    if isinstance(padding, int) and padding < 0 and emit.op == "embedding_bag":
        message = f"padding_idx is out of range for a table of shape {show(table.shape)}"
        emit.plan.require(-padding, Relation.AT_MOST, table.shape[0], message)
        padding = table.shape[0] + padding
    padding = None if isinstance(padding, int) and padding < 0 else padding
    bags = _Bags(emit, ids, offsets, include_last_offset, padding)
    wide, chosen = accumulator_of(table.dtype), None
    if mode == Mode.MAX:
        result, chosen = _maximum(bags, table, with_ids=wanted[3] is not None)
    else:
        rows = linalg.converted(embedding(emit, table, ids), wide)
        if weights:
            message = f"the weights are not of shape {show(ids.shape)}"
            weights = emit.conform(weights, ids.shape, message)
            rows = linalg.elementwise(lambda x, weight: x * weight.to(wide), wide, rows, weights)
        result = bags.reduce(rows, Combine.ADD)
        if mode == Mode.MEAN:
            result = linalg.elementwise(mean, result.dtype, result, bags.sizes())

    # The other results are for the gradients. PyTorch leaves out or pads what it will not read.
    makers: list[Callable[[], Tensor]]
    makers = [lambda: _bag_of_each(emit, ids, offsets), bags.sizes, lambda: chosen or bags.sizes()]
    results: list[Tensor | None] = [linalg.converted(result, table.dtype)]
    for kind, make in zip(wanted[1:], makers):
        made = make() if kind else None
        if kind and made and kind.shape[0] not in (None, made.shape[0]):
            made = emit.shifted(made, 0, kind.shape[0])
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
    table, sizes = emit.full([rows, width], 0, gradient.dtype), emit.shifted(sizes, 0, count)
    if mode == Mode.MAX:
        values = linalg.elementwise(lambda x, n: (n > 0).blend(x, 0), table.dtype, gradient, sizes)
        access = points_access(emit, table, 0, emit.conform(chosen, gradient.shape))
        return emit.scatter(access, table, values, Combine.ADD)
    if mode == Mode.MEAN:
        gradient = linalg.elementwise(mean, gradient.dtype, gradient, sizes)
    values = emit.pick(gradient, _bag_of_each(emit, ids, offsets), OR_ZERO)
    if weights:
        weights = emit.conform(weights, ids.shape)
        values = linalg.elementwise(Scalar.__mul__, table.dtype, values, weights)
    values = _unless_padding(values, ids, padding)
    return emit.scatter(rows_access(emit, table, ids, wraps=False), table, values, Combine.ADD)


@pattern(
    "_embedding_bag_per_sample_weights_backward", operands="gradient table ids offsets _ _ padding"
)
def embedding_bag_weights_backward(
    emit: Emitter, gradient: Tensor, table: Tensor, ids: Tensor, offsets: Tensor, padding: int
) -> Tensor:
    wide, rows = accumulator_of(table.dtype), embedding(emit, table, ids)
    given = emit.pick(gradient, _bag_of_each(emit, ids, offsets), OR_ZERO)
    given = emit.conform(given, rows.shape)
    products = linalg.elementwise(lambda x, y: x.to(wide) * y.to(wide), wide, rows, given)
    sums = emit.reduce(products, Combine.ADD, [1])
    return linalg.converted(_unless_padding(sums, ids, padding), table.dtype)


@pattern("embedding_renorm")
def embedding_renorm(
    emit: Emitter, table: Tensor, ids: Tensor, max_norm: Operand, power: int | float
) -> Tensor:
    """Scale down the rows that the ids name, where their norm is over the limit."""
    if table.rank != 2 or not table.dtype.is_float:
        raise Declined(f"expected a matrix of floats, not {table}")
    access, wide = rows_access(emit, table, ids.flatten(), wraps=True), accumulator_of(table.dtype)
    rows = emit.gather(access, table)

    def scaled(x: Scalar, size: Scalar) -> Scalar:
        size, limit = size.to(wide), as_scalar(max_norm, wide)
        return (size > limit).blend((x.to(wide) * (limit / (size + 1e-7))).to(x.dtype), x)

    norms = norm(emit, table.dtype, rows, power, 1, keepdim=False)
    values = linalg.elementwise(scaled, table.dtype, rows, norms)
    return emit.scatter(access.verified(), table, values)


@pattern("segment_reduce")
def segment_reduce(
    emit: Emitter,
    data: Tensor,
    reduce: str,
    lengths: Tensor | None,
    indices: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Operand | None,
) -> Tensor:
    given, combine, axis = offsets or lengths, REDUCTIONS.get(reduce), wrap_dim(axis, data.rank)
    if given is None or indices or given.rank != axis + 1 or not given.dtype.is_integer:
        raise Declined(f"expected integer lengths or offsets of rank {axis + 1}, and no indices")
    if combine is None or not data.dtype.is_float:
        raise Declined(f"no reduction {reduce!r} for {data}")
    outer, length, inner = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    message = f"segments of shape {show(given.shape)} do not fit data of shape {show(data.shape)}"
    rows, count = product(outer), given.shape[-1] - int(offsets is not None)
    given = linalg.converted(emit.conform(given, [*outer, given.shape[-1]], message), I64)
    given = given.reshape([rows, given.shape[-1]])
    if offsets:
        starts, ends = (emit.shifted(given, by, count, 1) for by in (0, 1))
    else:
        ends = emit.scan(given, 1)
        starts = emit.shifted(ends, -1, dim=1)
        if not unsafe:
            template = "the lengths add up to {value}, but the data has {limit} along the axis"
            last = emit.full([1], count - 1, I64)
            emit.require_within(emit.pick(ends, last, OR_ZERO, 1), length, length, template)
    sizes = linalg.elementwise(Scalar.__sub__, I64, ends, starts)
    for tensor in (sizes, starts, ends):
        emit.require_within(tensor, 0, length, "a segment reaches {value}, outside 0 to {limit}")

    def overall(place: Scalar, stride: Scalar) -> Scalar:
        return linalg.position(0).to(I64) * stride + place

    stride = emit.full(sizes.shape, length, I64)
    starts, ends = (linalg.elementwise(overall, I64, x, stride).flatten() for x in (starts, ends))
    wide = accumulator_of(data.dtype)
    values = linalg.converted(data.reshape([rows * length, product(inner)]), wide)
    totals = emit.reduce_segments(values, starts, ends, combine)

    def finish(total: Scalar, size: Scalar) -> Scalar:
        if initial is not None:
            total = combine.apply(as_scalar(initial, data.dtype).to(wide), total)
        if reduce == "mean":
            empty = total if initial is not None else total.like(math.nan)
            total = (size > 0).blend(total / size.max(1).to(wide), empty)
        return total.to(data.dtype)

    each = emit.broadcast(sizes.reshape([*starts.shape, 1]), totals.shape)
    return linalg.elementwise(finish, data.dtype, totals, each).reshape([*outer, count, *inner])


def _bag_of_each(emit: Emitter, ids: Tensor, offsets: Tensor) -> Tensor:
    everywhere = linalg.positions(ids.shape)
    after = emit.search(linalg.converted(offsets, I64), everywhere, right=True)
    return linalg.elementwise(lambda number: number - 1, I64, after)


def _maximum(bags: _Bags, table: Tensor, *, with_ids: bool) -> tuple[Tensor, Tensor | None]:
    """Take each bag's maximum. As in eager, a NaN stays only if it is in the bag's first row."""
    emit, ids, dtype, none = bags.emit, bags.ids, table.dtype, I64.limits[1]

    def settled(largest: Scalar, first: Scalar, place: Scalar) -> Scalar:
        return place.eq(none).blend(first.like(0), first.is_nan().blend(first, largest))

    def where_largest(x: Scalar, largest: Scalar) -> Scalar:
        here = linalg.position(0).to(I64)
        return (equal(x, largest) | largest.is_nan()).select(here, none)

    rows = embedding(emit, table, ids)
    numbers = emit.elementwise(lambda x: x.is_nan().blend(x.like(-math.inf), x), rows)
    largest = bags.reduce(numbers, Combine.MAXIMUM)
    places = bags.reduce(linalg.positions(ids.shape), Combine.MINIMUM)
    firsts = emit.pick(table, emit.pick(ids, places, OR_ZERO), NEAREST)
    result = linalg.elementwise(settled, dtype, largest, firsts, places)
    if not with_ids:
        return result, None
    own = emit.pick(result, _bag_of_each(emit, ids, bags.starts), NEAREST)
    matches = linalg.elementwise(where_largest, I64, emit.pick(table, ids, NEAREST), own)
    return result, emit.pick(ids, bags.reduce(matches, Combine.MINIMUM), OR_ZERO)


def _unless_padding(rows: Tensor, ids: Tensor, padding: Size, instead: float = 0) -> Tensor:
    def element(value: Scalar, id_: Scalar) -> Scalar:
        return id_.to(I64).ne(as_scalar(padding, I64)).blend(value, instead)

    return linalg.elementwise(element, rows.dtype, rows, ids)
