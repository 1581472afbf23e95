"""Helpers that the patterns of sorting, searching and segments share."""

from ..dialect.access import OR_ZERO, TRUSTED, Check, Index, Rule
from ..errors import Fault
from ..ir import linalg
from ..ir.dtypes import F32, I64, DType, category, promoted
from ..ir.scalar import Scalar, Size
from ..ir.tensor import Tensor, TensorLike
from .emitter import Emitter


def pick(
    emit: Emitter, source: Tensor, index: Tensor, rule: Rule = TRUSTED, dim: int = 0
) -> Tensor:
    """Gather slices across `dim`, at indices that the pattern has made itself."""
    return emit.gather(emit.access(source, Index(index, rule), dim), source)


def shifted(
    emit: Emitter, source: Tensor, by: int, length: Size | None = None, dim: int = 0
) -> Tensor:
    """Shift along `dim`: position `n` gets what `n + by` held, or zero past either end."""
    length = source.shape[dim] if length is None else length
    return pick(emit, source, linalg.positions([length], first=by), OR_ZERO, dim)


def ends_from(emit: Emitter, starts: Tensor, total: Size) -> Tensor:
    """Return each segment's end, which is the next one's start, or `total` for the last."""
    (count,) = starts.shape

    def end(following: Scalar, size: Scalar) -> Scalar:
        return (linalg.position(0) + 1).eq(count).select(size, following.to(I64))

    return linalg.elementwise(end, I64, shifted(emit, starts, 1), emit.full([count], total, I64))


def require_within(
    emit: Emitter, tensor: Tensor, low: Size, high: Size, text: str, subject: str = "another number"
) -> None:
    """Check that all elements are in `[low, high]`. `text` and `subject` are those of a `Fault`."""
    emit.check(Check(tensor, low, high + 1, Fault(emit.op, text, subject), high))


def common_dtype(*operands: TensorLike) -> DType:
    """Promote as PyTorch does: a 0-d tensor or a number counts only if its category is higher."""

    def ranked(x: TensorLike) -> tuple[int, DType]:
        if isinstance(x, Tensor):
            return min(x.rank, 1), x.dtype
        return -1, F32 if (x.dtype.is_float if isinstance(x, Scalar) else type(x) is float) else I64

    (rank, dtype), (other_rank, other) = sorted(map(ranked, operands), key=lambda kind: -kind[0])
    is_promoted = rank == other_rank or category(other) > category(dtype)
    return promoted(dtype, other) if is_promoted else dtype


def of_one_dtype(emit: Emitter, *operands: TensorLike) -> list[Tensor]:
    return [emit.as_tensor(operand, common_dtype(*operands)) for operand in operands]
