"""Repairs ONNX's `Compress`, which torch-mlir 20261001 converts to a mistyped `nonzero`."""

from ..ir import builder
from ..ir.bindings import Operation, ops_named
from ..ir.torch_values import TorchType, literal

_MESSAGE = "Compress: the condition does not select as many elements as the result's type has"


def repair_compress(root: Operation) -> None:
    """Give each such `nonzero` the type that it has in PyTorch, and take its one column."""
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
