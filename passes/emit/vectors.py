"""Helpers that the patterns of sorting, searching and segments share."""

from ..dialect.index import TRUSTED, Index, Rule
from ..errors import Fault
from ..ir import linalg
from ..ir.dtypes import F32, I64, DType, category, promoted
from ..ir.scalar import Operand, Scalar, Size
from ..ir.tensor import Tensor
from ..options import Bounds
from .emitter import Access, Check, Emitter

NEAREST = Rule(wraps=False, bounds=Bounds.CLIP)
CLAMPED = Rule(wraps=True, bounds=Bounds.CLIP)
OR_ZERO = Rule(wraps=False, bounds=Bounds.DROP)


def pick(
    emit: Emitter, source: Tensor, index: Tensor, rule: Rule = TRUSTED, dim: int = 0
) -> Tensor:
    """Gather slices across `dim`, at indices that the pattern has made itself."""
    plan = emit.plan.along(source.shape, dim, index.shape)
    return emit.gather(Access(plan, (Index(index, rule),)), source)


def shifted(
    emit: Emitter, source: Tensor, by: int, length: Size | None = None, dim: int = 0
) -> Tensor:
    """Shift along `dim`: position `n` gets what `n + by` held, or zero past either end."""
    length = source.shape[dim] if length is None else length
    return pick(emit, source, linalg.positions(emit.builder, [length], first=by), OR_ZERO, dim)


def ends_from(emit: Emitter, starts: Tensor, total: Size) -> Tensor:
    """Return each segment's end, which is the next one's start, or `total` for the last."""
    (count,) = starts.shape

    def end(following: Scalar, size: Scalar) -> Scalar:
        return (linalg.position(emit.builder, 0) + 1).eq(count).select(size, following.to(I64))

    return linalg.elementwise(end, I64, shifted(emit, starts, 1), emit.full([count], total, I64))


def require_within(emit: Emitter, tensor: Tensor, low: Size, high: Size, template: str) -> None:
    """Check that all elements are in `[low, high]`. The template has `{value}` and `{limit}`."""
    emit.check(Check(tensor, low, high + 1, Fault(emit.op, template, "another number"), high))


def common_dtype(*operands: Tensor | Operand) -> DType:
    """Promote as PyTorch does: a 0-d tensor or a number counts only if its category is higher."""
    kinds = [
        (min(x.rank, 1), x.dtype) if isinstance(x, Tensor) else (-1, F32 if _is_float(x) else I64)
        for x in operands
    ]
    (first_rank, dtype), (second_rank, other) = sorted(kinds, key=lambda kind: -kind[0])
    is_promoted = first_rank == second_rank or category(other) > category(dtype)
    return promoted(dtype, other) if is_promoted else dtype


def of_one_dtype(emit: Emitter, *operands: Tensor | Operand) -> list[Tensor]:
    dtype = common_dtype(*operands)
    return [
        linalg.converted(x, dtype) if isinstance(x, Tensor) else emit.full([], x, dtype)
        for x in operands
    ]


def _is_float(number: Operand) -> bool:
    return number.dtype.is_float if isinstance(number, Scalar) else isinstance(number, float)
