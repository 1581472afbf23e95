"""Gives each Metal shader an argument slot for every binding of its dispatch.

SPIRV-Cross leaves a buffer out of the argument struct if the kernel never touches it, as happens
when a bounds check folds away. IREE 3.14's driver sets that slot anyway, which Metal does not
define. A load whose result is unused keeps the slot, and SPIRV-Cross writes no statement for it.
"""

from ..analysis.functions import outermost, symbol_name, symbols
from ..ir import Operation, builder
from ..ir.bindings import body, is_unused, nested, operations, ops_named

_BUFFER = "!spirv.ptr<!spirv.struct<(!spirv.rtarray<i32, stride=4> [0])>, StorageBuffer>"
_ELEMENT = "!spirv.ptr<i32, StorageBuffer>"


def keep_argument_slots(module: Operation) -> None:
    """Keep a slot for each buffer of a Metal shader, also one that the shader never touches.

    It must follow every pass that removes accesses.
    """
    counts = {}
    for dispatch in nested(module, opaque="hal.executable"):
        if dispatch.name == "stream.cmd.dispatch":
            for symbol in dispatch.attributes["entry_points"]:
                executable, *_, kernel = builder.ir().SymbolRefAttr(symbol).value
                counts[executable, kernel] = len(dispatch.attributes["resource_accesses"])
    for executable in symbols(module, "hal.executable"):
        for function in outermost(executable, "spirv.func"):
            count = counts.get((symbol_name(executable), symbol_name(function)), 0)
            for binding in sorted(set(range(count)) - _bindings_in_use(function)):
                _touch(function, binding)


def _bindings_in_use(function: Operation) -> set[int]:
    addresses = ops_named(function, "spirv.mlir.addressof")
    used = {op.attributes["variable"].value for op in addresses if not is_unused(op)}
    bound = [op for op in operations(body(function.parent)) if "binding" in op.attributes]
    return {op.attributes["binding"].value for op in bound if symbol_name(op) in used}


def _touch(function: Operation, binding: int) -> None:
    name, kind = f"{symbol_name(function)}_unused_{binding}", _BUFFER
    zero, slot = builder.integer(0, "i32"), builder.integer(binding, "i32")
    with builder.before(function):
        variable = {"sym_name": name, "descriptor_set": zero, "binding": slot}
        builder.op("spirv.GlobalVariable", [], [], {**variable, "type": builder.attribute(_BUFFER)})
    with builder.before(operations(body(function))[0]):
        symbol = builder.ir().FlatSymbolRefAttr.get(name)
        buffer = builder.value("spirv.mlir.addressof", [], kind, variable=symbol)
        first = builder.value("spirv.Constant", [], zero.type, value=zero)
        element = builder.value("spirv.AccessChain", [buffer, first, first], builder.type(_ELEMENT))
        builder.value("spirv.Load", [element], zero.type)
