"""Loads the dialects that a rewrite builds, and erases what it has replaced."""

from typing import Any

from . import builder
from .bindings import Operation, Value, is_unused, made_by, nested, run_pipeline

_PURE = ("arith.", "tensor.", "linalg.", "tm_tensor.")
_PURE_IN_IREE = ("iree_linalg_ext.scatter", "iree_linalg_ext.sort")


def load_dialects(context: Any) -> None:
    """Load the dialects that we build. Only running a pass that needs `tm_tensor` loads it."""
    context.allow_unregistered_dialects = True  # For our own ops.
    needed = ("tm_tensor.scatter", "torch_c.to_i64", "scf.if", "cf.assert", "complex.re")
    if not all(map(context.is_registered_operation, needed)):
        stub = builder.ir().Module.parse("func.func @stub() { return }", context)
        passes = "convert-torch-to-tmtensor,convert-torch-to-linalg,convert-torch-to-scf"
        run_pipeline(stub.operation, f"builtin.module(func.func({passes}))")


def simplify(module: Operation) -> None:
    run_pipeline(module, "builtin.module(resolve-shaped-type-result-dims,canonicalize,cse)")


def replace_op(operation: Operation, *values: Value) -> None:
    for result, value in zip(operation.results, values, strict=True):
        result.replace_all_uses_with(value)
    operation.erase()


def erase_with_inputs(operation: Operation, *names: str) -> None:
    """Erase `operation`, and the ops of these names that only it used."""
    waiting = [operation]
    while waiting:
        last = waiting.pop()
        sources = [made_by(value, *names) for value in dict.fromkeys(last.operands)]
        last.erase()
        waiting += [source for source in sources if source is not None and is_unused(source)]


def erase_unused(root: Operation) -> None:
    """Erase the ops on builtin tensors and numbers whose results nothing uses."""
    for operation in reversed([op for op in nested(root, opaque="linalg.generic") if op.results]):
        if operation.name.startswith(_PURE + _PURE_IN_IREE) and is_unused(operation):
            operation.erase()
