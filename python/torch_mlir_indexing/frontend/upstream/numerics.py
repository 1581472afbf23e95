"""Ops that torch-mlir 20261001 or IREE 3.14 get wrong or crash on, spelt with others."""

import functools
import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...torch_compat import pytree
from ..replacements import replaces
from .long_reductions import widened

aten = torch.ops.aten

# Their sum is pi/2. The first three are short enough for a product with them to be exact.
_QUARTER_TURN = (1.5703125, 4.837512969970703e-4, 7.549533620476723e-8, 2.5633440682570896e-12)


@replaces(aten.mm.default, aten.bmm.default)
def _matrix_product(x: Tensor, y: Tensor) -> Any:
    """IREE divides by an inner size of 0, and crashes on a 1x1 slice of a vector."""
    if statically_known_true(x.shape[-1] == 1):
        return x * y
    if not any(statically_known_true(size == 0) for size in (*x.shape, *y.shape)):
        return NotImplemented
    return x.new_zeros([*x.shape[:-1], y.shape[-1]])


def _along_no_dimension(op: Any, x: Tensor, *settings: Any, **named: Any) -> Any:
    """For a 0-d tensor, torch-mlir never ends on a softmax and crashes on a variance."""
    if x.ndim:
        return NotImplemented
    results = op(x.reshape(1), *settings, **named)
    return pytree.tree_map(lambda result: result.reshape([]), results)


for _op in (
    *(aten._softmax.default, aten._log_softmax.default, aten.prod.dim_int, aten.cumprod.default),
    *(aten.min.dim, aten.any.dim, aten.all.dim, aten.var.correction, aten.var_mean.correction),
):
    replaces(_op)(functools.partial(_along_no_dimension, _op))


@replaces(aten.avg_pool3d.default)
def _avg_pool3d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """torch-mlir sums the wrong elements. This sums along one dimension after another."""
    settings = (list(values) * 3 for values in (kernel_size, stride or kernel_size, padding))
    total, counts = widened(x), torch.ones([], dtype=torch.int64, device=x.device)
    for dim, width, step, pad in zip((-3, -2, -1), *settings):
        size = x.shape[dim]
        count = (size + 2 * pad - width + (step - 1) * ceil_mode) // step + 1
        if ceil_mode:  # No window starts in the padding at the end.
            count = torch.sym_min(count, (size + pad - 1) // step + 1)  # type: ignore[no-untyped-call]
        starts = torch.arange(count, device=x.device) * step
        padded = F.pad(total, [0, 0] * (-1 - dim) + [pad, pad + step])
        total = torch.stack([padded.index_select(dim, starts + n) for n in range(width)]).sum(0)
        low, high = (0, size + 2 * pad) if count_include_pad else (pad, size + pad)
        counts = counts[..., None] * ((starts + width).clamp_max(high) - starts.clamp_min(low))
    return (total / (divisor_override or counts)).to(x.dtype)


@replaces(
    aten._upsample_nearest_exact1d.vec,
    aten._upsample_nearest_exact2d.vec,
    aten._upsample_nearest_exact3d.vec,
)
def _nearest_exact(
    x: Tensor, sizes: Sequence[int] | None, scales: Sequence[float] | None
) -> Tensor:
    """The stock spelling takes a neighbour at ties. One product rounds as eager's does."""
    sizes = sizes or [torch.sym_int(old * scale) for old, scale in zip(x.shape[2:], scales or ())]  # type: ignore[no-untyped-call]
    for dim, (size, scale) in enumerate(zip_longest(sizes, scales or ()), 2):
        old = x.shape[dim]
        odd = torch.arange(size, device=x.device) * 2 + 1
        if scale or (isinstance(old, int) and isinstance(size, int)):
            places = (odd * (0.5 / scale if scale else 0.5 * old / size)).long()
        else:
            places = odd * old // (2 * size)
        x = x.index_select(dim, places.clamp_max(old - 1))
    return x


@replaces(aten.logcumsumexp.default, aten._logcumsumexp.default)
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """torch-mlir takes `log(cumsum(exp(x)))`, which overflows from 89 on."""
    if not x.ndim:
        return x.clone()
    total, size = widened(x).movedim(dim, -1), x.shape[dim]
    places = torch.arange(size, device=x.device)
    if isinstance(size, torch.SymInt):
        size = size.node.shape_env.bound_sympy(size.node.expr).upper
        size = int(size) if size.is_Integer else 1 << 32
    for power in range(max(size - 1, 0).bit_length()):
        earlier = total.index_select(-1, (places - (1 << power)).clamp_min(0))
        top = torch.maximum(total, earlier)
        gap = torch.where(total == earlier, 0, torch.minimum(total, earlier) - top)
        total = torch.where(places >= 1 << power, top + gap.exp().log1p(), total)
    return total.movedim(-1, dim).to(x.dtype, copy=True)


@replaces(aten.tan.default)
def _tan(x: Tensor) -> Any:
    """IREE's sine and cosine lose their digits near a pole. Near zero they keep them."""
    if x.dtype is not torch.float32:
        return NotImplemented
    turns, rest = (x * (2 / math.pi)).round(), x
    for part in _QUARTER_TURN:
        rest = rest - turns * part
    sine, cosine = rest.abs().sin() * rest.sign(), rest.abs().cos()
    return torch.where((turns / 2).floor() * 2 == turns, sine / cosine, -cosine / sine)


@replaces(aten.maximum.default)
def _maximum(x: Tensor, y: Tensor) -> Any:
    """torch-mlir loses a NaN of the first operand."""
    return _extreme(torch.gt, x, y)


@replaces(aten.minimum.default)
def _minimum(x: Tensor, y: Tensor) -> Any:
    return _extreme(torch.lt, x, y)


def _extreme(wins: Any, x: Tensor, y: Tensor) -> Any:
    dtype = torch.result_type(x, y)
    if not dtype.is_floating_point:
        return NotImplemented
    x, y = x.to(dtype), y.to(dtype)
    return torch.where(wins(x, y) | (x != x), x, y)


@replaces(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def _clamp(x: Tensor, min: Any = None, max: Any = None) -> Any:
    """torch-mlir turns a NaN into a bound."""
    dtype = x.dtype
    for bound in (min, max):
        if bound is not None:
            dtype = torch.promote_types(dtype, torch.result_type(x, bound))
    if not dtype.is_floating_point:
        return NotImplemented
    x = x.to(dtype)
    for limit, bound in [(_maximum, min), (_minimum, max)]:
        if bound is not None:
            x = limit(x, bound.to(dtype) if isinstance(bound, Tensor) else x.new_full([], bound))
    return x


@replaces(aten.clamp_max.default, aten.clamp_max.Tensor)
def _clamp_max(x: Tensor, max: Any) -> Any:
    return _clamp(x, None, max)


@replaces(aten.hardtanh.default)
def _hardtanh(x: Tensor, min_val: Any = -1, max_val: Any = 1) -> Any:
    return _clamp(x, min_val, max_val) if x.is_floating_point() else NotImplemented
