"""The pattern for `segment_reduce`."""

import math

from ...dialect.access import OR_ZERO
from ...dialect.combine import accumulator_of
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import linalg
from ...ir.dtypes import I64
from ...ir.scalar import Operand, Scalar, as_scalar, product
from ...ir.tensor import Tensor
from ...plan import show, wrap_dim
from ..registry import pattern
from .writes import REDUCTIONS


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
