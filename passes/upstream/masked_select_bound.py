"""Drops a wrong assertion of torch 2.13's, that `masked_select` gives at most its input's size.

A mask that broadcasts the input can select more.
"""

import math

from ..ir.bindings import Operation, ops_named, users
from ..ir.torch_values import TorchType, constant_of


def drop_wrong_bounds(root: Operation) -> None:
    for select in ops_named(root, "torch.aten.masked_select"):
        source, mask = (TorchType.parse(operand.type) for operand in select.operands)
        if not source or not mask or source.shape == mask.shape:
            continue
        found = [select]
        for name in ("size.int", "le.int", "Int.bool", "_assert_scalar"):
            found = [u for op in found for u in users(op.result) if u.name == f"torch.aten.{name}"]
        bound = f"<= {math.prod(size or 0 for size in source.shape)} on node"
        for assertion in found:
            if bound in str(constant_of(assertion.operands[1])):
                assertion.erase()
