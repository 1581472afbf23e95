"""Skips empty launches and pads empty bindings, since IREE's GPU drivers take neither."""

from ..ir import Operation, Scalar, Value, builder
from ..ir.bindings import ops_named
from ..ir.control import when
from ..ir.dtypes import INDEX
from ..ir.scalar import known_number, product

_LEAST_BYTES = 4  # The runtime gives an empty argument a buffer of at least this size.
_ALLOCATIONS = ("hal.device.queue.alloca", "hal.allocator.allocate")
_WORK = {  # The operands of each command that say how much it does: a grid, or a length.
    "hal.command_buffer.dispatch": slice(3, 6),
    "hal.command_buffer.copy_buffer": slice(5, 6),
    "hal.command_buffer.fill_buffer": slice(3, 4),
}


def guard_empty_tensors(module: Operation) -> None:
    for allocation in builder.visit(ops_named(module, *_ALLOCATIONS)):
        if size := _may_be_zero(allocation.operands[-1]):
            allocation.operands[len(allocation.operands) - 1] = size.max(_LEAST_BYTES).value
    for command in builder.visit(ops_named(module, *_WORK)):
        if command.name.endswith("dispatch"):
            _guard_bindings(command)
        unsure = [_may_be_zero(size) for size in command.operands[_WORK[command.name]]]
        if isinstance(total := product([size or 1 for size in unsure]), Scalar):
            with when(total.ne(0)):
                command.clone()
            command.erase()


def _may_be_zero(size: Value) -> Scalar | None:
    assert str(size.type) == INDEX.builtin, "a HAL op's operands are not where IREE 3.14 has them"
    return None if known_number(size) else Scalar(size, INDEX)


def _guard_bindings(dispatch: Operation) -> None:
    """Point each empty binding at the start of its buffer. Nothing reads it."""
    count, end = list(dispatch.attributes["operandSegmentSizes"])[-1], len(dispatch.operands)
    for place in range(end - count, end):
        if length := _may_be_zero(dispatch.operands[place]):
            offset = Scalar(dispatch.operands[place - count], INDEX)
            dispatch.operands[place - count] = length.ne(0).select(offset, 0).value
            dispatch.operands[place] = length.ne(0).select(length, _LEAST_BYTES).value
