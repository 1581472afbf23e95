"""The patterns for `unique` and its variants: sort, flag where each run begins, and compact."""

from ...dialect.access import NEAREST, TRUSTED, Index
from ...dialect.order import ASCENDING, equal, key_type
from ...emit.emitter import Emitter
from ...errors import Declined
from ...ir import Scalar, Tensor, linalg
from ...ir.dtypes import BOOL, C64, I64
from ...ir.scalar import product
from ...plan import show, wrap_dim
from ..operands import Wanted
from ..registry import pattern


@pattern("unique_dim")
@pattern("_unique", "_unique2", operands="tensor")
@pattern("unique_consecutive", operands="tensor _ _ dim")
def unique(emit: Emitter, wanted: Wanted, tensor: Tensor, dim: int | None = None) -> list[Tensor]:
    """Return the unique values, the inverse indices, and the count of each value."""
    if tensor.dtype == C64:
        raise Declined(f"complex64 of shape {show(tensor.shape)} has no order")
    along = None if dim is None or not tensor.rank else wrap_dim(dim, tensor.rank)
    keys = tensor.flatten() if along is None else _keys_of_slices(emit, tensor, along)
    (length,), order = keys.shape, None
    if emit.op != "unique_consecutive":
        keys, order = emit.sort(keys, 0, ASCENDING)
    counted = emit.count(_begins_run(emit, keys))
    everywhere = linalg.positions([length])
    if along is None:
        values = firsts = emit.compact(counted, keys)
    else:
        firsts = emit.compact(counted, order or everywhere)
        values = emit.pick(tensor, firsts, NEAREST, along)

    # What the call did not ask for is declared to be empty.
    inverse = counts = Tensor.empty([0], I64)
    asked = [kind is not None and 0 not in kind.shape for kind in [*wanted, None]]
    if asked[1]:
        numbers = emit.scan(linalg.converted(_begins_run(emit, keys), I64), 0)
        inverse = linalg.elementwise(lambda number: number - 1, I64, numbers)
        if order:
            zeros = emit.full([length], 0, I64)
            inverse = emit.scatter(emit.access(zeros, Index(order, TRUSTED)), zeros, inverse)
        inverse = inverse.reshape(tensor.shape) if along is None else inverse
    elif wanted[1] and along is None and tensor.is_empty:
        inverse = Tensor.empty([size or 0 for size in wanted[1].shape], I64)
    if asked[2]:
        room = Tensor.empty(firsts.shape, I64)
        starts = emit.compact_into(counted, everywhere, room)
        counts = linalg.elementwise(Scalar.__sub__, I64, emit.ends_from(starts, length), starts)
    return [values, inverse, counts]


def _begins_run(emit: Emitter, keys: Tensor) -> Tensor:
    before = emit.pick(keys, linalg.positions(keys.shape, first=-1), NEAREST)

    def begins(key: Scalar, previous: Scalar) -> Scalar:
        return linalg.position(0).eq(0) | ~equal(key, previous)

    return linalg.elementwise(begins, BOOL, keys, before)


def _keys_of_slices(emit: Emitter, tensor: Tensor, dim: int) -> Tensor:
    """Number the slices across `dim` in lexicographic order.

    Each round replaces the keys by their ranks, and joins the ranks of neighbouring elements.
    """
    length, others = tensor.shape[dim], [*tensor.shape[:dim], *tensor.shape[dim + 1 :]]
    width = product(others)
    if not isinstance(width, int) or (width == 0 and length != 0):
        raise Declined(f"the slices of shape {show(tensor.shape)} need a static size, and not 0")
    dims = sorted(range(tensor.rank), key=lambda own: own == dim)
    keys = emit.permute(tensor, dims).reshape([width, length])

    def rank(key: Scalar, place: Scalar, count: Scalar) -> Scalar:
        own = count + linalg.position(1).to(I64)  # No NaN equals another.
        return key.is_nan().select(own, place) if key.dtype.is_float else place

    while width > 1:
        bits = linalg.elementwise(ASCENDING.key, key_type(keys.dtype), keys)
        places = emit.search(emit.sort(bits, 1, ASCENDING)[0], bits, right=False)
        ranks = linalg.elementwise(rank, I64, keys, places, emit.full(keys.shape, length, I64))
        width = (width + 1) // 2
        rows = linalg.positions([width])
        high, low = (
            emit.pick(ranks, linalg.elementwise(part, I64, rows), NEAREST)
            for part in (lambda row: row * 2, lambda row: row * 2 + 1)
        )
        base = emit.full(high.shape, length * 2, I64)
        keys = linalg.elementwise(lambda a, b, n: a * n + b, I64, high, low, base)
    return keys.reshape([length])
