"""Creates ops by name, at the current insertion point and location."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from .bindings import Attribute, Block, Operation, Type, Value, bindings
from .dtypes import DType


class Builder:
    def __init__(self, operation: Operation) -> None:
        self.ir = bindings(operation)
        self.context = operation.context
        self.dynamic: int = self.ir.ShapedType.get_dynamic_size()
        self.serials = itertools.count()
        # These parse a type or an attribute from its spelling.
        self.type = cache(partial(self.ir.Type.parse, context=self.context))
        self.attribute = cache(partial(self.ir.Attribute.parse, context=self.context))

    def scalar_type(self, dtype: DType, lanes: int = 1) -> Type:
        return self.type(dtype.builtin if lanes == 1 else f"vector<{lanes}x{dtype.builtin}>")

    def tensor_type(self, shape: Sequence[object], dtype: DType) -> Type:
        return self.ir.RankedTensorType.get(self.static_sizes(shape), self.scalar_type(dtype))

    def static_sizes(self, shape: Sequence[object]) -> list[int]:
        return [size if isinstance(size, int) else self.dynamic for size in shape]

    def integer(self, number: int, spelling: str = "i64") -> Attribute:
        return self.ir.IntegerAttr.get(self.type(spelling), number)

    def to_attribute(self, value: Any) -> Attribute:
        """Convert a bool, an int, a str, None, or a list or dict of such. An attribute stays."""
        ir, context = self.ir, self.context
        match value:
            case bool() | None:
                return self.attribute({True: "true", False: "false", None: "unit"}[value])
            case int():
                return self.integer(value)
            case str():
                return ir.StringAttr.get(value, context)
            case list():
                return ir.ArrayAttr.get([*map(self.to_attribute, value)], context)
            case dict():
                return ir.DictAttr.get({k: self.to_attribute(v) for k, v in value.items()}, context)
        return value

    def integers(self, numbers: Sequence[object]) -> Attribute:
        """Make a dense array. Whatever is not an int is marked as dynamic."""
        return self.ir.DenseI64ArrayAttr.get(self.static_sizes(numbers))

    def op(
        self,
        name: str,
        operands: Sequence[Value] = (),
        results: Sequence[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: int = 0,
    ) -> Operation:
        named = {key: self.to_attribute(value) for key, value in (attributes or {}).items()}
        created = self.ir.Operation.create(name, [*results], [*operands], named, regions=regions)
        return created.operation

    def segmented(
        self,
        name: str,
        segments: Sequence[Sequence[Value]],
        results: Sequence[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: int = 0,
    ) -> Operation:
        """Create an op that has several variadic groups of operands."""
        sizes = self.ir.DenseI32ArrayAttr.get([len(segment) for segment in segments])
        operands = [value for segment in segments for value in segment]
        attributes = {**(attributes or {}), "operandSegmentSizes": sizes}
        return self.op(name, operands, results, attributes, regions)

    def value(
        self, name: str, operands: Sequence[Value], result: Type, /, **attributes: Attribute
    ) -> Value:
        return self.op(name, operands, [result], attributes).result

    @contextmanager
    def region(
        self, operation: Operation, arguments: Sequence[Type] = (), number: int = 0
    ) -> Iterator[Block]:
        """Give a region of `operation` its block, and build inside it."""
        block = operation.regions[number].blocks.append(*arguments)
        with self.ir.InsertionPoint(block):
            yield block

    @contextmanager
    def before(self, operation: Operation) -> Iterator[None]:
        with self.ir.InsertionPoint(operation), operation.location:
            yield

    @contextmanager
    def after(self, operation: Operation) -> Iterator[None]:
        with self.ir.InsertionPoint.after(operation), operation.location:
            yield

    def visit(self, operations: Iterable[Operation]) -> Iterator[Operation]:
        """Yield each of these ops, and build before it meanwhile."""
        for operation in list(operations):
            with self.before(operation):
                yield operation

    @contextmanager
    def replacing(self, value: Value) -> Iterator[Callable[[Value], None]]:
        """Build after the op that gives `value`. The function redirects its earlier users."""
        uses = [(use.owner, use.operand_number) for use in value.uses]

        def replace_with(new: Value) -> None:
            for user, number in uses:
                user.operands[number] = new

        with self.after(value.owner):
            yield replace_with
