"""Builds reductions and prefix sums from short blocks. IREE gives one thread a whole row."""

from collections.abc import Callable, Sequence

from ..analysis.poly import ceil_div
from ..dialect.combine import Combine
from ..dialect.hints import Hint, marked
from ..emit.masks import unravel
from ..ir import DType, Scalar, Size, Tensor, builder, linalg
from ..ir.scalar import as_scalar, constant, product
from ..plan import Along

_SHORT = 4096  # Up to this many elements, one thread is quick enough.
_BLOCK = 32
_DYNAMIC_LEVELS = 3  # For a length that only a call will tell.


def reduce(tensor: Tensor, combine: Combine, dtype: DType, along: Sequence[int]) -> Tensor:
    """Combine the elements along these dimensions, in `dtype`."""
    shape = [size for dim, size in enumerate(tensor.shape) if dim not in along]
    depth = int(bool(shape))
    while not _is_last_level(product([tensor.shape[dim] for dim in along]), depth):
        tensor, along, depth = _block_totals(tensor, along, combine, dtype), [len(shape)], depth + 1
    start = linalg.full(shape, combine.identity(tensor.dtype), dtype)
    if tensor.is_empty:
        return start
    inputs = [(tensor, linalg.identity(tensor.rank))]
    output = start, [Along(dim) for dim in range(tensor.rank) if dim not in along]
    return linalg.generic(tensor.shape, inputs, output, lambda x, t: combine.apply(t, x.to(dtype)))


def prefix_sums(vector: Tensor, dtype: DType, depth: int = 0) -> Tensor:
    """Return the inclusive prefix sums of a vector."""
    (length,) = vector.shape
    if _is_last_level(length, depth):
        return scan(linalg.converted(vector, dtype), 0)
    blocks = prefix_sums(_block_totals(vector, [0], Combine.ADD, dtype), dtype, depth + 1)

    def before_block() -> Scalar:
        block = linalg.position(0) // _BLOCK
        return (block > 0).select(blocks.element([block.max(1) - 1]), 0)

    def term() -> Scalar:
        last = linalg.position(0)
        place = (last & -_BLOCK) + linalg.position(1)
        return (place <= last).select(vector.element([place.min(last)]).to(dtype), 0)

    starts = linalg.generate([length], dtype, [], before_block)
    return _fold_blocks(starts, Combine.ADD, term)


def scan(tensor: Tensor, dim: int, combine: Combine = Combine.ADD) -> Tensor:
    """Build running totals along `dim`, as one `tm_tensor.scan`."""
    dtype = tensor.dtype
    others = [size for own, size in enumerate(tensor.shape) if own != dim]
    sums, last = (linalg.full(shape, 0, dtype) for shape in (tensor.shape, others))
    outputs, settings = [sums.value, last.value], {"dimension": dim, "inclusive": True}
    types = [output.type for output in outputs]
    operation = builder.op("tm_tensor.scan", [[tensor.value], outputs], types, settings, 1)
    linalg.add_body(operation, [dtype] * 2, combine.apply)
    return sums.with_value(operation.results[0])


def _is_last_level(length: Size, depth: int) -> bool:
    return length <= _SHORT if isinstance(length, int) else depth >= _DYNAMIC_LEVELS


def _block_totals(tensor: Tensor, dims: Sequence[int], combine: Combine, dtype: DType) -> Tensor:
    """Total each block of each row. The result lacks `dims`, and ends in a dimension of blocks."""
    identity = combine.identity(tensor.dtype)
    row = [tensor.shape[dim] for dim in dims]
    kept = [d for d in range(tensor.rank) if d not in dims]
    length = product(row)

    def term() -> Scalar:
        *outer, block, within = (linalg.position(dim) for dim in range(len(kept) + 2))
        place = block * _BLOCK + within
        inside = place.min(as_scalar(length, place.dtype) - 1)
        at = dict(zip(kept, outer)) | {dim: unravel(inside, row, n) for n, dim in enumerate(dims)}
        element = tensor.element([at[dim] for dim in range(tensor.rank)])
        return (place < length).select(element.to(dtype), constant(identity, dtype))

    shape = [*(tensor.shape[dim] for dim in kept), ceil_div(length, _BLOCK)]
    start = linalg.full(shape, identity, dtype)
    return marked(_fold_blocks(start, combine, term), Hint.PARTIAL)


def _fold_blocks(start: Tensor, combine: Combine, term: Callable[[], Scalar]) -> Tensor:
    """Combine each element of `start` with `term()` at every position of a block."""
    steps = Tensor.empty([_BLOCK], start.dtype)  # It only gives that loop's length.
    inputs, output = [(steps, [Along(start.rank)])], (start, linalg.identity(start.rank))
    shape = [*start.shape, _BLOCK]
    return linalg.generic(shape, inputs, output, lambda _, total: combine.apply(total, term()))
