"""Finds a module's functions and executables."""

from .bindings import Operation, body, nested, operations


def symbol_name(operation: Operation) -> str:
    return str(operation.attributes["sym_name"].value)


def symbols(module: Operation, *names: str) -> list[Operation]:
    """Return the ops of these names that stand directly in the module."""
    return [op for op in operations(body(module)) if op.name in names]


def outermost(root: Operation, name: str) -> list[Operation]:
    """Return the ops of this name. It does not look inside them, which saves time."""
    return [op for op in nested(root, opaque=name) if op.name == name]
