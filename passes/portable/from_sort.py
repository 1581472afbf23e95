"""Reads a `tm_tensor.sort` or an `iree_linalg_ext.sort` that another front end made."""

from ..dialect.order import Order
from ..ir.bindings import Operation, body, operations

SORTS = ("tm_tensor.sort", "iree_linalg_ext.sort")

# By arith's predicates: whether the greater key goes first, and whether integers are unsigned.
_PREDICATES = {
    "arith.cmpf": {n: (n in (2, 3, 9, 10), False) for n in (2, 3, 4, 5, 9, 10, 11, 12)},
    "arith.cmpi": {n: (n in (4, 5, 8, 9), n >= 6) for n in range(2, 10)},
}


def order_of(sort: Operation) -> tuple[Order, bool] | None:
    """Return the order and whether keys are unsigned, or None unless it only compares keys."""
    (*steps, last), keys = operations(body(sort)), list(body(sort).arguments)[:2]
    if len(steps) != 1 or steps[0].name not in _PREDICATES or last.operands[0] != steps[0].result:
        return None
    found = _PREDICATES[steps[0].name].get(steps[0].attributes["predicate"].value)
    if found is None or {*steps[0].operands} != {*keys}:
        return None
    return Order(descending=found[0] == (steps[0].operands[0] == keys[0])), found[1]
