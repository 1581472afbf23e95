"""Skips empty launches and pads empty bindings, since IREE's GPU drivers take neither."""

from ..ir.bindings import Operation, Value, made_by, nested
from ..ir.builder import Builder
from ..ir.control import when
from ..ir.dtypes import INDEX
from ..ir.scalar import Scalar, Size, product

_LEAST_BYTES = 4  # The runtime gives an empty argument a buffer of at least this size.
_ALLOCATIONS = ("hal.device.queue.alloca", "hal.allocator.allocate")
_COMMANDS = ("hal.command_buffer.", *_ALLOCATIONS)
_GRID = slice(3, 6)  # Of a dispatch's operands.


def guard_empty_tensors(module: Operation) -> None:
    builder = Builder(module)
    with module.context:
        for operation in [op for op in nested(module) if op.name.startswith(_COMMANDS)]:
            with builder.before(operation):
                if operation.name in _ALLOCATIONS:
                    last = len(operation.operands) - 1
                    if size := _may_be_zero(builder, operation.operands[last]):
                        operation.operands[last] = size.max(_LEAST_BYTES).value
                elif operation.name == "hal.command_buffer.dispatch":
                    _guard_bindings(builder, operation)
                    _skip_if_zero(builder, operation, list(operation.operands)[_GRID])
                elif operation.name == "hal.command_buffer.copy_buffer":
                    _skip_if_zero(builder, operation, [operation.operands[5]])
                elif operation.name == "hal.command_buffer.fill_buffer":
                    _skip_if_zero(builder, operation, [operation.operands[3]])


def _may_be_zero(builder: Builder, size: Value) -> Scalar | None:
    assert str(size.type) == INDEX.builtin, "a HAL op's operands are not where IREE 3.14 has them"
    known = made_by(size, "arith.constant")
    return None if known and known.attributes["value"].value else Scalar(builder, size, INDEX)


def _guard_bindings(builder: Builder, dispatch: Operation) -> None:
    """Point each empty binding at the start of its buffer. Nothing reads it."""
    count, end = list(dispatch.attributes["operandSegmentSizes"])[-1], len(dispatch.operands)
    for place in range(end - count, end):
        if length := _may_be_zero(builder, dispatch.operands[place]):
            offset = Scalar(builder, dispatch.operands[place - count], INDEX)
            dispatch.operands[place - count] = length.ne(0).select(offset, 0).value
            dispatch.operands[place] = length.ne(0).select(length, _LEAST_BYTES).value


def _skip_if_zero(builder: Builder, operation: Operation, sizes: list[Value]) -> None:
    unsure: list[Size] = [size for value in sizes if (size := _may_be_zero(builder, value))]
    if isinstance(total := product(unsure), Scalar):
        with when(total.ne(0)):
            operation.clone()
        operation.erase()
