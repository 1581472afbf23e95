"""Lowers the ops on rows to the portable form: sort, scan, search and segment_reduce."""

from dataclasses import replace

from ..dialect.combine import accumulator_of
from ..dialect.hints import Combiner, Hint, Ordering, mark, marked
from ..dialect.ops import Scan, Search, SegmentReduce, Sort
from ..dialect.order import goes_after
from ..ir import linalg
from ..ir.control import Scalars, choose, loop
from ..ir.dtypes import I64, INDEX
from ..ir.scalar import Scalar, as_scalar, constant
from ..ir.tensor import Tensor
from ..plan import Along
from . import levels
from .guards import Guards


def sort(op: Sort, guards: Guards) -> list[Tensor]:
    """Lower to a `tm_tensor.sort` of whole rows, and a slice of its results."""
    keys, builder = op.keys, op.keys.builder
    whole = [guards.scratch(t) for t in (keys, linalg.positions(builder, keys.shape, op.dim))]
    values = [tensor.value for tensor in whole]
    dimension = {"dimension": builder.integer(op.dim)}
    operation = builder.segmented(
        "tm_tensor.sort", [[], values], [v.type for v in values], dimension, 1
    )
    dtypes = (keys.dtype, keys.dtype, I64, I64)
    with builder.region(operation, [*map(builder.scalar_type, dtypes)]) as block:
        one, other, first, second = (
            Scalar(builder, *pair) for pair in zip(block.arguments, dtypes)
        )
        one, other = op.order.key(one), op.order.key(other)
        builder.op("tm_tensor.yield", [one.eq(other).select(first <= second, one < other).value])
    record = Ordering(op.origin, op.order, keys.dtype.is_unsigned)
    mark(builder, operation, Hint.SORT, record)
    results = guards.sorted(*(t.with_value(value) for t, value in zip(whole, operation.results)))
    if op.keep == keys.shape[op.dim]:
        return results
    return [result.corner(op.results()[0].shape) for result in results]


def scan(op: Scan) -> Tensor:
    terms = linalg.converted(op.values, accumulator_of(op.values.dtype))
    record = Combiner(op.origin, op.combine, terms.dtype.is_unsigned)
    sums = marked(levels.scan(terms, op.dim, op.combine), Hint.SCAN, record)
    return linalg.converted(sums, op.values.dtype)


def search(op: Search, guards: Guards) -> Tensor:
    edges, values, builder = guards.searched(op.edges), op.values, op.values.builder
    length = edges.shape[-1]

    def place() -> Scalar:
        # As an input, a narrow value would make IREE take the search for a cast, and inline it.
        value = linalg.read(values, linalg.identity(values.rank))
        row = [linalg.position(builder, dim) for dim in range(edges.rank - 1)]

        def halve(low: Scalar, high: Scalar) -> Scalars:
            middle = low + (high - low >> 1)
            goes_on = goes_after(value, edges.element([*row, middle]), right=op.right)
            return goes_on.select(middle + 1, low), goes_on.select(high, middle)

        def step(_: Scalar, span: Scalars) -> Scalars:
            return choose(span[0] < span[1], lambda: halve(*span), span)

        zero = constant(builder, 0, INDEX)
        steps = length.bit_length() if isinstance(length, int) else 48
        return loop(zero, steps, 1, step, [zero, as_scalar(builder, length, INDEX)])[0].to(I64)

    record = Ordering(op.origin, is_unsigned=values.dtype.is_unsigned, right=op.right)
    places = linalg.generate(builder, values.shape, I64, [], place)
    return marked(places, Hint.SEARCH, record)


def segment_reduce(op: SegmentReduce, guards: Guards) -> Tensor:
    values, builder, (like,) = guards.searched(op.values), op.values.builder, op.results()
    wide = accumulator_of(values.dtype)

    def total(*bounds: Scalar) -> Scalar:
        rest = [linalg.position(builder, dim) for dim in range(1, values.rank)]
        length = as_scalar(builder, values.shape[0], I64)
        start, stop = (bound.to(I64).min(length).max(0).to(INDEX) for bound in bounds)

        def add(item: Scalar, so_far: Scalars) -> Scalars:
            return [op.combine.apply(so_far[0], values.element([item, *rest]).to(wide))]

        nothing = constant(builder, op.combine.identity(values.dtype), wide)
        return loop(start, stop, 1, add, [nothing])[0].to(values.dtype)

    inputs = [(bound, [Along(0)]) for bound in (op.starts, op.ends)]
    result = linalg.generate(builder, like.shape, like.dtype, inputs, total)
    record = Combiner(op.origin, op.combine, values.dtype.is_unsigned)
    return marked(replace(result, dtype=values.dtype), Hint.SEGMENTS, record)
