"""Lowers `tmi.gather` to a `linalg.generic`, and `tmi.scatter` to `tm_tensor.scatter`."""

from collections.abc import Sequence
from itertools import starmap

from ..dialect.access import Access
from ..dialect.combine import Combine
from ..dialect.hints import Combiner, Hint, Lookups, mark, marked
from ..dialect.ops import Gather, Origin, Scatter
from ..ir import linalg
from ..ir.bindings import producer
from ..ir.control import choose
from ..ir.dtypes import I32, I64, INDEX, DType
from ..ir.scalar import Scalar, as_scalar, constant
from ..ir.tensor import Tensor
from ..plan import Lookup
from .guards import Guards


def gather(op: Gather, guards: Guards) -> Tensor:
    access, source, builder = op.access, op.source, op.source.builder
    table = guards.table(access.plan, source, in_branch=access.may_miss(source.shape))

    def element(*indices: Scalar) -> Scalar:
        coordinates, present = _coordinates(access, source, indices, INDEX)
        if present is None:
            return table.element(coordinates)
        zero = constant(builder, 0, source.dtype)
        return choose(present, lambda: [table.element(coordinates)], [zero])[0]

    def reading_indices() -> Scalar:
        return element(*starmap(linalg.read, inputs))

    shape, inputs = access.plan.shape, _index_inputs(access)
    if guards.looks_like_widening([index for index, _ in inputs], source.dtype):
        result = linalg.generate(builder, shape, source.dtype, [], reading_indices)
    else:
        result = linalg.generate(builder, shape, source.dtype, inputs, element)
    return marked(result, Hint.GATHER, _lookups(op.origin, access))


def scatter(op: Scatter, guards: Guards) -> Tensor:
    access, target, plan = op.access, op.target, op.access.plan
    depth, batch_rank = target.rank - plan.slice_rank, len(plan.shape) - plan.slice_rank
    table = _index_table(access, target, batch_rank, depth)
    marked(table, Hint.TABLE, _lookups(op.origin, access, op.deterministic))
    indices, updates = (_with_one_batch_dim(tensor, batch_rank) for tensor in (table, op.values))
    # Racing plain writes leave one of the values, which is all that PyTorch promises.
    is_ordered = op.combine is not Combine.REPLACE or op.deterministic
    indices, updates = guards.inputs(indices, updates, op.values, is_ordered)
    # Updates that miss go to a spare position past the end of each indexed dimension.
    is_padded = access.may_miss(target.shape) or guards.wants_padding(target)
    original = guards.padded(plan, target) if is_padded else guards.target(target)
    written = tm_scatter(original, indices, updates, op.combine, is_ordered)
    if target.dtype.is_float and op.combine in (Combine.MAXIMUM, Combine.MINIMUM):
        combiner = Combiner(op.origin, op.combine)  # Its region compares bits.
        mark(target.builder, producer(written.value), Hint.COMBINE, combiner)
    return marked(written.corner(target.shape), Hint.UNPADDED) if is_padded else written


def tm_scatter(
    original: Tensor, indices: Tensor, updates: Tensor, combine: Combine, is_ordered: bool
) -> Tensor:
    """Build a `tm_tensor.scatter`. `indices` has a row of leading coordinates for each update."""
    builder, depth = original.builder, indices.shape[1]
    assert isinstance(depth, int)
    count, *slice_shape = updates.shape
    updates = updates.split([[count, *[1] * depth], *([size] for size in slice_shape)])
    operation = builder.segmented(
        "tm_tensor.scatter",
        [[updates.value, indices.value], [original.value]],
        [original.value.type],
        {
            # IREE ignores any other map than the identity.
            "dimension_map": builder.integers(range(depth)),
            "unique_indices": builder.ir.BoolAttr.get(not is_ordered),
        },
        regions=1,
    )
    with builder.region(operation, [builder.scalar_type(original.dtype)] * 2) as block:
        new, old = (Scalar(builder, value, original.dtype) for value in block.arguments)
        builder.op("tm_tensor.yield", [combine.apply(old, new).value])
    return original.with_value(operation.result)


def _lookups(origin: Origin, access: Access, deterministic: bool = False) -> Lookups:
    return Lookups(origin, access.plan.axes, tuple(i.rule for i in access.indices), deterministic)


def _coordinates(
    access: Access, tensor: Tensor, indices: Sequence[Scalar], dtype: DType, depth: int = 0
) -> tuple[list[Scalar], Scalar | None]:
    """Return where the access points in `tensor`, and whether that is valid. Call it in a body."""
    builder, given = tensor.builder, iter(zip(access.indices, indices))
    coordinates, present = [], None
    for axis, size in list(zip(access.plan.axes, tensor.shape))[: depth or None]:
        if isinstance(axis, Lookup):
            index, number = next(given)
            at, valid = index.rule.coordinate(number, as_scalar(builder, size, I64), dtype)
            if index.rule.may_miss(size):
                present = valid if present is None else present & valid
        else:
            at = as_scalar(builder, linalg.coordinate(builder, axis, size), dtype)
        coordinates.append(at)
    return coordinates, present


def _index_table(access: Access, target: Tensor, batch_rank: int, depth: int) -> Tensor:
    """Build the index table, with a row of `depth` coordinates for each slice that is written."""
    fits = all(isinstance(size, int) and size < 2**31 - 1 for size in target.shape[:depth])
    builder, dtype, first = target.builder, I32 if fits else I64, access.plan.lookups[0][0]

    def element(*indices: Scalar) -> Scalar:
        coordinates, present = _coordinates(access, target, indices, dtype, depth)
        if present is not None:
            past_end = as_scalar(builder, target.shape[first], dtype)
            coordinates[first] = present.select(coordinates[first], past_end)
        chosen = coordinates[0]
        for column, at in enumerate(coordinates[1:], 1):
            chosen = linalg.position(builder, batch_rank).eq(column).select(at, chosen)
        return chosen

    shape = (*access.plan.shape[:batch_rank], depth)
    return linalg.generate(builder, shape, dtype, _index_inputs(access), element)


def _index_inputs(access: Access) -> list[linalg.Input]:
    pairs = zip(access.indices, access.plan.lookups)
    return [(index.tensor, lookup.axes) for index, (_, lookup) in pairs]


def _with_one_batch_dim(tensor: Tensor, batch_rank: int) -> Tensor:
    if batch_rank:
        return tensor.merge([batch_rank, *[1] * (tensor.rank - batch_rank)])
    if not tensor.rank:
        return tensor.at_least_1d()
    first, *rest = tensor.shape
    return tensor.split([[1, first], *([size] for size in rest)])
