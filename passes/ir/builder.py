"""Creates ops by name, at the current insertion point and location, and erases what they replace.

As in MLIR's own bindings, `with` blocks say where ops go. Every pass runs inside `working_on`.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from .bindings import (
    Attribute,
    Block,
    Operation,
    Type,
    Value,
    bindings,
    is_unused,
    made_by,
    nested,
    run_pipeline,
)
from .dtypes import DType

DYNAMIC = -(2**63)  # MLIR's mark for a size that only a call will tell.
_PURE = ("arith.", "tensor.", "linalg.", "tm_tensor.")
_PURE_IN_IREE = ("iree_linalg_ext.scatter", "iree_linalg_ext.sort")


class _Session:
    def __init__(self, root: Operation) -> None:
        self.ir, self.serials = bindings(root), itertools.count()
        self.type, self.attribute = cache(self.ir.Type.parse), cache(self.ir.Attribute.parse)


_SESSION: ContextVar[_Session] = ContextVar("session")


@contextmanager
def working_on(root: Operation) -> Iterator[None]:
    """Build with the bindings, the context and the location of `root`."""
    with root.context, root.location:
        token = _SESSION.set(_Session(root))
        try:
            yield
        finally:
            _SESSION.reset(token)


def ir() -> Any:
    """Return the `ir` module of the wheel that owns the IR."""
    return _SESSION.get().ir


def serial() -> int:
    """Return a number that this pass has not had before."""
    return next(_SESSION.get().serials)


def type(spelling: str | Type) -> Type:
    """Parse a type. One that is parsed already stays."""
    return _SESSION.get().type(spelling) if isinstance(spelling, str) else spelling


def attribute(spelling: str) -> Attribute:
    return _SESSION.get().attribute(spelling)


def scalar_type(dtype: DType, lanes: int = 1) -> Type:
    return type(dtype.builtin if lanes == 1 else f"vector<{lanes}x{dtype.builtin}>")


def tensor_type(shape: Sequence[object], dtype: DType) -> Type:
    return ir().RankedTensorType.get(static_sizes(shape), scalar_type(dtype))


def static_sizes(shape: Sequence[object]) -> list[int]:
    return [size if isinstance(size, int) else DYNAMIC for size in shape]


def integer(number: int, spelling: str = "i64") -> Attribute:
    return ir().IntegerAttr.get(type(spelling), number)


def integers(numbers: Sequence[object]) -> Attribute:
    """Make a dense array. Whatever is not an int is marked as dynamic."""
    return ir().DenseI64ArrayAttr.get(static_sizes(numbers))


def signature(inputs: Iterable[Type], results: Iterable[Type] = ()) -> Attribute:
    """Make the `function_type` of a function."""
    return ir().TypeAttr.get(ir().FunctionType.get([*inputs], [*results]))


def to_attribute(value: Any) -> Attribute:
    """Convert a bool, an int, a str, None, or a list or dict of such. An attribute stays."""
    match value:
        case bool() | None:
            return attribute({True: "true", False: "false", None: "unit"}[value])
        case int():
            return integer(value)
        case str():
            return ir().StringAttr.get(value)
        case list():
            return ir().ArrayAttr.get([*map(to_attribute, value)])
        case dict():
            return ir().DictAttr.get({key: to_attribute(item) for key, item in value.items()})
    return value


def from_attribute(given: Attribute) -> Any:
    """Convert an attribute back to what `to_attribute` took."""
    if isinstance(given, bindings(given).DictAttr):
        return {entry.name: from_attribute(entry.attr) for entry in given}
    is_list = isinstance(given, bindings(given).ArrayAttr)
    return [*map(from_attribute, given)] if is_list else getattr(given, "value", None)


def annotate(operation: Operation, attributes: Mapping[str, Any]) -> None:
    """Set attributes of an op, from what `to_attribute` takes."""
    for name, given in attributes.items():
        operation.attributes[name] = to_attribute(given)


def op(
    name: str,
    operands: Sequence[Value] = (),
    results: Sequence[Type] = (),
    attributes: Mapping[str, Attribute] | None = None,
    regions: int = 0,
) -> Operation:
    """Create an op. A type may be given by its spelling, and variadic operands as lists."""
    named = {key: to_attribute(value) for key, value in (attributes or {}).items()}
    if len(operands) and isinstance(operands[0], list):
        named["operandSegmentSizes"] = ir().DenseI32ArrayAttr.get([*map(len, operands)])
        operands = [value for group in operands for value in group]
    types = [*map(type, results)]
    return ir().Operation.create(name, types, [*operands], named, regions=regions).operation


def value(name: str, operands: Sequence[Value], result: Type, /, **attributes: Attribute) -> Value:
    return op(name, operands, [result], attributes).result


@contextmanager
def region(
    operation: Operation, arguments: Sequence[Type] = (), number: int = 0
) -> Iterator[Block]:
    """Give a region of `operation` its block, and build inside it."""
    block = operation.regions[number].blocks.append(*arguments)
    with ir().InsertionPoint(block):
        yield block


@contextmanager
def before(operation: Operation) -> Iterator[None]:
    with ir().InsertionPoint(operation), operation.location:
        yield


@contextmanager
def after(operation: Operation) -> Iterator[None]:
    with ir().InsertionPoint.after(operation), operation.location:
        yield


def visit(operations: Iterable[Operation]) -> Iterator[Operation]:
    """Yield each of these ops, and build before it meanwhile."""
    for operation in list(operations):
        with before(operation):
            yield operation


@contextmanager
def replacing(value: Value) -> Iterator[Callable[[Value], None]]:
    """Build after the op that gives `value`. The function redirects its earlier users."""
    uses = [(use.owner, use.operand_number) for use in value.uses]

    def replace_with(new: Value) -> None:
        for user, number in uses:
            user.operands[number] = new

    with after(value.owner):
        yield replace_with


def load_dialects() -> None:
    """Load the dialects that we build. Only running a pass that needs `tm_tensor` loads it."""
    context = ir().Context.current
    context.allow_unregistered_dialects = True  # For our own ops.
    needed = ("tm_tensor.scatter", "torch_c.to_i64", "scf.if", "cf.assert", "complex.re")
    if not all(map(context.is_registered_operation, needed)):
        stub = ir().Module.parse("func.func @stub() { return }")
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
    sources = [made_by(value, *names) for value in dict.fromkeys(operation.operands)]
    operation.erase()
    for source in [source for source in sources if source is not None and is_unused(source)]:
        erase_with_inputs(source, *names)


def erase_unused(root: Operation) -> None:
    """Erase the ops on builtin tensors and numbers whose results nothing uses."""
    for operation in reversed([op for op in nested(root, opaque="linalg.generic") if op.results]):
        if operation.name.startswith(_PURE + _PURE_IN_IREE) and is_unused(operation):
            operation.erase()
