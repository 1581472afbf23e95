"""IREE 3.14 adds a sum's terms one after another, and so loses digits that eager keeps: a float32
sum of 8 million terms can be 8% short. A long sum of static size is taken in blocks instead."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..replacements import replaces

aten = torch.ops.aten

_LONG, _BLOCK = 8192, 1024
Dims = Sequence[int] | None


def _dims(x: Tensor, dim: Dims) -> list[int]:
    return sorted({one % x.ndim for one in dim}) if dim and x.ndim else [*range(x.ndim)]


def is_long(x: Tensor, dim: Dims) -> bool:
    sizes = [x.shape[one] for one in _dims(x, dim)]
    return x.is_floating_point() and math.prod(n for n in sizes if isinstance(n, int)) > _LONG


def widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _count(x: Tensor, dim: Dims) -> Any:
    return math.prod(x.shape[one] for one in _dims(x, dim))


def _total(x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """One dimension after another, from the last."""
    for one in reversed(_dims(x, dim)):
        x = _along(x, one, keepdim)
    return x


def _along(x: Tensor, dim: int, keepdim: bool) -> Tensor:
    size = x.shape[dim]
    if not isinstance(size, int) or size <= _LONG:
        return x.sum(dim, keepdim)
    blocks, rest = divmod(size, _BLOCK)
    whole = x.narrow(dim, 0, size - rest).unflatten(dim, (blocks, _BLOCK))  # type: ignore[no-untyped-call]
    total = _along(whole.sum(dim + 1), dim, keepdim)
    return total + x.narrow(dim, size - rest, rest).sum(dim, keepdim) if rest else total


@replaces(aten.sum.default, aten.sum.dim_IntList)
def _sum(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not is_long(x, dim) or not (dtype := dtype or x.dtype).is_floating_point:
        return NotImplemented
    return _total(widened(x.to(dtype)), dim, keepdim).to(dtype)


@replaces(aten.mean.default, aten.mean.dim)
def _mean(x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    if not is_long(x, dim) or not (dtype := dtype or x.dtype).is_floating_point:
        return NotImplemented
    return (_total(widened(x.to(dtype)), dim, keepdim) / _count(x, dim)).to(dtype)


@replaces(aten.linalg_vector_norm.default)
def _norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    if not is_long(x, dim) or ord not in (1, 2):
        return NotImplemented
    wide = widened(x.to(dtype or x.dtype))
    total = _total(wide * wide if ord == 2 else wide.abs(), dim, keepdim)
    return (total.sqrt() if ord == 2 else total).to(dtype or x.dtype)


def variance_and_mean(
    x: Tensor, dim: Dims = None, *, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    wide, count = widened(x), _count(x, dim)
    mean = _total(wide, dim, True) / count
    squares = _total((wide - mean) * (wide - mean), dim, keepdim)
    variance = squares / (count - (1 if correction is None else correction))
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)
