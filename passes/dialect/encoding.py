"""Converts between a record, which is a frozen dataclass, and operands and attributes.

A field's annotation decides. A tensor is an operand. A size is a number, or "?" for the next
`index` operand; those follow the tensors, in the order of the fields, with each tensor's own
dynamic sizes in the tensor's place. A record inside a record adds its fields to the same
dictionary, and a field that has its default is left out.
"""

import dataclasses
import functools
import operator
import typing
from collections.abc import Iterable, Mapping
from enum import Enum
from types import NoneType
from typing import Any, TypeVar

from ..errors import Declined
from ..ir import Scalar, Size, Tensor, Value, builder
from ..ir.bindings import Attribute
from ..ir.dtypes import INDEX, unsigned
from ..ir.tensor import dtype_of, dynamic_sizes
from ..plan import Along, Axis, Dynamic, Fit, Lookup, Zero

Record = TypeVar("Record")

_DYNAMIC, _BROADCAST = "?", "broadcast"
_UNSIGNED = "unsigned"  # The tensor operands whose integers have no sign, by their places.


@functools.cache
def _fields(record: Any) -> list[tuple[str, Any, bool, Any]]:
    """Return each field's name, type, whether it is a record that is flattened, and default."""
    record, found = typing.get_origin(record) or record, []
    for field in dataclasses.fields(record):
        kind, default = typing.get_type_hints(record)[field.name], field.default
        is_flat = dataclasses.is_dataclass(typing.get_origin(kind) or kind) and kind is not Tensor
        if NoneType in (options := typing.get_args(kind)):
            kind, default = functools.reduce(operator.or_, options[:-1]), None
        found.append((field.name, kind, is_flat, default))
    return found


class Encoder:
    """Holds a record's operands, and its attributes as Python's values."""

    def __init__(self, record: object) -> None:
        self._tensors: list[Tensor] = []
        self._sizes: list[Value] = []
        self.attributes = self._record(record)
        if places := [n for n, t in enumerate(self._tensors) if t.dtype.is_unsigned]:
            self.attributes[_UNSIGNED] = places
        self.operands = [tensor.value for tensor in self._tensors] + self._sizes

    def _record(self, record: Any) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, kind, is_flat, default in _fields(record.__class__):
            value = getattr(record, name)
            if is_flat:
                found |= self._record(value)
            elif kind is Tensor and default is not None:
                self._value(value)
            elif value != default:
                found[name] = bool(value) if kind is bool else self._value(value)
        return found

    def _value(self, value: Any) -> Any:
        match value:
            case Tensor():
                self._tensors.append(value)
                self._sizes += dynamic_sizes(value.shape)
                return None
            case Scalar():
                self._sizes.append(value.value)
                return _DYNAMIC
            case Along(dim, fit):
                return dim if fit is Fit.EQUAL else {fit.name.lower(): dim}
            case Zero():
                return _BROADCAST
            case Lookup(items) | tuple(items):
                return [*map(self._value, items)]
            case int() | str():
                return value if isinstance(value, str) else int(value)
        return self._record(value)


class Decoder:
    """Reads one record, and raises `Declined` for an operand or attribute that does not fit."""

    def __init__(self, operands: Iterable[Value]) -> None:
        values = list(operands)
        count = sum(isinstance(value.type, builder.ir().RankedTensorType) for value in values)
        self._tensors, self._sizes = list(enumerate(values[:count])), values[count:]
        self._scalars = {value: Scalar(value, INDEX) for value in self._sizes}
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

    def _record(self, record: Any, attributes: Mapping[str, Attribute]) -> Any:
        fields = {}
        for name, kind, is_flat, default in _fields(record):
            if is_flat:
                fields[name] = self._record(kind, attributes)
            elif kind is Tensor and default is not None:
                fields[name] = self._tensor()
            elif name in attributes:
                try:
                    fields[name] = self._value(kind, attributes[name])
                except (AttributeError, KeyError, TypeError, ValueError):
                    raise Declined(f"`{name}` cannot be {attributes[name]}") from None
            elif default is dataclasses.MISSING:
                raise Declined(f"the attribute `{name}` is missing")
            else:
                fields[name] = default
        return (typing.get_origin(record) or record)(**fields)

    def _tensor(self) -> Tensor:
        place, value = self._tensors.pop(0)
        dtype = unsigned(dtype_of(value).bits) if place in self._unsigned else dtype_of(value)
        shape = tuple(self._size() if size < 0 else size for size in value.type.shape)
        return Tensor(value, dtype, shape)

    def _size(self) -> Scalar:
        return self._scalars[self._sizes.pop(0)]

    def _value(self, kind: Any, attribute: Attribute) -> Any:
        if kind is Tensor:
            return self._tensor()
        if kind in (Size, int | Dynamic):
            return self._size() if attribute.value == _DYNAMIC else int(attribute.value)
        if kind == Axis:
            return self._axis(attribute)
        if typing.get_origin(kind) is tuple:
            return tuple(self._value(typing.get_args(kind)[0], item) for item in attribute)
        if dataclasses.is_dataclass(kind):
            return self._record(kind, attribute)
        assert kind in (bool, int, str) or issubclass(kind, Enum), f"no encoding for {kind}"
        return kind(attribute.value)

    def _axis(self, attribute: Attribute) -> Any:
        ir = builder.ir()
        if isinstance(attribute, ir.ArrayAttr):
            return Lookup(tuple(map(self._axis, attribute)))
        if isinstance(attribute, ir.DictAttr):
            return Along(attribute[0].attr.value, Fit[attribute[0].name.upper()])
        return Zero() if attribute.value == _BROADCAST else Along(int(attribute.value))
