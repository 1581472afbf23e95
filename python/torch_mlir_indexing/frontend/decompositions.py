"""Which ops are broken up before the import, and why."""

import functools
import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._export.utils import _collect_all_valid_cia_ops, _get_decomp_for_cia
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

from ..passes.patterns import PATTERNS
from . import float8, random_numbers, strided_views  # noqa: F401 (they fill the register)
from .replacements import REPLACEMENTS, Table, either, replaces
from .upstream import conversions, numerics  # noqa: F401

aten = torch.ops.aten

# PyTorch's own decompositions, beyond those that torch-mlir asks for.
_BORROWED = (
    # torch-mlir makes one fused op of these, which IREE cannot compile for Metal or Vulkan.
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._safe_softmax,
    # torch-mlir has no lowering of these.
    *(aten.addmv, aten.dist, aten.narrow_copy, aten.permute_copy, aten.view_copy),
    *(aten.unbind_copy, aten._batch_norm_with_update_functional),
    *(aten.cauchy, aten.geometric, aten.log_normal),
)


@functools.cache
def table() -> Table:
    # An op that PyTorch defines through others is broken up, as it is in eager.
    composite = {op: _get_decomp_for_cia(op) for op in _collect_all_valid_cia_ops()}
    everything = {**composite, **get_decomposition_table(), **get_decompositions(_BORROWED)}
    # Our patterns need their ops whole: `index_add` as an `index_put` would accept index -1.
    theirs = {op: how for op, how in everything.items() if _mlir_name(op) not in PATTERNS}
    return theirs | {op: either(ours, theirs.get(op)) for op, ours in REPLACEMENTS.items()}


def _mlir_name(op: Any) -> str:
    return f"torch.{op}".removesuffix(".default")


@replaces(aten._is_all_true.default)
def _is_all_true(x: Tensor) -> Tensor:
    """What `torch._check_tensor_all` traces to."""
    return x.all()


@replaces(aten.empty_strided.default)
def _empty_strided(size: Sequence[int], stride: Sequence[int], **options: Any) -> Any:
    """torch-mlir takes only some strides, and a functional graph needs none."""
    return aten.empty.memory_format(size, **options)


@replaces(aten.where.default, aten.nonzero_numpy.default)
def _where(condition: Tensor) -> Any:
    """torch-mlir has no op that gives a list of tensors of unknown size."""
    coordinates = torch.atleast_1d(condition).nonzero()  # type: ignore[no-untyped-call]
    return [coordinates.select(1, dim) for dim in range(coordinates.shape[1])]


@replaces(aten.roll.default)
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    """torch-mlir's slices go wrong for a shift past the size, and for dynamic sizes."""
    if not dims:
        flat: Tensor = _roll(x.reshape(-1), shifts, [0])
        return flat.view(x.shape)
    for shift, dim in zip(shifts, dims):
        size = x.shape[dim]
        x = x.index_select(dim, (torch.arange(size, device=x.device) - shift).remainder(size))
    return x


@replaces(aten.flip.default)
def _flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    """IREE 3.14 cannot compile its own for a strided slice on the CPU."""
    for dim in dims if x.ndim else ():
        x = x.index_select(dim, x.shape[dim] - 1 - torch.arange(x.shape[dim], device=x.device))
    return x.clone()


@replaces(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def _split(x: Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    """torch-mlir takes only constant sizes."""
    bounds = pairwise(accumulate(sizes, initial=0))
    return [aten.slice.Tensor(x, dim, start, end) for start, end in bounds]


@replaces(aten.kthvalue.default)
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Any:
    """The torch dialect's verifier refuses a 0-d tensor."""
    return NotImplemented if x.ndim else tuple(x.reshape(1).kthvalue(k))


@replaces(aten.sub.Tensor)
def _subtract(x: Any, y: Any, *, alpha: Any = 1) -> Any:
    """`size - tensor` has the size first, where the torch dialect takes only a tensor."""
    return y * -alpha + x if isinstance(x, torch.SymInt) else NotImplemented


@replaces(aten.mul.Tensor, aten.mul.Scalar)
def _multiply(x: Any, y: Any) -> Any:
    """torch-mlir crashes on a product of 8-bit integers and a number."""
    is_bytes = isinstance(x, Tensor) and x.dtype in (torch.int8, torch.uint8)
    if not is_bytes or not isinstance(y, int | torch.SymInt):
        return NotImplemented
    return (x.int() * y).to(x.dtype)


@replaces(aten.select_scatter.default)
def _select_scatter(x: Tensor, part: Tensor, dim: int, index: int) -> Any:
    """PyTorch's own is a `where` over all of `x`, so `x[0, i] = v` would cost the whole tensor."""
    start = index + x.shape[dim] if index < 0 else index
    return aten.slice_scatter.default(x, part.unsqueeze(dim), dim, start, start + 1)


@replaces(aten.scaled_dot_product_attention.default)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """IREE cannot compile its fused attention for Metal or Vulkan."""
    if dropout_p:
        raise NotImplementedError("attention with dropout is not supported: call eval() first")
    dtype, wide = query.dtype, torch.promote_types(query.dtype, torch.float32)
    query, key, value = (x.to(wide) for x in (query, key, value))
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    scores = query @ key.transpose(-2, -1) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[-2:])
        attn_mask = columns <= rows[:, None]
    if attn_mask is None:
        return (scores.softmax(-1) @ value).to(dtype)
    is_flags = attn_mask.dtype is torch.bool
    scores = torch.where(attn_mask, scores, -math.inf) if is_flags else scores + attn_mask
    # A row that is masked out altogether gives zeros, as in eager.
    top = scores.amax(-1, keepdim=True).clamp_min(torch.finfo(wide).min)
    weights = (scores - top).exp()
    return (weights / weights.sum(-1, keepdim=True).clamp_min(1.0) @ value).to(dtype)


def _repeat_heads(x: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = x.shape
    repeated = x.unsqueeze(-3).expand(*batch, own, heads // own, length, width)
    return repeated.reshape(*batch, heads, length, width)
