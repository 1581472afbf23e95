"""Ops that leave out a conversion or a broadcast that eager makes."""

import functools
from typing import Any

import torch
from torch import Tensor

from ..replacements import replaces

aten, prims = torch.ops.aten, torch.ops.prims


@replaces(aten.copy.default)
def _copy(x: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """torch 2.13 replaces a copy into a buffer by its source, whatever its shape and dtype."""
    if not isinstance(source, Tensor):
        return torch.full_like(x, source)
    return source.to(x.dtype).expand(x.shape).clone()


@replaces(aten.slice_scatter.default)
def _slice_scatter(x: Tensor, part: Tensor, *where: Any, **named: Any) -> Any:
    """torch-mlir 20261001 cannot lower it for two dtypes."""
    if part.dtype is x.dtype:
        return NotImplemented
    return aten.slice_scatter.default(x, part.to(x.dtype), *where, **named)


@replaces(aten.full_like.default)
def _full_like(x: Tensor, fill_value: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Any:
    """torch-mlir 20261001 folds a uniform tensor of bytes to a signed one, and then fails."""
    dtype = dtype or x.dtype
    if dtype.itemsize > 1 or dtype in (torch.bool, torch.int8):
        return NotImplemented
    wide = torch.float32 if dtype.is_floating_point else torch.int32
    return torch.full_like(x, fill_value, dtype=wide).to(dtype)


def _compare(op: Any, x: Tensor, y: Any) -> Any:
    """torch-mlir 20261001 compares in the tensor's own dtype, so that `True >= -2` is false."""
    if not isinstance(y, Tensor | bool | int | float):
        return NotImplemented
    dtype = torch.result_type(x, y)
    if x.dtype is dtype and getattr(y, "dtype", dtype) is dtype:
        return NotImplemented
    return op(x.to(dtype), y.to(dtype) if isinstance(y, Tensor) else y)


for _family in (aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge):
    for _op in (_family.Scalar, _family.Tensor):
        replaces(_op)(functools.partial(_compare, _op))


@replaces(prims.convert_element_type.default)
def _convert(x: Tensor, dtype: torch.dtype) -> Any:
    """torch-mlir 20261001 leaves a negative float undefined as a uint8. Eager wraps it around."""
    if dtype is not torch.uint8 or not x.is_floating_point():
        return NotImplemented
    return x.long().to(dtype)


def _accumulate(op: Any, x: Tensor, *where: Any, dtype: Any = None, **named: Any) -> Any:
    """torch-mlir 20261001 widens the terms of a sum or a product as if they had a sign."""
    if x.dtype.is_signed or x.dtype in (torch.bool, dtype):
        return NotImplemented
    return op(x.to(dtype or torch.int64), *where, dtype=dtype, **named)


for _op in (
    *(aten.sum.default, aten.sum.dim_IntList, aten.prod.default, aten.prod.dim_int),
    *(aten.mean.default, aten.mean.dim),
):
    replaces(_op)(functools.partial(_accumulate, _op))


@replaces(aten.trace.default)
def _trace(x: Tensor) -> Any:
    return NotImplemented if x.dtype.is_signed else x.diagonal().sum()


def _reduce_in_float32(op: Any, x: Tensor, *where: Any, **named: Any) -> Any:
    """torch-mlir rounds a 16-bit sum after each term, where eager rounds once.

    Nor can IREE 3.14 lower a SIMD group's reduction of bfloat16 to SPIR-V.
    """
    is_narrow = x.dtype in (torch.float16, torch.bfloat16)
    if not is_narrow or named.pop("dtype", None) not in (None, x.dtype):
        return NotImplemented
    results = op(x.float(), *where, **named)
    return (
        (results[0].to(x.dtype), results[1]) if isinstance(results, tuple) else results.to(x.dtype)
    )


for _op in (
    *(aten.sum.default, aten.sum.dim_IntList, aten.mean.default, aten.mean.dim),
    *(aten.amax.default, aten.amin.default, aten.max.default, aten.min.default),
    *(aten.max.dim, aten.min.dim, aten.linalg_vector_norm.default),
):
    replaces(_op)(functools.partial(_reduce_in_float32, _op))
