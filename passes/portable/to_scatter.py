"""Lowers `tmi.gather` to a `linalg.generic`, and `tmi.scatter` to `tm_tensor.scatter`.

With `guards`, it steps round the faults of IREE that `upstream/` describes.
"""

from collections.abc import Sequence
from itertools import starmap

from ..dialect.access import Access
from ..dialect.combine import Combine
from ..dialect.hints import Hint, marked
from ..dialect.ops import Gather, Scatter
from ..ir import DType, Scalar, Tensor, builder, linalg
from ..ir.bindings import made_by
from ..ir.control import choose
from ..ir.dtypes import I32, I64, INDEX
from ..ir.scalar import as_scalar, constant
from ..plan import Lookup, Plan
from ..upstream import guarding
from ..upstream.provenance import is_argument, is_computed_constant, is_stored, unconverted


def gather(op: Gather, guards: bool) -> Tensor:
    access, source = op.access, op.source
    table, shape, inputs = source, access.plan.shape, _index_inputs(access)
    if guards and guarding.is_old_contents(source.value):
        # As in `x.copy_(x[i])`: IREE would gather straight into the buffer that it reads.
        table = padded(access.plan, source, guards)
    if guards and access.may_miss(source.shape) and not is_stored(source.value):
        table = guarding.hard_to_inline(table)  # IREE fuses nothing into a read inside a branch.
    # With narrower inputs, IREE would take the gather for a cast, and make it on the stack.
    reads_indices = guards and any(index.dtype.bits < source.dtype.bits for index, _ in inputs)

    def element(*given: Scalar) -> Scalar:
        indices = [*starmap(linalg.read, inputs)] if reads_indices else given
        coordinates, present = _coordinates(access, source, indices, INDEX)
        if present is None:
            return table.element(coordinates)
        zero = constant(0, source.dtype)
        return choose(present, lambda: [table.element(coordinates)], [zero])[0]

    result = linalg.generate(shape, source.dtype, [] if reads_indices else inputs, element)
    return marked(result, Hint.GATHER, op)


def padded(plan: Plan[Scalar], target: Tensor, guards: bool) -> Tensor:
    """Pad each indexed dimension of `target` with one position."""
    if guards and made_by(unconverted(target.value), "tm_tensor.scatter"):
        target = guarding.private_copy(target)  # Or IREE runs that scatter on the stack.
    shape = [size + isinstance(axis, Lookup) for size, axis in zip(target.shape, plan.axes)]
    spare = guarding.distinct_number() if guards else 0
    room = linalg.full(shape, spare, target.dtype)
    # A copy of no contents would be a kernel that does nothing, which SPIR-V cannot make.
    is_blank = made_by(target.value, "tensor.empty")
    return marked(room if is_blank else room.with_part(target), Hint.PADDED)


def scatter(op: Scatter, guards: bool) -> Tensor:
    access, target, plan = op.access, op.target, op.access.plan
    depth, batch_rank = target.rank - plan.slice_rank, len(plan.shape) - plan.slice_rank
    table = marked(_index_table(access, target, batch_rank, depth), Hint.TABLE, op)
    indices, updates = (_with_one_batch_dim(tensor, batch_rank) for tensor in (table, op.values))
    # Racing plain writes leave one of the values, which is all that PyTorch promises.
    is_ordered = op.combine is not Combine.REPLACE or op.deterministic
    if guards and is_ordered:
        indices = guarding.hard_to_inline(indices)
        updates = updates if is_argument(op.values.value) else guarding.hard_to_inline(updates)
    elif guards:
        updates = guarding.copy_if_single_part(updates, op.values)
    # Updates that miss go to a spare position past the end of each indexed dimension.
    is_padded = access.may_miss(target.shape) or (guards and is_computed_constant(target.value))
    if is_padded:
        original = padded(plan, target, guards)
    else:
        original = guarding.copy_unless_own(target) if guards else target
    written = tm_scatter(original, indices, updates, op.combine, is_ordered)
    if target.dtype.is_float and op.combine in (Combine.MAXIMUM, Combine.MINIMUM):
        marked(written, Hint.COMBINE, op)
    return marked(written.corner(target.shape), Hint.UNPADDED) if is_padded else written


def tm_scatter(
    original: Tensor, indices: Tensor, updates: Tensor, combine: Combine, is_ordered: bool
) -> Tensor:
    """Build a `tm_tensor.scatter`. `indices` has a row of leading coordinates for each update."""
    depth = indices.shape[1]
    assert isinstance(depth, int)
    count, *slice_shape = updates.shape
    updates = updates.split([[count, *[1] * depth], *([size] for size in slice_shape)])
    operands = [[updates.value, indices.value], [original.value]]
    # IREE ignores any other map than the identity.
    settings = {"dimension_map": builder.integers(range(depth)), "unique_indices": not is_ordered}
    operation = builder.op("tm_tensor.scatter", operands, [original.value.type], settings, 1)
    dtypes = [original.dtype] * 2
    linalg.add_body(operation, dtypes, lambda new, old: combine.apply(old, new))
    return original.with_value(operation.result)


def _coordinates(
    access: Access, tensor: Tensor, indices: Sequence[Scalar], dtype: DType, depth: int = 0
) -> tuple[list[Scalar], Scalar | None]:
    """Return where the access points in `tensor`, and whether that is valid. Call it in a body."""
    given = iter(zip(access.indices, indices))
    coordinates, present = [], None
    for axis, size in list(zip(access.plan.axes, tensor.shape))[: depth or None]:
        if isinstance(axis, Lookup):
            index, number = next(given)
            at, valid = index.rule.coordinate(number, as_scalar(size, I64), dtype)
            if index.rule.may_miss(size):
                present = valid if present is None else present & valid
        else:
            at = as_scalar(linalg.coordinate(axis, size), dtype)
        coordinates.append(at)
    return coordinates, present


def _index_table(access: Access, target: Tensor, batch_rank: int, depth: int) -> Tensor:
    """Build the index table, with a row of `depth` coordinates for each slice that is written."""
    fits = all(isinstance(size, int) and size < 2**31 - 1 for size in target.shape[:depth])
    dtype, first = I32 if fits else I64, access.plan.lookups[0][0]

    def element(*indices: Scalar) -> Scalar:
        coordinates, present = _coordinates(access, target, indices, dtype, depth)
        if present is not None:
            past_end = as_scalar(target.shape[first], dtype)
            coordinates[first] = present.select(coordinates[first], past_end)
        chosen = coordinates[0]
        for column, at in enumerate(coordinates[1:], 1):
            chosen = linalg.position(batch_rank).eq(column).select(at, chosen)
        return chosen

    shape = (*access.plan.shape[:batch_rank], depth)
    return linalg.generate(shape, dtype, _index_inputs(access), element)


def _index_inputs(access: Access) -> list[linalg.Input]:
    return [(index.tensor, axes) for _, axes, index in access.lookups]


def _with_one_batch_dim(tensor: Tensor, batch_rank: int) -> Tensor:
    ranks = [batch_rank, *[1] * (tensor.rank - batch_rank)]
    return tensor.merge(ranks) if batch_rank else tensor.reshape([1, *tensor.shape])
