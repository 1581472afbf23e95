"""Reaches the MLIR bindings that own an op, since torch-mlir and IREE each ship a copy."""

import importlib
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

# Neither copy has type stubs.
Attribute: TypeAlias = Any
Block: TypeAlias = Any
Location: TypeAlias = Any
Operation: TypeAlias = Any
Type: TypeAlias = Any
Value: TypeAlias = Any


def package_of(operation: Operation) -> str:
    return "torch_mlir" if type(operation).__module__.startswith("torch_mlir") else "iree.compiler"


def bindings(operation: Operation, module: str = "ir") -> Any:
    return importlib.import_module(f"{package_of(operation)}.{module}")


def run_pipeline(operation: Operation, pipeline: str) -> None:
    manager = bindings(operation, "passmanager").PassManager
    manager.parse(pipeline, context=operation.context).run(operation)


def bytecode_of(module: Operation) -> bytes:
    stream = io.BytesIO()
    module.write_bytecode(stream)
    return stream.getvalue()


def pass_manager(operation: Operation) -> Any:
    """Make an empty manager for Python passes on `operation`. It does not verify after each."""
    manager = bindings(operation, "passmanager").PassManager("any", operation.context)
    manager.enable_verifier(False)
    return manager


def new_context(ir: Any) -> Any:
    """Make a context of either wheel's `ir` module that can parse torch-mlir's dialects."""
    context = ir.Context()
    if package_of(context) == "torch_mlir":
        importlib.import_module("torch_mlir._mlir_libs._torchMlir").register_dialect(context)
        # Its other dialects are loaded only as what a pass depends on.
        loaders = "builtin.module(func.func(convert-torch-to-tmtensor,convert-torch-to-stablehlo))"
        run_pipeline(ir.Module.parse("", context).operation, loaders)
    return context


def producer(value: Value) -> Operation:
    """Return the op that defines `value`; None for a block's argument."""
    return getattr(value.owner, "operation", None)


def made_by(value: Value, *names: str) -> Operation:
    """Return the op that defines `value`, if it has one of these names; otherwise None."""
    operation = producer(value)
    return operation if operation is not None and operation.name in names else None


def through(value: Value, *names: str) -> Value:
    """Follow first operands back, for as long as an op with one of these names gives the value."""
    while operation := made_by(value, *names):
        value = operation.operands[0]
    return value


def users(value: Value) -> list[Operation]:
    return [use.owner.operation for use in value.uses]


def is_unused(operation: Operation) -> bool:
    return not any(True for result in operation.results for _ in result.uses)


def operations(block: Block) -> list[Operation]:
    return [view.operation for view in block]


def body(operation: Operation) -> Block:
    return operation.regions[0].blocks[0]


def nested(operation: Operation, opaque: str = "") -> Iterator[Operation]:
    """Yield every op inside `operation`, in pre-order. Ops named `opaque` are not entered."""
    for region in operation.regions:
        for block in region:
            for inner in operations(block):
                yield inner
                if len(inner.regions) and inner.name != opaque:
                    yield from nested(inner, opaque)


def ops_named(root: Operation, *names: str) -> list[Operation]:
    return [op for op in nested(root) if op.name in names]


def reachable(roots: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Yield the roots, and all that `following` leads to from them, once each."""
    seen, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += following(node)
            yield node


def attributes(operation: Operation) -> dict[str, Attribute]:
    return {name: operation.attributes[name] for name in operation.attributes}
