"""The pattern for `nll_loss`, which reads each sample's score at its label."""

from enum import IntEnum

from ...dialect.combine import Combine, accumulator_of
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import linalg
from ...ir.dtypes import I64
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ...plan import show
from ..registry import Tensors, pattern
from .reads import embedding, gather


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
    """Return the loss and the total weight."""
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
