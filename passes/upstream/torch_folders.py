"""Keeps constant tensors away from the folders of torch-mlir 20261001.

They take a float's bits for an integer in `zeros(4) == 0`, give `x == x` for a NaN, and index a
constant with a negative position. After the conversion, MLIR's own folders do that work.
"""

from ..ir.bindings import Operation, Value, nested
from ..ir.builder import Builder

_UNIFORM = ("_like", ".new_zeros", ".new_ones", ".new_full", ".fill.Scalar", ".zero")
_FOLD_EQUAL_OPERANDS = ("torch.aten.eq.Tensor", "torch.aten.where.self")


def hide_constants(builder: Builder, module: Operation, anchor: str) -> None:
    """Pass each constant through an `anchor` op, which returns its operand and no pass knows."""
    for operation in [op for op in nested(module) if op.name.startswith("torch.")]:
        if _gives_a_constant(operation):
            result = operation.result
            with builder.after(operation):
                hidden = builder.op(anchor, [result], [result.type])
            result.replace_all_uses_except(hidden.result, hidden)
        elif operation.name in _FOLD_EQUAL_OPERANDS:
            *others, last = operation.operands
            if last == others[-1]:
                with builder.before(operation):
                    operation.operands[len(others)] = builder.value(anchor, [last], last.type)


def _gives_a_constant(operation: Operation) -> bool:
    if len(operation.results) != 1 or not _is_tensor(operation.result) or len(operation.regions):
        return False
    from_numbers = not any("tensor" in str(x.type) for x in operation.operands)
    return from_numbers or operation.name.endswith(_UNIFORM)


def _is_tensor(value: Value) -> bool:
    return str(value.type).startswith("!torch.vtensor")
