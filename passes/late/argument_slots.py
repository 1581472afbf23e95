"""Gives each Metal shader an argument slot for every binding of its dispatch.

SPIRV-Cross leaves a buffer out of the argument struct if the kernel never touches it, as happens
when a bounds check folds away. IREE 3.14's driver sets that slot anyway, which Metal does not
define. A load whose result is unused keeps the slot, and SPIRV-Cross writes no statement for it.
"""

from ..ir.bindings import Operation, body, is_unused, nested, operations, outermost
from ..ir.builder import Builder

_BUFFER = "!spirv.ptr<!spirv.struct<(!spirv.rtarray<i32, stride=4> [0])>, StorageBuffer>"
_ELEMENT = "!spirv.ptr<i32, StorageBuffer>"


def keep_argument_slots(module: Operation) -> None:
    """Add an unused load for each missing slot. It must follow every pass that removes accesses."""
    builder, counts = Builder(module), {}
    for dispatch in nested(module, opaque="hal.executable"):
        if dispatch.name == "stream.cmd.dispatch":
            for symbol in dispatch.attributes["entry_points"]:
                executable, *_, kernel = builder.ir.SymbolRefAttr(symbol).value
                counts[executable, kernel] = len(dispatch.attributes["resource_accesses"])
    for executable in (op for op in operations(body(module)) if op.name == "hal.executable"):
        for function in outermost(executable, "spirv.func"):
            count = counts.get((_name(executable), _name(function)), 0)
            with module.context:
                for binding in sorted(set(range(count)) - _bindings_in_use(function)):
                    _touch(builder, function, binding)


def _name(symbol: Operation) -> str:
    return str(symbol.attributes["sym_name"].value)


def _bindings_in_use(function: Operation) -> set[int]:
    used = {
        op.attributes["variable"].value
        for op in nested(function)
        if op.name == "spirv.mlir.addressof" and not is_unused(op)
    }
    return {
        variable.attributes["binding"].value
        for variable in operations(body(function.parent))
        if "binding" in variable.attributes and _name(variable) in used
    }


def _touch(builder: Builder, function: Operation, binding: int) -> None:
    ir, kind, name = builder.ir, builder.type(_BUFFER), f"{_name(function)}_unused_{binding}"
    with builder.before(function):
        variable = {
            "sym_name": builder.string(name),
            "type": ir.TypeAttr.get(kind),
            "descriptor_set": builder.integer(0, "i32"),
            "binding": builder.integer(binding, "i32"),
        }
        builder.op("spirv.GlobalVariable", attributes=variable)
    with builder.before(operations(body(function))[0]):
        symbol = ir.FlatSymbolRefAttr.get(name)
        buffer = builder.value("spirv.mlir.addressof", [], kind, variable=symbol)
        zero = builder.integer(0, "i32")
        first = builder.value("spirv.Constant", [], zero.type, value=zero)
        element = builder.value("spirv.AccessChain", [buffer, first, first], builder.type(_ELEMENT))
        builder.value("spirv.Load", [element], zero.type)
