"""Repairs ops that export or torch-mlir has got wrong before they reach the patterns."""

import math

from ..ir import Operation, builder
from ..ir.bindings import ops_named, users
from ..ir.torch_values import TorchType, constant_of, literal

_MESSAGE = "Compress: the condition does not select as many elements as the result's type has"


def repair_compress(root: Operation) -> None:
    """Retype the `nonzero` that torch-mlir 20261001 makes of `Compress`, and take its column."""
    for old in builder.visit(ops_named(root, "torch.aten.nonzero")):
        declared = TorchType.parse(old.result.type)
        if not declared or len(declared.shape) != 1:
            continue
        column, vector = (TorchType(shape, "si64").build() for shape in ((None, 1), (None,)))
        rows, zero = builder.value(old.name, old.operands, column), literal(0)
        if declared.shape[0] is not None:
            found = builder.value("torch.aten.size.int", [rows, zero], zero.type)
            operands = [found, literal(declared.shape[0])]
            agrees = builder.value("torch.aten.eq.int", operands, "!torch.bool")
            builder.op("torch.runtime.assert", [agrees], [], {"message": _MESSAGE})
        operands = [rows, literal(1), zero]
        builder.replace_op(old, builder.value("torch.aten.select.int", operands, vector))


def drop_wrong_bounds(root: Operation) -> None:
    """Drop torch 2.13's assertion that `masked_select` gives at most its input's size.

    A mask that broadcasts the input can select more.
    """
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
