"""Finds bounds, at compile time, on the elements of an integer tensor."""

import operator
from collections.abc import Callable
from itertools import product

from ..dialect import ops
from ..ir import Operation, Value
from ..ir.bindings import body, operations, producer
from ..ir.dtypes import BY_BUILTIN
from ..ir.scalar import known_number
from .views import Elementwise, base_of

Range = tuple[int, int]  # The least and the greatest.

_MAX_DEPTH = 8
_MONOTONE: dict[str, Callable[..., int]] = {
    **{"arith.addi": operator.add, "arith.subi": operator.sub, "arith.muli": operator.mul},
    **{"arith.minsi": min, "arith.maxsi": max},
    **dict.fromkeys(("arith.index_cast", "arith.extsi", "arith.trunci"), int),
}


def range_of(tensor: Value, depth: int = 0) -> Range | None:
    """Return bounds on the elements, if known: for `arange`, `sort`, clamps, masks and sums."""
    tensor = base_of(tensor)
    op = ops.read_producer(tensor, ops.Op)
    if depth > _MAX_DEPTH:
        return None
    if isinstance(op, ops.Compute):
        return range_of(op.values.value, depth + 1)
    if isinstance(op, ops.Sort) and tensor.result_number == 1:
        length = op.keys.shape[op.dim]
        return (0, length - 1) if isinstance(length, int) else None
    if isinstance(op, ops.Search) and isinstance(op.edges.shape[-1], int):
        return 0, op.edges.shape[-1]
    if generic := Elementwise.of(producer(tensor)):
        block = body(generic.operation)
        known = {
            block.arguments[place]: range_of(generic.operation.operands[place], depth + 1)
            for place in generic.inputs
        }
        *steps, last = operations(block)
        for step in steps:
            known.update(dict.fromkeys(step.results, _after(step, generic, known)))
        return _known(last.operands[0], known)
    return None


def _known(value: Value, known: dict[Value, Range | None]) -> Range | None:
    number = known_number(value)
    return (number, number) if type(number) is int else known.get(value)


def _after(step: Operation, generic: Elementwise, known: dict[Value, Range | None]) -> Range | None:
    if step.name == "linalg.index":
        size = generic.operation.result.type.shape[generic.loops[step.attributes["dim"].value]]
        return (0, size - 1) if size > 0 else None
    if step.name not in (*_MONOTONE, "arith.andi"):
        return None
    operands = [_known(v, known) or BY_BUILTIN[str(v.type)].limits for v in step.operands]
    if step.name == "arith.andi":
        masks = [greatest for least, greatest in operands if least >= 0]
        return (0, min(masks)) if masks else None
    corners = [_MONOTONE[step.name](*corner) for corner in product(*operands)]
    least, greatest = BY_BUILTIN[str(step.result.type)].limits
    low, high = min(corners), max(corners)
    return (low, high) if least <= low and high <= greatest else None
