"""The patterns for ops that sort, or select the first elements of an order."""

from collections.abc import Sequence

from ...dialect.order import Order
from ...emit.emitter import Emitter
from ...ir import Size, Tensor
from ...plan import Relation, reduced_shape, show, wrap_dim
from ..registry import pattern
from ..repairs.reductions import first_extreme


@pattern("sort", "argsort")
@pattern("sort.stable", "argsort.stable", operands="keys _ dim descending")
def sort(emit: Emitter, keys: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    results = emit.sort(keys.at_least_1d(), wrap_dim(dim, keys.rank), Order(descending))
    wanted = results[1:] if emit.op.startswith("argsort") else results
    return [result.reshape(keys.shape) for result in wanted]


@pattern("topk")
def topk(emit: Emitter, keys: Tensor, k: Size, dim: int, largest: bool = True) -> Sequence[Tensor]:
    table, dim = keys.at_least_1d(), wrap_dim(dim, keys.rank)
    _require_k(emit, k, 0, table, dim)
    if not keys.rank:
        return sort(emit, keys, dim, largest)
    return emit.sort(table, dim, Order(largest), k)


@pattern("kthvalue")
def kthvalue(emit: Emitter, keys: Tensor, k: int, dim: int, keepdim: bool) -> Sequence[Tensor]:
    table, dim = keys.at_least_1d(), wrap_dim(dim, keys.rank)
    _require_k(emit, k, 1, table, dim)
    length = table.shape[dim]
    from_the_top = isinstance(length, int) and 2 * k > length + 1
    keep = length - k + 1 if isinstance(length, int) and from_the_top else k
    results = emit.sort(table, dim, Order(from_the_top), keep)
    shape = reduced_shape(keys.shape, [dim], keepdim)
    return [emit.shifted(result, keep - 1, 1, dim).reshape(shape) for result in results]


@pattern("argmax")
def argmax(emit: Emitter, keys: Tensor, dim: int | None, keepdim: bool = False) -> Tensor:
    return first_extreme(emit, keys, dim, keepdim, largest=True)[1]


@pattern("argmin")
def argmin(emit: Emitter, keys: Tensor, dim: int | None, keepdim: bool = False) -> Tensor:
    return first_extreme(emit, keys, dim, keepdim, largest=False)[1]


def _require_k(emit: Emitter, k: Size, least: int, keys: Tensor, dim: int) -> None:
    message = f"k is out of range for dimension {dim} of shape {show(keys.shape)}"
    emit.plan.require(least, Relation.AT_MOST, k, message)
    emit.plan.require(k, Relation.AT_MOST, keys.shape[dim], message)
