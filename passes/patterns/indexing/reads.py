"""The patterns for ops that read at indices."""

from enum import IntEnum

from ...dialect.access import CLAMPED, Access, Index
from ...dialect.combine import Combine, accumulator_of
from ...emit.emitter import Emitter
from ...emit.masks import Indices, access_for, advanced_access, as_mask, sole_mask
from ...errors import Declined, IndexMessage
from ...ir import Operand, Operation, Scalar, Size, Tensor, linalg
from ...ir.bindings import made_by
from ...ir.dtypes import I64
from ...ir.torch_values import TorchType, to_builtin
from ...plan import Axis, Lookup, Plan, show, wrap_dim
from ...upstream.provenance import unconverted
from ..registry import Tensors, pattern

_EXPANSIONS = ("torch.aten.expand", "torch.aten.broadcast_to", "torch.aten.repeat")


@pattern("index.Tensor", "index.Tensor_hacked_twin")
@pattern("_unsafe_index.Tensor", "_unsafe_index.Tensor_hacked_twin")
def index(emit: Emitter, source: Tensor, indices: Indices) -> Tensor:
    masked = sole_mask(emit, indices, source)
    if masked and masked[0].rank == source.rank:
        return emit.compact(emit.count(masked[0]), source)
    return emit.gather(advanced_access(emit, source, indices), source)


@pattern("_unsafe_masked_index")
def clamped_index(
    emit: Emitter, source: Tensor, mask: Tensor, indices: Indices, fill: Operand
) -> Tensor:
    access = access_for(emit, source, [Index(i, CLAMPED) if i else None for i in indices])
    filler = emit.full([], fill, source.dtype)
    found = emit.gather(access, source)
    return emit.elementwise(Scalar.blend, as_mask(mask), found, filler, dtype=source.dtype)


@pattern("index_select")
def index_select(emit: Emitter, source: Tensor, dim: int, index: Tensor) -> Tensor:
    table = source.at_least_1d()
    access = slices_access(emit, table, dim, index, wraps=False)
    if 0 in access.plan.shape:
        emit.check_indices(access, table, always=True)
    result = emit.gather(access, table)
    if not source.rank:
        emit.plan.same(result.shape, [1], f"a 0-d tensor takes one index, not {show(index.shape)}")
    return result if source.rank else result.reshape([])


@pattern("gather")
def gather(emit: Emitter, source: Tensor, dim: int, index: Tensor) -> Tensor:
    if index.is_empty:
        return Tensor.empty(index.shape, source.dtype)
    source = source.at_least_1d()
    return emit.gather(points_access(emit, source, dim, index), source).reshape(index.shape)


@pattern("take")
def take(emit: Emitter, source: Tensor, index: Tensor) -> Tensor:
    flat = source.flatten()
    return emit.gather(rows_access(emit, flat, index, wraps=True), flat)


