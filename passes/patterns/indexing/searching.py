"""The patterns for prefix sums, and for ops that search sorted rows."""

from ...dialect.access import NEAREST
from ...dialect.combine import Combine
from ...dialect.order import ASCENDING, equal, key_type
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Scalar, Size, Tensor, linalg
from ...ir.dtypes import BOOL, C64, I32, I64, INDEX
from ...ir.tensor import TensorLike
from ...plan import show, wrap_dim
from ..registry import pattern
from .reads import gather, index_select

_MAX_COUNT = 2**31 - 1


@pattern("cumsum")
@pattern("cumprod", optional=True)
def running_total(emit: Emitter, values: Tensor, dim: int, dtype: DType) -> Tensor:
    terms = linalg.converted(values.at_least_1d(), dtype)
    combine = Combine.MULTIPLY if emit.op == "cumprod" else Combine.ADD
    return emit.scan(terms, dim, combine).reshape(values.shape)


@pattern("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    emit: Emitter,
    edges: Tensor,
    values: TensorLike,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    edges, values = emit.of_one_dtype(edges, values)
    message = f"cannot search {edges} for {show(values.shape)}"
    if not edges.rank or edges.dtype == C64 or side not in (None, "left", "right"):
        raise Declined(message)
    if sorter:
        emit.plan.same(sorter.shape, edges.shape, f"the sorter is not of shape {show(edges.shape)}")
        edges = gather(emit, edges, -1, sorter)
    if edges.rank > 1:
        emit.plan.same(edges.shape[:-1], values.shape[:-1], message)
        edges = emit.conform(edges, [*values.shape[:-1], edges.shape[-1]])
    places = emit.search(edges, values, right=right or side == "right")
    return linalg.converted(places, I32 if out_int32 else I64)


@pattern("bucketize.Tensor", "bucketize.Scalar")
def bucketize(
    emit: Emitter, values: TensorLike, edges: Tensor, out_int32: bool, right: bool
) -> Tensor:
    if edges.rank != 1:
        raise Declined(f"the boundaries must be a vector, not of shape {show(edges.shape)}")
    return searchsorted(emit, edges, values, out_int32, right)


@pattern("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor")
def isin(
    emit: Emitter, values: TensorLike, members: TensorLike, unique: bool, invert: bool
) -> Tensor:
    values, members = emit.of_one_dtype(values, members)
    if members.is_empty:
        return emit.full(values.shape, invert, BOOL)
    edges, _ = emit.sort(members.flatten(), 0, ASCENDING)
    keys = [linalg.elementwise(ASCENDING.key, key_type(x.dtype), x) for x in (edges, values)]
    places = emit.search(*keys, right=False)
    count = emit.full(values.shape, edges.shape[0], I64)

    def found(value: Scalar, member: Scalar, place: Scalar, count: Scalar) -> Scalar:
        return (equal(value, member) & (place < count)) ^ int(invert)

    nearest = emit.pick(edges, places, NEAREST)
    return linalg.elementwise(found, BOOL, values, nearest, places, count)


@pattern("repeat_interleave.Tensor")
def repeat_interleave(emit: Emitter, counts: Tensor, output_size: Size | None) -> Tensor:
    """Repeat each position as often as its count says."""
    if counts.rank != 1 or counts.dtype not in (I32, I64):
        raise Declined(f"expected a vector of counts, not {counts}")
    emit.require_within(counts, 0, _MAX_COUNT, "repeats must be from 0 to {limit}, not {value}")
    # The host must not allocate for counts that fail the check.
    fit = emit.elementwise(lambda n: ((n >= 0) & (n <= _MAX_COUNT)).select(n, 0), counts, dtype=I64)
    ends = emit.scan(fit, 0)
    total = emit.pick(ends, emit.full([], counts.shape[0] - 1, I64), NEAREST)
    if output_size is None:
        output_size = 0 if counts.is_empty else total.element().to(INDEX)
    else:
        template = "the repeats add up to {value}, but output_size is {limit}"
        emit.require_within(total, output_size, output_size, template)
    places = emit.search(ends, linalg.positions([output_size]), right=True)
    return linalg.converted(places, counts.dtype)


@pattern("repeat_interleave.self_Tensor")
def repeat_slices(
    emit: Emitter, source: Tensor, counts: Tensor, dim: int | None, output_size: Size | None
) -> Tensor:
    source, dim = (source.flatten(), 0) if dim is None else (source, wrap_dim(dim, source.rank))
    counts = emit.broadcast(counts, [source.shape[dim]], "repeats")
    return index_select(emit, source, dim, repeat_interleave(emit, counts, output_size))
