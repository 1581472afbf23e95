"""The patterns for `x[i, j] = v`."""

from ...dialect.access import CLAMPED, OR_ZERO, Check, Index
from ...dialect.combine import Combine
from ...emit import masks
from ...emit.emitter import Emitter
from ...errors import Declined, Fault
from ...ir import Scalar, Tensor, linalg
from ...ir.dtypes import I64
from ...ir.scalar import as_scalar, product
from ...plan import Along, Direct, Zero, show
from ..registry import pattern


@pattern("index_put", "index_put.hacked_twin", "_index_put_impl")
@pattern("_unsafe_index_put", "_unsafe_index_put.hacked_twin")
def index_put(
    emit: Emitter, target: Tensor, indices: masks.Indices, values: Tensor, accumulate: bool = False
) -> Tensor:
    """Lower `target[indices] = values`, where None is a slice. Return the new contents."""
    combine = Combine.ADD if accumulate else Combine.REPLACE
    values, access = of_dtype(values, target), None
    if masked := masks.sole_mask(emit, indices, target):
        mask, first = masked
        trailing = target.rank - first - mask.rank
        count = values.shape[-trailing - 1] if values.rank > trailing else 1
        if count == 1:
            return _select(emit, target, mask, first, values, combine)
        if isinstance(count, int):
            access = masks.access_for(emit, target, [*[None] * first, *_counted(emit, mask, count)])
    access = access or masks.advanced_access(emit, target, indices)
    return emit.scatter(access, target, emit.broadcast(values, access.plan.shape), combine)


def masked_index_put(
    emit: Emitter,
    target: Tensor,
    mask: Tensor,
    indices: masks.Indices,
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    """Write as `index_put` does, but not where `mask`, broadcast against the indices, is false."""

    def kept(dim: int, index: Tensor) -> Index:
        rule, size = emit.index(index, wraps=True).rule, target.shape[dim]
        if rule.needs_check:
            looked_at = emit.elementwise(lambda i, is_set: is_set.select(i, 0), index, mask)
            moved = product([*values.shape, size])
            emit.check(Check(looked_at, 0 - size, size, Fault.bad_index(emit.op, dim), size, moved))

        def coordinate(number: Scalar, is_set: Scalar) -> Scalar:
            at, is_valid = rule.coordinate(number, as_scalar(size, I64), I64)
            return (is_set & is_valid).select(at, -1)

        return Index(emit.elementwise(coordinate, index, mask, dtype=I64), OR_ZERO)

    mask = masks.as_mask(mask)
    masked = [kept(dim, index) if index else None for dim, index in enumerate(indices)]
    access = masks.access_for(emit, target, masked)
    values = emit.broadcast(of_dtype(values, target), access.plan.shape)
    return emit.scatter(access, target, values, Combine.ADD if accumulate else Combine.REPLACE)


@pattern("_unsafe_masked_index_put_accumulate")
def clamped_index_add(
    emit: Emitter, target: Tensor, mask: Tensor, indices: masks.Indices, values: Tensor
) -> Tensor:
    access = masks.access_for(emit, target, [Index(i, CLAMPED) if i else None for i in indices])
    terms = emit.elementwise(lambda x, is_set: is_set.blend(x, 0), values, masks.as_mask(mask))
    return emit.scatter(access, target, emit.broadcast(terms, access.plan.shape), Combine.ADD)


@pattern("index_put.aligned")
def index_put_aligned(
    emit: Emitter, target: Tensor, indices: masks.Indices, values: Tensor, accumulate: bool
) -> Tensor:
    """Lower `x[mask] = values[mask]` to a select. Only `cancel_masks` makes this op."""
    masked = masks.sole_mask(emit, indices, target)
    assert masked is not None
    message = f"shapes {show(values.shape)} and {show(target.shape)} must agree under one mask"
    emit.plan.same(values.shape, target.shape, message)
    combine = Combine.ADD if accumulate else Combine.REPLACE
    return _write_where(emit, target, *masked, values.with_shape(target.shape), combine)


def of_dtype(values: Tensor, target: Tensor) -> Tensor:
    """Convert values to the target's dtype. As in eager, only a single value may differ."""
    if values.dtype != target.dtype and values.count() != 1:
        raise Declined(
            f"{values.dtype.name} values of shape {show(values.shape)} cannot be written"
            f" to {target.dtype.name} of shape {show(target.shape)}"
        )
    return linalg.converted(values, target.dtype)


def _select(
    emit: Emitter, target: Tensor, mask: Tensor, first: int, values: Tensor, combine: Combine
) -> Tensor:
    """Write the same values at every set element of the mask, with no need to count them."""
    indexed = (*target.shape[:first], 1, *target.shape[first + mask.rank :])

    def past_mask(axis: Direct) -> Direct:
        if not isinstance(axis, Along) or axis.dim < first:
            return axis
        return Along(axis.dim + mask.rank - 1, axis.fit) if axis.dim > first else Zero()

    axes = [past_mask(axis) for axis in emit.plan.fit(values.shape, indexed, "values")]
    return _write_where(emit, target, mask, first, emit.follow(values, axes, target.shape), combine)


def _write_where(
    emit: Emitter, target: Tensor, mask: Tensor, first: int, values: Tensor, combine: Combine
) -> Tensor:
    if combine is not Combine.REPLACE:
        values = linalg.elementwise(combine.on(target.dtype).apply, target.dtype, target, values)
    axes = [Along(first + dim) for dim in range(mask.rank)]
    return emit.select(emit.follow(mask, axes, target.shape), values, target)


def _counted(emit: Emitter, mask: Tensor, count: int) -> list[Index]:
    """Index by a mask whose count the values give, so that the host need not wait for it."""
    counted = emit.count(mask)
    template = "the mask has {value} set elements, but there are {limit} values"
    emit.require_within(counted.total, count, count, template, "another number of")
    return masks.coordinates(emit, masks.first_places(emit, counted, count, 0), mask.shape)
