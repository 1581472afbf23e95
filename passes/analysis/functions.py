"""Finds a module's functions and kernels, and the blocks that hold `tmi` ops."""

from ..dialect import ops
from ..ir import Block, Operation
from ..ir.bindings import attributes, body, nested, operations

STOCK_SUFFIX = "$async"


def symbol_name(operation: Operation) -> str:
    return str(operation.attributes["sym_name"].value)


def symbols(module: Operation, *names: str) -> list[Operation]:
    """Return the ops of these names that stand directly in the module."""
    return [op for op in operations(body(module)) if op.name in names]


def outermost(root: Operation, name: str) -> list[Operation]:
    """Return the ops of this name. It does not look inside them, which saves time."""
    return [op for op in nested(root, opaque=name) if op.name == name]


def public_functions(module: Operation) -> list[Operation]:
    defined = [op for op in symbols(module, "func.func", "util.func") if len(op.regions[0].blocks)]
    visibilities = [getattr(attributes(op).get("sym_visibility"), "value", None) for op in defined]
    return [op for op, seen in zip(defined, visibilities) if seen in (None, "public")]


def kernels_in(module: Operation, name: str, *, ours: bool) -> list[Operation]:
    """Return the functions of this op name that are our kernels, or else those that are IREE's."""
    functions = outermost(module, name)
    return [each for each in functions if symbol_name(each).startswith(ops.KERNEL_PREFIX) == ours]


def entry_points(module: Operation) -> dict[str, tuple[Operation, Operation]]:
    """Map each entry point's name to its synchronous wrapper and its asynchronous function."""
    functions = {symbol_name(op): op for op in symbols(module, "util.func")}
    return {
        name: (wrapper, functions[name + STOCK_SUFFIX])
        for name, wrapper in functions.items()
        if name + STOCK_SUFFIX in functions
        and len(functions[name + STOCK_SUFFIX].regions[0].blocks) == 1
    }


def blocks_with_ops(operation: Operation) -> list[Block]:
    """Return the blocks of a branch or a loop that hold `tmi` ops, at any depth."""
    is_control = operation.name.startswith("scf.")
    has_ops = is_control and any(ops.is_a(inner, ops.Op) for inner in nested(operation))
    return [block for region in operation.regions for block in region] if has_ops else []


def blocks_of(function: Operation) -> list[Block]:
    """Return the inner blocks that hold `tmi` ops, innermost first, and then the function's own."""
    inner = reversed(list(nested(function)))
    return [*(block for operation in inner for block in blocks_with_ops(operation)), body(function)]
