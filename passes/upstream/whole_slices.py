"""Removes the slice from `min(0, size)` that a `:` along a dynamic dimension comes as."""

from collections.abc import Callable

from ..analysis.poly import ONE, ZERO, polys
from ..analysis.views import Slice, tensor_of
from ..ir import Operation, Value, builder
from ..ir.bindings import made_by, nested, ops_named, producer
from ..ir.dtypes import INDEX
from ..ir.scalar import as_scalar, known_number

_HOLDER = "tmi.sizes"
_DIMENSIONS = ("hal.buffer_view.dim", "tensor.dim")


def drop_clamps_at_zero(module: Operation) -> bool:
    """Fold the minimum or maximum of a size and zero. Return whether there were any."""
    found = False
    for clamp in ops_named(module, "arith.minsi", "arith.maxsi"):
        size, bound = clamp.operands
        if known_number(bound) == 0 and _is_size(size):
            builder.replace_op(clamp, bound if clamp.name == "arith.minsi" else size)
            found = True
    return found


def drop_whole_slices(module: Operation, resolve_sizes: Callable[[], None]) -> None:
    """Fold inserts that cover their whole target. An op holds their sizes while those resolve."""
    inserts = [op for op in nested(module) if _may_be_whole(op)]
    for insert in inserts:
        with builder.after(insert):
            sizes = [as_scalar(n, INDEX) for n in tensor_of(insert.operands[1]).shape]
            builder.op(_HOLDER, [insert.result, *(size.value for size in sizes)])
    if inserts:
        resolve_sizes()
        for holder in ops_named(module, _HOLDER):
            result, *shape = holder.operands
            holder.erase()
            insert = producer(result)
            if insert and _may_be_whole(insert) and Slice.of(insert).sizes == polys(shape):
                builder.replace_op(insert, insert.operands[0])


def _may_be_whole(insert: Operation) -> bool:
    if insert.name != "tensor.insert_slice" or insert.operands[0].type != insert.result.type:
        return False
    part = Slice.of(insert)
    return {*part.offsets} == {ZERO} and {*part.steps} == {ONE}


def _is_size(value: Value) -> bool:
    """Return whether the value is known not to be negative."""
    operation = producer(value)
    if operation is None or str(value.type) not in ("index", "i64"):
        return False
    if operation.name in ("arith.index_cast", "arith.minsi"):
        return all(map(_is_size, operation.operands))
    if operation.name == "arith.maxsi":
        return any(map(_is_size, operation.operands))
    if operation.name == "arith.constant":
        return bool(operation.attributes["value"].value >= 0)
    if operation.name == "arith.muli":  # Sizes cannot overflow; other numbers can.
        return all(made_by(factor, *_DIMENSIONS) for factor in operation.operands)
    return operation.name in _DIMENSIONS
