"""Takes a long reduction of static size in blocks.

IREE 3.14 combines the terms one after another. A float32 sum of 8 million terms can then be 8%
short, and for most sizes and dtypes a GPU walks a whole row on one thread.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..replacements import replaces

aten = torch.ops.aten

_LONG, _BLOCK = 8192, 1024
_EVEN_BLOCKS = range(_BLOCK, 96, -32)  # With no rest, the rows need no copy.
Dims = int | Sequence[int] | None


def _dims(x: Tensor, dim: Dims) -> list[int]:
    named = [dim] if isinstance(dim, int) else dim
    return sorted({one % x.ndim for one in named}) if named and x.ndim else [*range(x.ndim)]


def _is_long(x: Tensor, dim: Dims) -> bool:
    sizes = [x.shape[one] for one in _dims(x, dim)]
    return not x.is_complex() and math.prod(n for n in sizes if isinstance(n, int)) > _LONG


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _count(x: Tensor, dim: Dims) -> Any:
    return math.prod(x.shape[one] for one in _dims(x, dim))


@dataclass(frozen=True)
class _Blocked:
    """A reduction, and the op that joins two of its results."""

    reduce: Callable[[Tensor, int, bool], Tensor]
    join: Callable[[Tensor, Tensor], Tensor]

    def __call__(self, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
        for one in reversed(_dims(x, dim)):
            x = self._along(x, one, keepdim)
        return x

    def _along(self, x: Tensor, dim: int, keepdim: bool) -> Tensor:
        size = x.shape[dim]
        if not isinstance(size, int) or size <= _LONG:
            return self.reduce(x, dim, keepdim)
        block = next((block for block in _EVEN_BLOCKS if size % block == 0), _BLOCK)
        blocks, rest = divmod(size, block)
        whole = x.narrow(dim, 0, size - rest).unflatten(dim, (blocks, block))  # type: ignore[no-untyped-call]
        result = self._along(self.reduce(whole, dim + 1, False), dim, keepdim)
        if not rest:
            return result
        return self.join(result, self.reduce(x.narrow(dim, size - rest, rest), dim, keepdim))


_total = _Blocked(Tensor.sum, torch.add)
_greatest, _least = _Blocked(Tensor.amax, torch.maximum), _Blocked(Tensor.amin, torch.minimum)
_any, _all = _Blocked(Tensor.any, torch.bitwise_or), _Blocked(Tensor.all, torch.bitwise_and)


def _if_long(blocked: _Blocked, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return blocked(x, dim, keepdim) if _is_long(x, dim) else NotImplemented


for _blocked, _ops in [
    (_greatest, [aten.amax.default, aten.max.default]),
    (_least, [aten.amin.default, aten.min.default]),
    (_any, [aten.any.default, aten.any.dim]),
    (_all, [aten.all.default, aten.all.dim]),
]:
    replaces(*_ops)(functools.partial(_if_long, _blocked))


def _extreme_and_place(find: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    """`argmax` and `argmin` have kernels of ours."""
    if not _is_long(x, dim):
        return NotImplemented
    place = find(x.byte() if x.dtype is torch.bool else x, dim, True)
    both = x.gather(dim, place), place
    return both if keepdim else tuple(result.squeeze(dim) for result in both)


replaces(aten.max.dim)(functools.partial(_extreme_and_place, torch.argmax))
replaces(aten.min.dim)(functools.partial(_extreme_and_place, torch.argmin))


@replaces(aten.sum.default, aten.sum.dim_IntList)
def _sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    dtype = dtype or (x.dtype if x.is_floating_point() else torch.int64)
    if not _is_long(x, dim) or dtype.is_complex:
        return NotImplemented
    terms = widened(x.to(dtype)) if dtype.is_floating_point else x.to(dtype)
    return _total(terms, dim, keepdim).to(dtype)


@replaces(aten.mean.default, aten.mean.dim)
def _mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not _is_long(x, dim) or not (dtype := dtype or x.dtype).is_floating_point:
        return NotImplemented
    return (_total(widened(x.to(dtype)), dim, keepdim) / _count(x, dim)).to(dtype)


@replaces(aten.linalg_vector_norm.default)
def _norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if not _is_long(x, dim) or ord not in (1, 2):
        return NotImplemented
    wide = widened(x.to(dtype or x.dtype))
    total = _total(wide * wide if ord == 2 else wide.abs(), dim, keepdim)
    return (total.sqrt() if ord == 2 else total).to(dtype or x.dtype)


def _softmax(is_log: bool, x: Tensor, dim: int, half_to_float: bool) -> Any:
    if not _is_long(x, dim):
        return NotImplemented
    shifted = widened(x) - widened(_greatest(x, dim, True))
    weights = shifted.exp()
    total = _total(weights, dim, True)
    result = shifted - total.log() if is_log else weights / total
    return result if half_to_float else result.to(x.dtype)


replaces(aten._softmax.default)(functools.partial(_softmax, False))
replaces(aten._log_softmax.default)(functools.partial(_softmax, True))


@replaces(aten.var_mean.correction)
def _variance_and_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    if not _is_long(x, dim):
        return NotImplemented
    wide, count = widened(x), _count(x, dim)
    mean = _total(wide, dim, True) / count
    squares = _total((wide - mean) * (wide - mean), dim, keepdim)
    variance = squares / (count - (1 if correction is None else correction))
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


@replaces(aten.var.correction)
def _variance(x: Tensor, dim: Dims = None, **settings: Any) -> Any:
    return _variance_and_mean(x, dim, **settings)[0] if _is_long(x, dim) else NotImplemented


@replaces(aten.std.correction)
def _deviation(x: Tensor, dim: Dims = None, **settings: Any) -> Any:
    if not _is_long(x, dim):
        return NotImplemented
    return _variance(widened(x), dim, **settings).sqrt().to(x.dtype)
