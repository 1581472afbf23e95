"""torch-mlir 20261001 converts ONNX's `Compress` to a `nonzero` that gives a vector of bools."""

from ..ir.bindings import Operation, Value, nested
from ..ir.builder import Builder
from ..ir.torch_values import TorchType

_MESSAGE = "Compress: the condition does not select as many elements as the result's type has"


def repair_compress(root: Operation) -> None:
    """Give such an op the type that it has in PyTorch, and take its one column."""
    builder = Builder(root)
    for old in [op for op in nested(root) if op.name == "torch.aten.nonzero"]:
        declared = TorchType.parse(old.result.type)
        if declared and len(declared.shape) == 1:
            with root.context, builder.before(old):
                old.result.replace_all_uses_with(_positions(builder, old, declared.shape[0]))
            old.erase()


def _positions(builder: Builder, nonzero: Operation, count: int | None) -> Value:
    integer = builder.type("!torch.int")

    def literal(number: int) -> Value:
        return builder.value("torch.constant.int", [], integer, value=builder.integer(number))

    rows = builder.value(
        nonzero.name, [*nonzero.operands], TorchType((None, 1), "si64").build(builder)
    )
    if count is not None:
        found = builder.value("torch.aten.size.int", [rows, literal(0)], integer)
        agrees = builder.value(
            "torch.aten.eq.int", [found, literal(count)], builder.type("!torch.bool")
        )
        builder.op("torch.runtime.assert", [agrees], [], {"message": builder.string(_MESSAGE)})
    vector = TorchType((None,), "si64").build(builder)
    return builder.value("torch.aten.select.int", [rows, literal(1), literal(0)], vector)
