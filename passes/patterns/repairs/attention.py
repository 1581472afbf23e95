"""Repairs attention and matrix products. IREE's fused attention fails for Metal and Vulkan."""

import math

from ...dialect.combine import accumulator_of
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import DType, Operand, Scalar, Size, Tensor, linalg
from ...ir.dtypes import BOOL
from ...ir.scalar import product
from ...ir.torch_values import TorchType
from ..operands import Wanted
from ..registry import Tensors
from .common import pointwise, repair, torch_op
from .reductions import logsumexp, softmax

_FLASH = "_scaled_dot_product_flash_attention_for_cpu"


@repair("mm", "bmm")
def degenerate_product(emit: Emitter, dtype: DType, left: Tensor, right: Tensor) -> Tensor:
    """Lower a product whose inner size is 0 or 1. IREE divides by the 0, and can crash on the 1."""
    if left.is_empty or right.is_empty:
        return emit.full([*left.shape[:-1], right.shape[-1]], 0, dtype)
    if left.shape[-1] != 1 or right.shape[-2] != 1:
        raise Declined("IREE multiplies these")
    return pointwise(emit, Scalar.__mul__, left, right, common=dtype)


@repair("scaled_dot_product_attention")
@repair(_FLASH, operands="query key value dropout is_causal mask scale")
def attention(
    emit: Emitter,
    wanted: Wanted,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: Operand | None,
) -> Tensors:
    """Return the weighted values and, if the op has that result, the scores' `logsumexp`."""
    if dropout:
        raise Declined("attention with dropout is not supported: call eval() first")
    wide = accumulator_of(query.dtype)
    columns = emit.permute(key, [*range(key.rank - 2), -1, -2])
    products = _product(emit, linalg.converted(query, wide), columns)

    def element(score: Scalar, factor: Scalar, *bias: Scalar) -> Scalar:
        score *= factor.math("rsqrt") if scale is None else factor
        row, column = (linalg.position(products.rank - n) for n in (2, 1))
        if mask is not None:
            score = bias[0].ne(0).blend(score, -math.inf) if mask.dtype == BOOL else score + bias[0]
        return (column <= row).blend(score, -math.inf) if is_causal else score

    factor = query.shape[-1] if scale is None else scale
    scores = pointwise(emit, element, products, factor, *filter(None, [mask]), common=wide)
    totals = logsumexp(emit, wide, scores, -1, False) if any(wanted[1:]) else None
    weighted = _product(emit, softmax(emit, wide, scores, -1), value)
    return [linalg.converted(weighted, value.dtype), totals][: len(wanted)]


def _product(emit: Emitter, left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right`. The heads of `left` that share one of `right` make one matrix."""
    (*batch, rows, inner), (*shared, _, columns) = left.shape, right.shape
    right = linalg.converted(right, left.dtype)
    if len(shared) != len(batch) or any(a != b == 1 for a, b in zip(batch[:-1], shared)):
        shared = batch if len(shared) != len(batch) else [*batch[:-1], shared[-1]]
        right = emit.broadcast(right, [*shared, *right.shape[-2:]])
    is_static = bool(batch) and isinstance(batch[-1], int) and isinstance(shared[-1], int)
    group: Size = batch[-1] // max(shared[-1], 1) if is_static else 1
    count = product([*batch[:-1], batch[-1] // group] if batch and group else [])
    operands = left.reshape([count, group * rows, inner]), right.reshape([count, inner, columns])
    if inner == 1 or left.is_empty or right.is_empty:
        result = degenerate_product(emit, left.dtype, *operands)
    else:
        sizes = tuple(n if isinstance(n, int) else None for n in (count, group * rows, columns))
        kind = TorchType(sizes, left.dtype.in_torch_dialect)
        (result,) = torch_op(emit, "torch.aten.bmm", operands, [kind])
    return result.reshape([*batch, rows, columns])
