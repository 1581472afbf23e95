"""Repairs ONNX's `Compress`, which torch-mlir 20261001 converts to a mistyped `nonzero`."""

from ..ir.bindings import Operation, Value, ops_named
from ..ir.builder import Builder
from ..ir.torch_values import TorchType, literal

_MESSAGE = "Compress: the condition does not select as many elements as the result's type has"


def repair_compress(root: Operation) -> None:
    """Give each such `nonzero` the type that it has in PyTorch, and take its one column."""
    builder = Builder(root)
    for old in ops_named(root, "torch.aten.nonzero"):
        declared = TorchType.parse(old.result.type)
        if declared and len(declared.shape) == 1:
            with root.context, builder.before(old):
                old.result.replace_all_uses_with(_positions(builder, old, declared.shape[0]))
            old.erase()


def _positions(builder: Builder, nonzero: Operation, count: int | None) -> Value:
    integer = builder.type("!torch.int")
    column = TorchType((None, 1), "si64").build(builder)
    rows = builder.value(nonzero.name, [*nonzero.operands], column)
    if count is not None:
        found = builder.value("torch.aten.size.int", [rows, literal(builder, 0)], integer)
        operands = [found, literal(builder, count)]
        agrees = builder.value("torch.aten.eq.int", operands, builder.type("!torch.bool"))
        builder.op("torch.runtime.assert", [agrees], [], {"message": builder.string(_MESSAGE)})
    vector = TorchType((None,), "si64").build(builder)
    dim, index = literal(builder, 1), literal(builder, 0)
    return builder.value("torch.aten.select.int", [rows, dim, index], vector)
