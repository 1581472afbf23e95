"""Converts between a record, which is a frozen dataclass, and operands and attributes.

A field's annotation decides. A tensor is an operand. A size is a number, or "?" for the next
`index` operand; those follow the tensors, in the order of the fields, with each tensor's own
dynamic sizes in the tensor's place. A record inside a record adds its fields to the same
dictionary, and a field that has its default is left out.
"""

import dataclasses
import functools
import typing
from collections.abc import Iterable, Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeVar

from ..errors import Declined
from ..ir.bindings import Attribute, Value
from ..ir.builder import Builder
from ..ir.dtypes import INDEX, unsigned
from ..ir.scalar import Scalar, Size
from ..ir.tensor import Tensor, dtype_of, dynamic_sizes
from ..plan import Along, Axis, Fit, Lookup, Plan, Zero

Record = TypeVar("Record")

_DYNAMIC, _BROADCAST = "?", "broadcast"
_UNSIGNED = "unsigned"  # The tensor operands whose integers have no sign, by their places.


@functools.cache
def _fields(kind: Any) -> list[tuple[str, Any, Any]]:
    """Return the name, the annotation and the default of each field."""
    if kind == Plan[Scalar]:
        return [("shape", tuple[Size, ...], None), ("axes", tuple[Axis, ...], None)]
    hints = typing.get_type_hints(kind)
    return [(field.name, hints[field.name], field.default) for field in dataclasses.fields(kind)]


def _is_record(kind: Any) -> bool:
    return kind == Plan[Scalar] or (dataclasses.is_dataclass(kind) and kind is not Tensor)


def _if_present(kind: Any) -> Any:
    """Return `T` for the annotation `T | None`, and None for any other."""
    options = typing.get_args(kind) if isinstance(kind, UnionType) else ()
    if NoneType not in options:
        return None
    return functools.reduce(lambda a, b: a | b, (o for o in options if o is not NoneType))


class Encoder:
    def __init__(self, builder: Builder, record: object) -> None:
        self._builder = builder
        self._tensors: list[Tensor] = []
        self.sizes: list[Value] = []
        self.attributes = self._record(type(record), record)
        if places := [n for n, t in enumerate(self._tensors) if t.dtype.is_unsigned]:
            self.attributes[_UNSIGNED] = builder.array([*map(builder.integer, places)])

    @property
    def operands(self) -> list[Value]:
        return [tensor.value for tensor in self._tensors] + self.sizes

    def _record(self, kind: Any, record: Any) -> dict[str, Attribute]:
        found: dict[str, Attribute] = {}
        for name, annotation, default in _fields(kind):
            value = getattr(record, name)
            if _is_record(annotation):
                found |= self._record(annotation, value)
            elif annotation is Tensor:
                self._value(Tensor, value)
            elif value is not None and value != default:
                found[name] = self._value(_if_present(annotation) or annotation, value)
        return found

    def _value(self, kind: Any, value: Any) -> Attribute:
        builder = self._builder
        if isinstance(value, Tensor):
            self._tensors.append(value)
            self.sizes += dynamic_sizes(value.shape)
            return builder.ir.UnitAttr.get()
        if isinstance(value, Scalar):
            self.sizes.append(value.value)
            return builder.string(_DYNAMIC)
        if isinstance(value, Along | Zero | Lookup):
            return self._axis(value)
        if isinstance(value, tuple):
            return builder.array([self._value(typing.get_args(kind)[0], item) for item in value])
        if isinstance(value, bool) and kind is bool:
            return builder.ir.BoolAttr.get(value)
        if isinstance(value, int):
            return builder.integer(int(value))
        if isinstance(value, str):
            return builder.string(str(value))
        return builder.ir.DictAttr.get(self._record(kind, value))

    def _axis(self, axis: Axis) -> Attribute:
        builder = self._builder
        if isinstance(axis, Lookup):
            return builder.array([*map(self._axis, axis.axes)])
        if isinstance(axis, Zero):
            return builder.string(_BROADCAST)
        dim = builder.integer(axis.dim)
        if axis.fit is Fit.EQUAL:
            return dim
        return builder.ir.DictAttr.get({axis.fit.name.lower(): dim})


class Decoder:
    """Reads one record, and raises `Declined` for an operand or attribute that does not fit."""

    def __init__(self, builder: Builder, operands: Iterable[Value]) -> None:
        self._builder, values = builder, list(operands)
        count = sum(isinstance(value.type, builder.ir.RankedTensorType) for value in values)
        self._tensors, self._sizes = list(enumerate(values[:count])), values[count:]
        self._scalars = {value: Scalar(builder, value, INDEX) for value in self._sizes}
        self._unsigned: list[int] = []

    def read(self, kind: type[Record], attributes: Mapping[str, Attribute]) -> Record:
        try:
            if _UNSIGNED in attributes:
                self._unsigned = [place.value for place in attributes[_UNSIGNED]]
            record: Record = self._record(kind, attributes)
        except IndexError:
            raise Declined("it has too few operands") from None
        if self._tensors or self._sizes:
            raise Declined("it has too many operands")
        return record

    def _record(self, kind: Any, attributes: Mapping[str, Attribute]) -> Any:
        fields = {}
        for name, annotation, default in _fields(kind):
            if _is_record(annotation):
                fields[name] = self._record(annotation, attributes)
            elif annotation is Tensor:
                fields[name] = self._tensor()
            elif name in attributes:
                try:
                    wanted = _if_present(annotation) or annotation
                    fields[name] = self._value(wanted, attributes[name])
                except (AttributeError, KeyError, TypeError, ValueError):
                    raise Declined(f"`{name}` cannot be {attributes[name]}") from None
            elif _if_present(annotation):
                fields[name] = None
            elif default in (None, dataclasses.MISSING):
                raise Declined(f"the attribute `{name}` is missing")
        return Plan(**fields) if kind == Plan[Scalar] else kind(**fields)

    def _tensor(self) -> Tensor:
        place, value = self._tensors.pop(0)
        dtype = unsigned(dtype_of(value).bits) if place in self._unsigned else dtype_of(value)
        shape = tuple(self._size() if size < 0 else size for size in value.type.shape)
        return Tensor(self._builder, value, dtype, shape)

    def _size(self) -> Scalar:
        return self._scalars[self._sizes.pop(0)]

    def _value(self, kind: Any, attribute: Attribute) -> Any:
        if kind is Tensor:
            return self._tensor()
        if kind == Size:
            return self._size() if attribute.value == _DYNAMIC else int(attribute.value)
        if kind == Axis:
            return self._axis(attribute)
        if typing.get_origin(kind) is tuple:
            return tuple(self._value(typing.get_args(kind)[0], item) for item in attribute)
        if _is_record(kind):
            return self._record(kind, attribute)
        assert kind in (bool, int, str) or issubclass(kind, Enum), f"no encoding for {kind}"
        return kind(attribute.value)

    def _axis(self, attribute: Attribute) -> Any:
        ir = self._builder.ir
        if isinstance(attribute, ir.ArrayAttr):
            return Lookup(tuple(map(self._axis, attribute)))
        if isinstance(attribute, ir.DictAttr):
            return Along(attribute[0].attr.value, Fit[attribute[0].name.upper()])
        return Zero() if attribute.value == _BROADCAST else Along(int(attribute.value))
