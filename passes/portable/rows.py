"""Lowers the ops on rows to the portable form: sort, scan, search and segment_reduce."""

from dataclasses import replace

from ..dialect.combine import accumulator_of
from ..dialect.hints import Hint, marked
from ..dialect.ops import Scan, Search, SegmentReduce, Sort
from ..dialect.order import goes_after
from ..ir import Scalar, Tensor, builder, linalg
from ..ir.control import Scalars, choose, for_range
from ..ir.dtypes import I64, INDEX
from ..ir.scalar import as_scalar, constant
from ..upstream.guarding import also_reading, hard_to_inline
from ..upstream.provenance import is_argument
from . import levels


def sort(op: Sort, guards: bool) -> list[Tensor]:
    """Lower to a `tm_tensor.sort` of whole rows, and a slice of its results."""
    rows = [op.keys, linalg.positions(op.keys.shape, op.dim)]
    values = [(hard_to_inline(tensor) if guards else tensor).value for tensor in rows]
    types, dimension = [value.type for value in values], {"dimension": op.dim}
    operation = builder.op("tm_tensor.sort", [[], values], types, dimension, 1)

    def precedes(one: Scalar, other: Scalar, first: Scalar, second: Scalar) -> Scalar:
        one, other = op.order.key(one), op.order.key(other)
        return one.eq(other).select(first <= second, one < other)

    linalg.add_body(operation, [op.keys.dtype, op.keys.dtype, I64, I64], precedes)
    keys, places = map(Tensor.with_value, rows, operation.results)
    marked(keys, Hint.SORT, op)
    results = [also_reading(keys, places), also_reading(places, keys)] if guards else [keys, places]
    is_whole = op.keep == keys.shape[op.dim]
    return results if is_whole else [result.corner(op.results()[0].shape) for result in results]


def _for_a_loop(tensor: Tensor, guards: bool) -> Tensor:
    """Guard a tensor that is read inside a loop, into which IREE fuses nothing."""
    return hard_to_inline(tensor) if guards and not is_argument(tensor.value) else tensor


def scan(op: Scan) -> Tensor:
    terms = linalg.converted(op.values, accumulator_of(op.values.dtype))
    sums = marked(levels.scan(terms, op.dim, op.combine), Hint.SCAN, replace(op, values=terms))
    return linalg.converted(sums, op.values.dtype)


def search(op: Search, guards: bool) -> Tensor:
    edges, values = _for_a_loop(op.edges, guards), op.values
    length = edges.shape[-1]
    steps = length.bit_length() if isinstance(length, int) else 48

    def place() -> Scalar:
        # As an input, a narrow value would make IREE take the search for a cast, and inline it.
        value = linalg.read(values, linalg.identity(values.rank))
        row = [linalg.position(dim) for dim in range(edges.rank - 1)]

        def halve(low: Scalar, high: Scalar) -> Scalars:
            middle = low + (high - low >> 1)
            goes_on = goes_after(value, edges.element([*row, middle]), right=op.right)
            return goes_on.select(middle + 1, low), goes_on.select(high, middle)

        span = [constant(0, INDEX), as_scalar(length, INDEX)]
        for _ in for_range(span[0], steps, 1, span):
            span[:] = choose(span[0] < span[1], lambda: halve(*span), span)
        return span[0].to(I64)

    return marked(linalg.generate(values.shape, I64, [], place), Hint.SEARCH, op)


def segment_reduce(op: SegmentReduce, guards: bool) -> Tensor:
    values, (like,) = _for_a_loop(op.values, guards), op.results()
    wide = accumulator_of(values.dtype)

    def reduced(*bounds: Scalar) -> Scalar:
        rest = [linalg.position(dim) for dim in range(1, values.rank)]
        length = as_scalar(values.shape[0], I64)
        start, stop = (bound.to(I64).min(length).max(0).to(INDEX) for bound in bounds)
        total = [op.combine.start(values.dtype)]
        for item in for_range(start, stop, 1, total):
            total[0] = op.combine.apply(total[0], values.element([item, *rest]).to(wide))
        return total[0].to(values.dtype)

    result = linalg.generate(like.shape, like.dtype, [op.starts, op.ends], reduced)
    return marked(result, Hint.SEGMENTS, op)
