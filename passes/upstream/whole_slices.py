"""Folds what a `:` along a dynamic dimension comes as: a whole slice, from `min(0, size)`."""

from ..ir import Operation, Value, builder
from ..ir.bindings import made_by, ops_named, producer
from ..ir.dtypes import I64
from ..ir.scalar import known_number
from ..ir.torch_values import TorchType, cast, constant_of, is_none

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


def drop_whole_slices(module: Operation) -> None:
    """Replace each `slice_scatter` that covers its whole target by its source."""
    for write in builder.visit(ops_named(module, "torch.aten.slice_scatter")):
        target, source, *_, start, end, _ = write.operands
        whole, part = TorchType.parse(target.type), TorchType.parse(source.type)
        dim, first, last, step = map(constant_of, write.operands[2:])
        if whole and whole == part and isinstance(dim, int) and step == 1:
            size = whole.shape[dim] or I64.limits[1]
            reaches_end = is_none(end) or (isinstance(last, int) and last >= size)
            if reaches_end and (is_none(start) or first == 0):
                builder.replace_op(write, cast(source, write.result.type))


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
