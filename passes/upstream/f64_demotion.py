"""`iree-compile` 3.14 narrows float64 tensors by default, also under kernels of ours."""

from ..ir.bindings import Operation, body, nested
from ..ir.builder import Builder
from ..ir.control import require
from ..ir.dtypes import F64
from ..ir.scalar import Scalar, constant

_MESSAGE = "this module has float64 tensors: compile it with --iree-input-demote-f64-to-f32=false"


def refuse_demotion(builder: Builder, module: Operation) -> None:
    """If one of our kernels takes float64, make a module that was narrowed fail as it loads."""
    dispatches = [op for op in nested(module) if op.name == "flow.dispatch"]
    kinds = {value.type for op in dispatches for value in (*op.operands, *op.results)}
    if not any(str(getattr(kind, "element_type", "")) == F64.builtin for kind in kinds):
        return
    signature = builder.ir.TypeAttr.get(builder.ir.FunctionType.get([], []))
    with builder.ir.InsertionPoint(body(module)):
        initializer = builder.op("util.initializer", [], [], {"function_type": signature}, 1)
    with builder.region(initializer):
        above_one = constant(builder, 1 + 2**-40, F64).value  # In float32 it is 1.
        kept = builder.value("util.optimization_barrier", [above_one], above_one.type)
        require(Scalar(builder, kept, F64) > 1.0, _MESSAGE)
        builder.op("util.return")
