"""The patterns for ops that write or reduce at indices along one dimension."""

from ...dialect.access import Access
from ...dialect.combine import REDUCTIONS, Combine
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Operand, Scalar, Tensor, linalg
from ...ir.dtypes import C64, F32, I32, I64
from ...ir.scalar import as_scalar
from ...ir.tensor import Shape, TensorLike
from ...plan import Along, Fit, Plan, show
from ...upstream.provenance import is_stored
from ..registry import pattern
from .index_put import of_dtype
from .reads import points_access, rows_access, slices_access


@pattern("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
@pattern("scatter_reduce.two")
def scatter(
    emit: Emitter,
    target: Tensor,
    dim: int,
    index: Tensor,
    source: TensorLike,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if index.is_empty:
        return target
    table = target.at_least_1d()
    access = points_access(emit, table, dim, index)
    shape = access.plan.shape
    if isinstance(source, Tensor):
        source = of_dtype(source, target).at_least_1d()
        values = emit.follow(source, emit.plan.prefix(source.shape, shape, "the source"), shape)
    else:
        values = emit.full(shape, source, target.dtype)
    return reduce_into(emit, access, table, values, reduce, include_self).reshape(target.shape)


@pattern("scatter_add")
def scatter_add(emit: Emitter, target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(emit, target, dim, index, source, "sum")


@pattern("index_copy", "index_reduce")
def index_reduce(
    emit: Emitter,
    target: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    table, source = target.at_least_1d(), of_dtype(source, target).at_least_1d()
    access = slices_access(emit, table, dim, index, wraps=False)
    shape = access.plan.shape
    message = f"a source of shape {show(source.shape)} is not the indexed shape {show(shape)}"
    values = emit.conform(source, shape, message)
    return reduce_into(emit, access, table, values, reduce, include_self).reshape(target.shape)


@pattern("index_add")
def index_add(
    emit: Emitter, target: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Operand
) -> Tensor:
    if alpha != 1:
        scale = as_scalar(alpha, source.dtype)
        source = linalg.elementwise(lambda x: x * scale, source.dtype, source)
    return index_reduce(emit, target, dim, index, source, "sum")


@pattern("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(emit: Emitter, target: Tensor, dim: int, index: Tensor, value: TensorLike) -> Tensor:
    table = target.at_least_1d()
    access = slices_access(emit, table, dim, index, wraps=True)
    values = filled(emit, access.plan.shape, value, target.dtype)
    return emit.scatter(access, table, values).reshape(target.shape)


@pattern("put")
def put(emit: Emitter, target: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    shapes = f"shapes {show(index.shape)} and {show(source.shape)}"
    flat, index, source = target.flatten(), index.flatten(), of_dtype(source, target).flatten()
    values = emit.conform(source, index.shape, f"{shapes} differ in their number of elements")
    access = rows_access(emit, flat, index, wraps=True)
    combine = Combine.ADD if accumulate else Combine.REPLACE
    return emit.scatter(access, flat, values, combine).reshape(target.shape)


def filled(emit: Emitter, shape: Shape, value: TensorLike, dtype: DType) -> Tensor:
    """Broadcast a number, or a 0-d tensor, to `shape`."""
    if not isinstance(value, Tensor):
        return emit.full(shape, value, dtype)
    if value.rank:
        raise Declined(f"the value must be 0-d, not of shape {show(value.shape)}")
    return emit.broadcast(linalg.converted(value, dtype), shape)


def reduce_into(
    emit: Emitter,
    access: Access,
    target: Tensor,
    values: Tensor,
    reduce: str | None,
    include_self: bool,
) -> Tensor:
    combine = REDUCTIONS.get(reduce)
    if combine is None or (target.dtype == C64 and combine in (Combine.MAXIMUM, Combine.MINIMUM)):
        raise Declined(f"no reduction {reduce!r} for {target}")
    is_mean, identity = reduce == "mean", combine.identity(target.dtype)
    if values.is_empty:
        return target
    if not is_mean and (include_self or _has_few_updates(target, values)):
        if not include_self:
            target, access = emit.scatter(access, target, identity), access.verified()
        return emit.scatter(access, target, values, combine)
    counts = emit.broadcast(_count_slices(emit, access, target), target.shape)
    start = target if include_self else emit.full(target.shape, identity, target.dtype)
    totals = emit.scatter(access.verified(), start, values, combine)

    def finish(total: Scalar, count: Scalar, old: Scalar) -> Scalar:
        result = mean(total, count + int(include_self)) if is_mean else total
        return result if include_self else (count > 0).blend(result, old)

    return emit.compute(linalg.elementwise(finish, target.dtype, totals, counts, target))


def _has_few_updates(target: Tensor, values: Tensor) -> bool:
    """Return whether resetting what is written costs less than a pass over the whole target."""
    size, count = target.count(), values.count()
    if isinstance(size, int) and isinstance(count, int):
        return count < size
    return is_stored(target.value)


def _count_slices(emit: Emitter, access: Access, target: Tensor) -> Tensor:
    """Count each element's updates. A dimension along which the count is equal has size 1."""
    plan = access.plan
    whole = {a.dim for a in plan.axes if isinstance(a, Along) and a.fit is Fit.EQUAL}
    whole -= plan.index_dims
    shape = tuple(1 if dim in whole else size for dim, size in enumerate(plan.shape))
    axes = zip(plan.axes, target.shape)
    sizes = [1 if isinstance(axis, Along) and axis.dim in whole else size for axis, size in axes]
    narrow = Access(Plan(shape, plan.axes), access.indices)
    return emit.scatter(narrow, emit.full(sizes, 0, I32), 1, Combine.ADD)


def mean(total: Scalar, count: Scalar) -> Scalar:
    """Divide a total by its count. With a count of 0 it stays."""
    dtype, count = total.dtype, count.max(1)
    if dtype.is_float or dtype == C64:
        wide = F32 if dtype.bits < 32 else dtype
        # GPUs divide inexactly, even by 1.
        return count.eq(1).blend(total, (total.to(wide) / count.to(wide)).to(dtype))
    wide = I64 if dtype.bits >= 32 else I32
    return (total.to(wide) // count.to(wide)).to(dtype)
