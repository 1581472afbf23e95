"""The patterns for ONNX's indexing ops, from opset 11. Keyword-only parameters are attributes."""

from collections.abc import Sequence

from ...dialect.access import TRUSTED, Index
from ...dialect.combine import Combine
from ...emit.emitter import Emitter
from ...emit.masks import advanced_access, set_places
from ...errors import Declined
from ...ir import Operation, Scalar, Size, Tensor, linalg
from ...ir.bindings import producer
from ...ir.dtypes import BOOL, I64, INDEX
from ...ir.torch_values import TorchType, torch_name
from ...plan import Along, show, wrap_dim
from ..operands import Wanted
from ..registry import Tensors, pattern
from .masks import nonzero
from .ordering import topk
from .reads import index, index_select, points_access
from .unique import unique
from .writes import reduce_into

_RENAMED = {"none": None, "mul": "multiply"}  # Reductions that PyTorch has other names for.


@pattern("onnx::Gather", optional=True)
def gather(emit: Emitter, op: Operation, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    sources = [made and torch_name(made) for made in map(producer, op.operands)]
    if sources[1] == "onnx.Constant" and sources[0] and (data.rank, data.dtype) == (1, I64):
        raise Declined("it may take a size from a shape, which torch-mlir folds")
    return index(emit, data, [*[None] * wrap_dim(axis, data.rank), indices])


@pattern("onnx::GatherElements", optional=True)
def gather_elements(emit: Emitter, data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return emit.gather(points_access(emit, data, axis, indices, wraps=True), data)


@pattern("onnx::GatherND", optional=True)
def gather_nd(emit: Emitter, data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batch = [emit.positions(indices.shape[:-1], dim) for dim in range(batch_dims)]
    return index(emit, data, [*batch, *_columns(indices)])


@pattern("onnx::ScatterElements", "onnx::ScatterND", optional=True)
def scatter(
    emit: Emitter,
    data: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> Tensor:
    if emit.op == "ScatterND":
        access = advanced_access(emit, data, [*_columns(indices)])
    else:
        access = points_access(emit, data, axis, indices, wraps=True)
    values = emit.broadcast(updates, access.plan.shape, "updates")
    return reduce_into(emit, access, data, values, _RENAMED.get(reduction, reduction), True)


@pattern("onnx::NonZero", optional=True)
def non_zero(emit: Emitter, wanted: Wanted, data: Tensor) -> Tensors:
    return _as_declared(emit, wanted, [emit.permute(nonzero(emit, data), [1, 0])])


@pattern("onnx::Compress", optional=True)
def compress(
    emit: Emitter, wanted: Wanted, data: Tensor, condition: Tensor, *, axis: int | None = None
) -> Tensors:
    places = set_places(emit, linalg.converted(condition, BOOL))
    source = data.flatten() if axis is None else data
    return _as_declared(emit, wanted, [index_select(emit, source, axis or 0, places)])


@pattern("onnx::OneHot", optional=True)
def one_hot(
    emit: Emitter, op: Operation, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1
) -> Tensor:
    """Lower `OneHot`, in which an index that is out of range sets no class."""
    dim = wrap_dim(axis, indices.rank + 1)
    classes = _size(op, dim, depth)
    shape = [*indices.shape[:dim], classes, *indices.shape[dim:]]
    numbers = emit.follow(indices, [Along(d + (d >= dim)) for d in range(indices.rank)], shape)
    off, on = (values.narrow(0, place, 1).reshape([]) for place in (0, 1))

    def element(off: Scalar, on: Scalar, number: Scalar, here: Scalar) -> Scalar:
        return (here.eq(number.to(I64)) | here.eq(number.to(I64) + classes)).blend(on, off)

    return emit.elementwise(element, off, on, numbers, emit.positions(shape, dim))


@pattern("onnx::TopK", optional=True)
def top_k(
    emit: Emitter, op: Operation, keys: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1
) -> Tensors:
    return topk(emit, keys, _size(op, wrap_dim(axis, keys.rank), k), axis, bool(largest))


@pattern("onnx::Unique", optional=True)
def unique_with_firsts(
    emit: Emitter, wanted: Wanted, data: Tensor, *, axis: int | None = None, sorted: int = 1
) -> Tensors:
    """Return the values, where each first occurs, the inverse indices, and the counts."""
    everything: Wanted = [TorchType((None,), I64.in_torch_dialect)] * 3
    values, inverse, counts = unique(emit, everything, data, axis)
    inverse, later = inverse.flatten(), emit.full(counts.shape, I64.limits[1], I64)
    access = emit.access(later, Index(inverse, TRUSTED))
    firsts = emit.scatter(access, later, emit.positions(inverse.shape), Combine.MINIMUM)
    if not sorted:
        firsts, order = emit.sort(firsts, 0)
        values = emit.pick(values, order, dim=wrap_dim(axis or 0, values.rank))
        inverse, counts = emit.pick(emit.sort(order, 0)[1], inverse), emit.pick(counts, order)
    return _as_declared(emit, wanted, [values, firsts, inverse, counts])


def _columns(indices: Tensor) -> list[Tensor]:
    if not indices.rank or not isinstance(indices.shape[-1], int):
        raise Declined(f"the last size of the indices, {show(indices.shape)}, must be static")
    return [indices.column(number) for number in range(indices.shape[-1])]


def _size(op: Operation, dim: int, holder: Tensor) -> Size:
    """Return a size of the first result: from its type if static, or else from this tensor."""
    declared = TorchType.of(op.results[0]).shape[dim]
    return holder.reshape([]).element().to(INDEX) if declared is None else declared


def _as_declared(emit: Emitter, wanted: Wanted, results: Sequence[Tensor]) -> Tensors:
    """Require that the results have their declared sizes, which may depend on the data."""
    for kind, result in zip(wanted, results):
        if kind is not None:
            sizes = [own if size is None else size for size, own in zip(kind.shape, result.shape)]
            emit.plan.same(result.shape, sizes, f"the result is not of shape {show(kind.shape)}")
    return results
