"""Reductions and prefix sums in levels of short blocks. IREE gives one thread a whole long one."""

from collections.abc import Callable

from ..analysis.poly import ceil_div
from ..emit.combine import Combine
from ..ir import linalg
from ..ir.dtypes import DType
from ..ir.scalar import Scalar, Size, as_scalar, constant
from ..ir.tensor import Tensor
from ..plan import Along
from .landmarks import Landmark, marked

_SHORT = 4096  # Up to this many elements, one thread is quick enough.
_BLOCK = 32
_DYNAMIC_LEVELS = 3  # For a length that only a call will tell.


def reduce(tensor: Tensor, combine: Combine, dtype: DType, depth: int = 0) -> Tensor:
    """All elements, converted to `dtype` and combined, as a 0-d tensor."""
    if _is_last_level(tensor.count(), depth):
        start = linalg.full(tensor.builder, [], combine.identity(dtype), dtype)
        return linalg.fold(lambda x, total: combine.apply(total, x.to(dtype)), tensor, start)
    return reduce(_block_totals(tensor.flatten(), combine, dtype), combine, dtype, depth + 1)


def prefix_sums(vector: Tensor, dtype: DType, depth: int = 0) -> Tensor:
    """For each element, the sum of it and all before it."""
    (length,), builder = vector.shape, vector.builder
    if _is_last_level(length, depth):
        return scan(linalg.converted(vector, dtype), 0)
    blocks = prefix_sums(_block_totals(vector, Combine.ADD, dtype), dtype, depth + 1)

    def before_block() -> Scalar:
        block = linalg.position(builder, 0) // _BLOCK
        return (block > 0).select(blocks.element([block.max(1) - 1]), 0)

    def term() -> Scalar:
        last = linalg.position(builder, 0)
        place = (last & -_BLOCK) + linalg.position(builder, 1)
        return (place <= last).select(vector.element([place.min(last)]).to(dtype), 0)

    return _fold_blocks(
        linalg.generate(builder, [length], dtype, [], before_block), Combine.ADD, term
    )


def scan(tensor: Tensor, dim: int) -> Tensor:
    """Prefix sums along `dim`, as one `tm_tensor.scan`."""
    builder, dtype = tensor.builder, tensor.dtype
    others = [size for own, size in enumerate(tensor.shape) if own != dim]
    sums, last = (linalg.full(builder, shape, 0, dtype) for shape in (tensor.shape, others))
    operation = builder.segmented(
        "tm_tensor.scan",
        [[tensor.value], [sums.value, last.value]],
        [sums.value.type, last.value.type],
        {"dimension": builder.integer(dim), "inclusive": builder.ir.BoolAttr.get(True)},
        regions=1,
    )
    with builder.region(operation, [builder.scalar_type(dtype)] * 2) as block:
        left, right = (Scalar(builder, value, dtype) for value in block.arguments)
        builder.op("tm_tensor.yield", [(left + right).value])
    return sums.holding(operation.results[0])


def _is_last_level(length: Size, depth: int) -> bool:
    return length <= _SHORT if isinstance(length, int) else depth == _DYNAMIC_LEVELS


def _block_totals(vector: Tensor, combine: Combine, dtype: DType) -> Tensor:
    (length,), builder, identity = vector.shape, vector.builder, combine.identity(dtype)

    def term() -> Scalar:
        place = linalg.position(builder, 0) * _BLOCK + linalg.position(builder, 1)
        element = vector.element([place.min(as_scalar(builder, length, place.dtype) - 1)])
        return (place < length).select(element.to(dtype), constant(builder, identity, dtype))

    start = linalg.full(builder, [ceil_div(length, _BLOCK)], identity, dtype)
    return marked(_fold_blocks(start, combine, term), Landmark.PARTIAL)


def _fold_blocks(start: Tensor, combine: Combine, term: Callable[[], Scalar]) -> Tensor:
    """Each element of `start`, combined with `term()` at every position of a second loop."""
    steps = Tensor.empty(start.builder, [_BLOCK], start.dtype)  # It only gives that loop's length.
    return linalg.generic(
        [*start.shape, _BLOCK],
        [(steps, [Along(1)])],
        (start, [Along(0)]),
        lambda _, total: combine.apply(total, term()),
    )
