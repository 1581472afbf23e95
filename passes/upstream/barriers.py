"""Barriers that keep IREE 3.14 from folding, fusing or hoisting what it would get wrong."""

from ..analysis.views import Elementwise
from ..ir import Operation, Value, builder
from ..ir.bindings import nested, ops_named, producer
from ..ir.tensor import is_splat

_BARRIER, _MARK = "util.optimization_barrier", "tmi.until_flow"
_PRODUCTS = ("linalg.matmul", "linalg.batch_matmul")
_MAX_DEPTH = 8


def opaque(value: Value) -> Value:
    """Hide a value from all of IREE's folding."""
    return builder.value(_BARRIER, [value], value.type)


def barrier(value: Value) -> Value:
    """Hide a value from IREE until it has formed its dispatches."""
    return builder.value(_BARRIER, [value], value.type, **{_MARK: None})


def drop_barriers(module: Operation) -> None:
    """Remove our barriers, since host code that has one cannot be replayed."""
    for operation in list(nested(module, opaque="flow.executable")):
        if operation.name == _BARRIER and _MARK in operation.attributes:
            builder.replace_op(operation, operation.operands[0])


def hide_constants(module: Operation) -> None:
    """Hide two kinds of constants that IREE would fold wrongly.

    If a global is only ever set to one constant, IREE forgets its initial value. And it puts a
    uniform operand of a product into CUDA's constant memory, which holds 64 KiB.
    """
    for store in builder.visit(ops_named(module, "util.global.store")):
        if _is_constant(value := store.operands[0]):  # This barrier must outlast the `flow` phase.
            store.operands[0] = opaque(value)
    for product in builder.visit(ops_named(module, *_PRODUCTS)):
        for place, value in enumerate(product.operands[:2]):
            if value.type.has_static_shape and _is_constant(value, is_uniform=True):
                product.operands[place] = barrier(value)


def _is_constant(value: Value, depth: int = 0, *, is_uniform: bool = False) -> bool:
    source = producer(value)
    if source is None or depth > _MAX_DEPTH:
        return False
    if source.name == "arith.constant":
        return not is_uniform or not hasattr(value.type, "shape") or is_splat(value)
    if source.name == "util.global.load":
        return not is_uniform and "is_immutable" in source.attributes
    inputs = list(source.operands)
    if generic := Elementwise.of(source):  # A fill can name an operand that it does not read.
        inputs = [inputs[place] for place in generic.inputs]
    is_pure = source.name.startswith(("arith.", "linalg.", "tensor."))
    return is_pure and all(_is_constant(x, depth + 1, is_uniform=is_uniform) for x in inputs)
