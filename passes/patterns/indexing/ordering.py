"""The patterns for ops that sort, or select the first elements of an order."""

from collections.abc import Sequence

from ...dialect.order import Order
from ...emit.emitter import Emitter
from ...ir import Size, Tensor
from ...plan import Relation, show, wrap_dim
from ..registry import pattern


@pattern("sort", "argsort")
def sort(emit: Emitter, keys: Tensor, dim: int, descending: bool) -> Sequence[Tensor]:
    results = emit.sort(keys.at_least_1d(), wrap_dim(dim, keys.rank), Order(descending))
    wanted = results[1:] if emit.op.startswith("argsort") else results
    return [result.reshape(keys.shape) for result in wanted]


@pattern("sort.stable", "argsort.stable")
def sort_stable(
    emit: Emitter, keys: Tensor, stable: bool | None, dim: int, descending: bool
) -> Sequence[Tensor]:
    return sort(emit, keys, dim, descending)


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
    return [_reduced(emit.shifted(r, keep - 1, 1, dim), keys, dim, keepdim) for r in results]


@pattern("argmax")
def argmax(emit: Emitter, keys: Tensor, dim: int | None, keepdim: bool = False) -> Tensor:
    return _first(emit, keys, dim, keepdim, Order(descending=True))


@pattern("argmin")
def argmin(emit: Emitter, keys: Tensor, dim: int | None, keepdim: bool = False) -> Tensor:
    return _first(emit, keys, dim, keepdim, Order(nan_is_least=True))


def _first(emit: Emitter, keys: Tensor, dim: int | None, keepdim: bool, order: Order) -> Tensor:
    table = keys.flatten() if dim is None else keys.at_least_1d()
    along = wrap_dim(dim or 0, table.rank)
    message = f"cannot reduce over no elements, in shape {show(keys.shape)}"
    emit.plan.require(1, Relation.AT_MOST, table.shape[along], message)
    _, places = emit.sort(table, along, order, 1)
    if dim is None:
        return places.reshape([1] * keys.rank if keepdim else [])
    return _reduced(places, keys, along, keepdim)


def _reduced(result: Tensor, keys: Tensor, dim: int, keepdim: bool) -> Tensor:
    if keepdim and keys.rank:
        return result
    return result.reshape([*keys.shape[:dim], *keys.shape[dim + 1 :]])


def _require_k(emit: Emitter, k: Size, least: int, keys: Tensor, dim: int) -> None:
    message = f"k is out of range for dimension {dim} of shape {show(keys.shape)}"
    emit.plan.require(least, Relation.AT_MOST, k, message)
    emit.plan.require(k, Relation.AT_MOST, keys.shape[dim], message)
