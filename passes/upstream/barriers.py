"""Barriers that keep IREE 3.14 from fusing or hoisting what it would get wrong."""

from ..ir import builder
from ..ir.bindings import Operation, Value, nested

_BARRIER, _MARK = "util.optimization_barrier", "tmi.until_flow"


def opaque(value: Value) -> Value:
    """Hide a value from all of IREE's folding."""
    return builder.value(_BARRIER, [value], value.type)


def barrier(value: Value) -> Value:
    """Hide a value from IREE until it has formed its dispatches."""
    return builder.value(_BARRIER, [value], value.type, **{_MARK: None})


def drop_barriers(module: Operation) -> None:
    """Remove our barriers, since host code that has one cannot be replayed."""
    for operation in list(nested(module, opaque="flow.executable")):
        if operation.name == _BARRIER and _MARK in operation.attributes:
            builder.replace_op(operation, operation.operands[0])
