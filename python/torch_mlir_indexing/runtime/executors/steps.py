"""The recorded steps that run on the host, and the analysis of a list of steps.

A step is a list of its kind and its operands, as `compiler/recorder.py` writes it. Each integer or
address lives in a numbered register, which holds its bits as an unsigned number.
"""

import operator
from collections.abc import Callable
from typing import Any

Tensors = list[Any]  # The tensors of a call, each at the register that holds its address.
Step = Callable[[list[int], Tensors], None]  # It is given the registers and the tensors.


def signed(bits: int, width: int) -> int:
    return bits - (bits >> width - 1 << width)


def _toward_zero(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _upward(left: int, right: int) -> int:
    return -(-left // right)


_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
# MLIR's integer ops by name, each with whether it sees its operands as signed.
OPERATIONS: dict[str, tuple[Callable[[int, int], int], bool]] = {
    "addi": (operator.add, False),
    "subi": (operator.sub, False),
    "muli": (operator.mul, False),
    "andi": (operator.and_, False),
    "ori": (operator.or_, False),
    "xori": (operator.xor, False),
    "shli": (operator.lshift, False),
    "shrui": (operator.rshift, False),
    "shrsi": (operator.rshift, True),
    "divui": (operator.floordiv, False),
    "divsi": (_toward_zero, True),
    "floordivsi": (operator.floordiv, True),
    "ceildivui": (_upward, False),
    "ceildivsi": (_upward, True),
    "remui": (operator.mod, False),
    "remsi": (lambda left, right: left - _toward_zero(left, right) * right, True),
    "align": (lambda size, alignment: size + -size % alignment, False),
    "minui": (min, False),
    "maxui": (max, False),
    "minsi": (min, True),
    "maxsi": (max, True),
    # `cmpi`, with the number of its predicate.
    "cmpi0": (operator.eq, False),
    "cmpi1": (operator.ne, False),
    **{f"cmpi{2 + n}": (order, True) for n, order in enumerate(_ORDERS)},
    **{f"cmpi{6 + n}": (order, False) for n, order in enumerate(_ORDERS)},
}


def _integer(name: str, width: int, result: int, left: int, right: int) -> Step:
    (function, is_signed), mask = OPERATIONS[name], (1 << width) - 1

    def on_unsigned(r: list[int], _: object) -> None:
        r[result] = function(r[left], r[right]) & mask

    def on_signed(r: list[int], _: object) -> None:
        r[result] = function(signed(r[left], width), signed(r[right], width)) & mask

    return on_signed if is_signed else on_unsigned


def _cast(is_signed: bool, width: int, new_width: int, result: int, source: int) -> Step:
    mask = (1 << new_width) - 1
    return _set(result, lambda r, _: (signed(r[source], width) if is_signed else r[source]) & mask)


def _set(result: int, compute: Callable[[list[int], Tensors], int]) -> Step:
    return lambda registers, tensors: registers.__setitem__(result, compute(registers, tensors))


HOST_STEPS: dict[str, Callable[..., Step]] = {
    "integer": _integer,
    "cast": _cast,
    "select": lambda result, test, yes, no: _set(result, lambda r, _: r[yes if r[test] else no]),
    "size": lambda result, tensor, dim: _set(result, lambda _, t: t[tensor].shape[dim]),
}


def with_mark(steps: list[Any], kernels: dict[str, Any], report: int) -> list[Any]:
    """Add a `mark` step after the last kernel that can write to the register `report`, if any."""
    addresses, last = {report}, None
    for place, (kind, *fields) in enumerate(steps):
        if kind == "integer" and not addresses.isdisjoint(fields[3:]):
            addresses.add(fields[2])
        elif kind == "launch":
            used = kernels[fields[0]].get("bindings", range(len(fields[2])))
            last = last if addresses.isdisjoint(fields[2][n] for n in used) else place + 1
    return steps if last is None else [*steps[:last], ["mark"], *steps[last:]]


def find_sizing(steps: list[Any], inputs: int) -> tuple[list[Any], list[Any], set[int]]:
    """Return the steps that depend on shapes alone, the others, and the registers that vary.

    The first `inputs` registers hold the addresses and numbers that a call is given.
    """
    sizing, others, varying = [], [], set(range(inputs))
    for step in steps:
        kind, *fields = step
        first_operand = {"integer": 3, "cast": 4, "select": 1, "require": 0}.get(kind)
        if kind == "size" or (
            first_operand is not None and varying.isdisjoint(fields[first_operand:])
        ):
            sizing.append(step)
            continue
        others.append(step)
        if first_operand or kind in ("allocate", "stage", "load"):
            varying.add(fields[(first_operand or 1) - 1])
    return sizing, others, varying
