"""MLIR's integer arithmetic, on registers that hold their bits as unsigned numbers."""

import operator
from collections.abc import Callable


def signed(bits: int, width: int) -> int:
    return bits - (bits >> width - 1 << width)


def _toward_zero(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _upward(left: int, right: int) -> int:
    return -(-left // right)


_ORDERS = (operator.lt, operator.le, operator.gt, operator.ge)
# By name: the function, and whether it sees its operands as signed.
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
