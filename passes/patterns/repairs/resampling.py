"""Repairs ops over neighbouring positions, where torch-mlir takes the wrong ones or overflows."""

from itertools import zip_longest

from ...analysis.poly import smaller
from ...dialect.access import NEAREST, OR_ZERO
from ...dialect.combine import Combine, accumulator_of
from ...emit.emitter import Emitter
from ...ir import Scalar, Size, Tensor, linalg
from ...ir.dtypes import F32, I64, INDEX
from ...ir.scalar import as_scalar
from ...plan import wrap_dim
from .common import pointwise, refuse_complex, repair
from .view_ops import window_places

_MAX_DOUBLINGS = 32  # For a length that only a call will tell.


@repair("avg_pool3d")
def avg_pool3d(
    emit: Emitter,
    tensor: Tensor,
    widths: list[int],
    steps: list[int],
    pads: list[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    """Pool by summing along one dimension after another."""
    sums = linalg.converted(tensor, accumulator_of(tensor.dtype))
    counts: list[Tensor] = []
    for dim, width, step, pad in zip((-3, -2, -1), widths * 3, (steps or widths) * 3, pads * 3):
        size, along = tensor.shape[dim], tensor.rank + dim
        count = (size + (2 * pad - width + (step - 1) * ceil_mode)) // step + 1
        if ceil_mode:  # No window starts in the padding at the end.
            count = smaller(count, (size + (pad - 1)) // step + 1)
        places = window_places(emit, count, width, step, -pad)
        sums = emit.reduce(emit.pick(sums, places, OR_ZERO, along), Combine.ADD, [along + 1])
        margin = pad * counts_padding
        inside = emit.elementwise(lambda at: (at >= -margin) & (at < size + margin), places)  # noqa: B023
        counts.append(emit.reduce(inside, Combine.ADD, [1]).reshape([count, *[1] * (-1 - dim)]))

    def mean(total: Scalar, depth: Scalar, height: Scalar, width: Scalar) -> Scalar:
        by = total.like(divisor) if divisor else depth * height * width
        return total / by if total.dtype.is_float else total.divide(by, floor=False)[0]

    return pointwise(emit, mean, sums, *counts, common=sums.dtype, dtype=tensor.dtype)


@repair(*(f"_upsample_nearest_exact{rank}d.vec" for rank in (1, 2, 3)))
def nearest_exact(
    emit: Emitter, tensor: Tensor, sizes: list[Size] | None, scales: list[float] | None
) -> Tensor:
    """Upsample with one product that rounds as eager's. The decomposition differs at ties."""
    for dim, (size, scale) in enumerate(zip_longest(sizes or (), scales or ()), 2):
        old = tensor.shape[dim]
        if size is None and isinstance(old, int):
            size = int(old * scale)
        elif size is None and isinstance(old, Scalar):
            size = (old.to(F32) * scale).to(I64).to(INDEX)
        tensor = emit.pick(tensor, _nearest(emit, old, size, scale), NEAREST, dim)
    return tensor


def _nearest(emit: Emitter, old: Size, new: Size, scale: float | None) -> Tensor:
    def place(here: Scalar) -> Scalar:
        odd = here * 2 + 1
        if scale:
            return odd.to(F32) * (0.5 / scale)
        if isinstance(old, int) and isinstance(new, int):
            return odd.to(F32) * (0.5 * old / new)
        return odd * old // as_scalar(new * 2, I64)

    return emit.elementwise(place, emit.positions([new]))


@repair("logcumsumexp", "_logcumsumexp")
def logcumsumexp(emit: Emitter, tensor: Tensor, dim: int) -> Tensor:
    """Scan by doubling. torch-mlir takes `log(cumsum(exp(x)))`, which overflows from 89 on."""
    refuse_complex(tensor.dtype)
    total = linalg.converted(tensor.at_least_1d(), accumulator_of(tensor.dtype))
    dim = wrap_dim(dim, total.rank)
    size = total.shape[dim]
    for power in range(max(size - 1, 0).bit_length() if isinstance(size, int) else _MAX_DOUBLINGS):
        total = _joined_with_earlier(emit, total, dim, 1 << power)
    return linalg.converted(total, tensor.dtype).reshape(tensor.shape)


def _joined_with_earlier(emit: Emitter, total: Tensor, dim: int, distance: int) -> Tensor:
    def logaddexp(own: Scalar, earlier: Scalar) -> Scalar:
        top = own.max(earlier)
        gap = own.eq(earlier).select(top.like(0), own.min(earlier) - top)
        exists = linalg.position(dim) >= distance
        return exists.blend(top + gap.math("exp").math("log1p"), own)

    places = linalg.positions([total.shape[dim]], first=-distance)
    earlier = emit.pick(total, places, NEAREST, dim)
    return linalg.elementwise(logaddexp, total.dtype, total, earlier)