@pattern("take_along_dim")
def take_along_dim(emit: Emitter, source: Tensor, index: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return gather(emit, source.flatten(), 0, index.flatten())
    if source.rank != index.rank:
        raise Declined(f"shapes {show(source.shape)} and {show(index.shape)} differ in rank")
    table, index = source.at_least_1d(), index.at_least_1d()
    dim = wrap_dim(dim, table.rank)
    others = (*table.shape[:dim], 1, *table.shape[dim + 1 :])
    name = "the input and indexing tensors"
    shape = emit.plan.broadcast([others, index.shape], name, IndexMessage)
    axes: list[Axis] = [*emit.plan.trailing_axes(others, shape)]
    axes[dim] = Lookup(emit.plan.trailing_axes(index.shape, shape))
    result = emit.gather(Access(Plan(shape, tuple(axes)), (emit.index(index, wraps=True),)), table)
    return result if source.rank else result.reshape([])


@pattern("embedding")
def embedding(emit: Emitter, weight: Tensor, index: Tensor) -> Tensor:
    return emit.gather(rows_access(emit, weight, index, wraps=False), weight)


class LossReduction(IntEnum):
    NONE = 0
    MEAN = 1
    SUM = 2


@pattern("nll_loss_nd", "nll_loss", "nll_loss2d", "nll_loss_forward", "nll_loss2d_forward")
def nll_loss(
    emit: Emitter,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: Size,
) -> Tensors:
    """Read each sample's score at its label. Return the loss and the total weight."""
    dim, dtype, wide = min(scores.rank - 1, 1), scores.dtype, accumulator_of(scores.dtype)
    if not scores.rank or not dtype.is_float:
        raise Declined(f"expected scores of floats, not {scores}")
    shape = [*scores.shape[:dim], *scores.shape[dim + 1 :]]
    labels = linalg.converted(labels if dim else labels.reshape([]), I64)
    message = f"labels of shape {show(labels.shape)} do not fit the scores"
    labels = emit.conform(labels, shape, message)
    safe = emit.elementwise(lambda label: label.eq(ignored).select(label.like(0), label), labels)
    picked = gather(emit, scores, dim, safe.reshape([*shape[:dim], 1, *shape[dim:]])).reshape(shape)
    weight = embedding(emit, weights, safe) if weights else emit.full(shape, 1, dtype)

    def kept(x: Scalar, label: Scalar) -> Scalar:
        return label.eq(ignored).blend(x.like(0), x)

    losses = emit.elementwise(lambda x, w: -x.to(wide) * w.to(wide), picked, weight, dtype=wide)
    losses, weight = (emit.elementwise(kept, x, labels, dtype=wide) for x in (losses, weight))
    if reduction == LossReduction.NONE and dim:
        return linalg.converted(losses, dtype), emit.full([], 0, dtype)
    total, count = emit.reduce(losses, Combine.ADD), emit.reduce(weight, Combine.ADD)
    if reduction == LossReduction.MEAN:
        total = emit.elementwise(Scalar.__truediv__, total, count)
    return linalg.converted(total, dtype), linalg.converted(count, dtype)


def rows_access(emit: Emitter, tensor: Tensor, index: Tensor, *, wraps: bool) -> Access:
    """Return the access for an index of any rank into the first dimension."""
    return emit.access(tensor, emit.index(index, wraps=wraps))


def slices_access(emit: Emitter, tensor: Tensor, dim: int, index: Tensor, *, wraps: bool) -> Access:
    """Return the access for a vector of indices, each of which names a slice across `dim`."""
    if index.rank > 1:
        raise Declined(f"the index must be a vector, not of shape {show(index.shape)}")
    return emit.access(tensor, emit.index(index.at_least_1d(), wraps=wraps), dim)


def points_access(
    emit: Emitter, tensor: Tensor, dim: int, index: Tensor, *, wraps: bool = False
) -> Access:
    """Return the access that has one index along `dim` for each element that moves."""
    index = index.at_least_1d()
    plan = emit.plan.pointwise(tensor.shape, dim, index.shape)
    # An index that was expanded along some dimensions moves whole slices along them.
    if (expansion := made_by(unconverted(index.value), *_EXPANSIONS)) and _only_expands(expansion):
        index = to_builtin(expansion.operands[0])
        lookup = Lookup(emit.plan.trailing_axes(index.shape, plan.shape))
        plan = Plan(plan.shape, tuple(lookup if isinstance(a, Lookup) else a for a in plan.axes))
    return Access(plan, (emit.index(index, wraps=wraps),))


def _only_expands(operation: Operation) -> bool:
    """Return whether the op only broadcasts. `repeat` does if it repeats only sizes of 1."""
    before, after = (TorchType.of(v).shape for v in (operation.operands[0], operation.result))
    is_kept = all(old == 1 or old == new is not None for old, new in zip(before[::-1], after[::-1]))
    return is_kept or operation.name != "torch.aten.repeat"
