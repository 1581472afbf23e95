"""Works round IREE 3.14's narrowing of float64 to float32.

It rounds constants toward zero, so that `x > 0.1` would hold for a float32 0.1. And `iree-compile`
runs it by default, also under kernels of ours.
"""

import ctypes

from ..ir import Operation, Scalar, builder
from ..ir.bindings import Attribute, body, ops_named, run_pipeline
from ..ir.control import require
from ..ir.dtypes import F64
from ..ir.scalar import constant, float_attribute
from .barriers import opaque

_MESSAGE = "this module has float64 tensors: compile it with --iree-input-demote-f64-to-f32=false"


def demote_f64_to_f32(module: Operation) -> None:
    """Narrow float64, after rounding constants to nearest, as eager does with Python's scalars."""
    for operation in ops_named(module, "arith.constant"):
        kind, value = operation.result.type, operation.attributes["value"]
        if str(getattr(kind, "element_type", kind)) != F64.builtin:
            continue
        if isinstance(value, builder.ir().DenseFPElementsAttr):
            numbers = [value.get_splat_value().value] if value.is_splat else value
            elements = [_nearest_float32(number) for number in numbers]
            operation.attributes["value"] = value.get(elements, type=kind)
        elif isinstance(value, builder.ir().FloatAttr):
            operation.attributes["value"] = _nearest_float32(value.value)
    run_pipeline(module, "builtin.module(iree-input-conversion-demote-f64-to-f32)")


def _nearest_float32(number: float) -> Attribute:
    return float_attribute(ctypes.c_float(number).value, F64)


def refuse_demotion(module: Operation) -> None:
    """If one of our kernels takes float64, make a module that was narrowed fail as it loads."""
    dispatches = ops_named(module, "flow.dispatch")
    kinds = {value.type for op in dispatches for value in (*op.operands, *op.results)}
    if not any(str(getattr(kind, "element_type", "")) == F64.builtin for kind in kinds):
        return
    signature = builder.signature([])
    with builder.ir().InsertionPoint(body(module)):
        initializer = builder.op("util.initializer", [], [], {"function_type": signature}, 1)
    with builder.region(initializer):
        above_one = constant(1 + 2**-40, F64).value  # In float32 it is 1.
        require(Scalar(opaque(above_one), F64) > 1.0, _MESSAGE)
        builder.op("util.return")
