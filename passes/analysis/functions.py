"""Finds the functions and blocks that get our kernels."""

from collections.abc import Iterator

from ..dialect import ops
from ..ir.bindings import Block, Operation, nested
from ..ir.symbols import symbol_name, symbols

STOCK_SUFFIX = "$async"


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


def inner_blocks(operation: Operation) -> Iterator[Block]:
    """Yield the blocks with `tmi` ops of all nested branches and loops, innermost first."""
    for inner in reversed(list(nested(operation))):
        yield from blocks_with_ops(inner)
