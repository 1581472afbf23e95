"""Reads values of the torch dialect, and converts them to and from builtin types."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..errors import Declined, WrongResult
from ..plan import MAX_RANK, show
from . import builder
from .bindings import Operation, Type, Value, made_by
from .dtypes import BOOL, BY_TORCH_DIALECT, F64, I64, DType
from .scalar import Operand, Scalar, float_attribute
from .tensor import Tensor

# IREE's bindings have no classes for torch types, so their printed form is read.
_TENSOR_TYPE = re.compile(r"!torch\.(v?)tensor<\[([\d?,]*)\],(.+)>")
_CONSTANTS = tuple(f"torch.constant.{kind}" for kind in ("int", "float", "bool", "str", "number"))
READ, OVERWRITE = "torch.copy.to_vtensor", "torch.overwrite.tensor.contents"  # Of mutable tensors.
_NUMBERS = {"!torch.int": I64, "!torch.float": F64, "!torch.bool": BOOL}


@dataclass(frozen=True)
class TorchType:
    """A tensor type of known rank."""

    shape: tuple[int | None, ...]
    element: str
    is_mutable: bool = False

    @classmethod
    def parse(cls, type_: Type) -> TorchType | None:
        found = _TENSOR_TYPE.fullmatch(str(type_))
        if found is None:
            return None
        shape = tuple(None if size == "?" else int(size) for size in found[2].split(",") if size)
        return cls(shape, found[3], not found[1])

    @classmethod
    def of(cls, value: Value) -> TorchType:
        found = cls.parse(value.type)
        if found is None:
            raise Declined(f"expected a tensor of known rank and dtype, not {value.type}")
        if len(found.shape) > MAX_RANK:
            raise Declined(f"a tensor has rank {len(found.shape)}; the limit is {MAX_RANK}")
        return found

    @property
    def dtype(self) -> DType:
        if self.element not in BY_TORCH_DIALECT:
            name = {"complex<f64>": "complex128"}.get(self.element, self.element)
            raise Declined(f"dtype {name} is not supported, in shape {show(self.shape)}")
        return BY_TORCH_DIALECT[self.element]

    def builtin(self) -> Type:
        """Return the type that torch-mlir converts this one to."""
        element = builder.type(self.element if self.dtype.is_float8 else self.dtype.builtin)
        return builder.ir().RankedTensorType.get(builder.static_sizes(self.shape), element)

    def build(self) -> Type:
        sizes = ",".join("?" if size is None else str(size) for size in self.shape)
        kind = "tensor" if self.is_mutable else "vtensor"
        return builder.type(f"!torch.{kind}<[{sizes}],{self.element}>")


def torch_name(operation: Operation) -> str:
    """Return the op's name; ops that the dialect does not define carry theirs in an attribute."""
    name = operation.name
    return str(operation.attributes["name"].value if name == "torch.operator" else name)


def plain(value: Value) -> Value:
    """Look through the casts to optional and less exact types."""
    while cast := made_by(value, "torch.derefine", "torch.tensor_static_info_cast"):
        if cast.name != "torch.derefine" and TorchType.parse(value.type):
            break
        value = cast.operands[0]
    return value


def is_none(value: Value) -> bool:
    return str(plain(value).type) == "!torch.none"


def items(value: Value) -> list[Value]:
    construct = made_by(value, "torch.prim.ListConstruct")
    if construct is None:
        raise Declined("a list must be built in place, by torch.prim.ListConstruct")
    return [plain(item) for item in construct.operands]


def constant_of(value: Value) -> int | float | str | None:
    operation = made_by(plain(value), *_CONSTANTS)
    result: int | float | str | None = operation and operation.attributes["value"].value
    return result


def number(value: Value) -> Operand:
    known = constant_of(value)
    if isinstance(known, int | float):
        return known
    value = plain(value)
    if str(value.type) not in _NUMBERS:
        raise Declined(f"expected an int, a float or a bool, not {value.type}")
    dtype = _NUMBERS[str(value.type)]
    return Scalar.of(f"torch_c.to_{dtype.builtin}", [value], dtype)


def to_builtin(value: Value) -> Tensor:
    value = plain(value)
    found = TorchType.of(value)
    result = builder.tensor_type(found.shape, found.dtype)
    if found.is_mutable:
        contents = TorchType(found.shape, found.element).build()
        value = builder.value(READ, [value], contents)
    builtin = builder.value("torch_c.to_builtin_tensor", [value], found.builtin())
    if found.dtype.is_float8:
        builtin = builder.value("tensor.bitcast", [builtin], result)
    return Tensor.of(builtin, found.dtype)


def from_builtin(tensor: Tensor, declared: Type = None) -> Value:
    """Convert `tensor` to a value tensor, with the declared type's sizes where it has any."""
    own = tuple(size if isinstance(size, int) else None for size in tensor.shape)
    wanted = TorchType.parse(declared) or TorchType(own, tensor.dtype.in_torch_dialect)
    agree = all(None in pair or pair[0] == pair[1] for pair in zip(own, wanted.shape))
    if not agree or len(own) != len(wanted.shape) or wanted.dtype != tensor.dtype:
        raise WrongResult(f"the result is {tensor.dtype.name} of shape {show(own)}, not {declared}")
    value, builtin = tensor.value, builder.tensor_type(wanted.shape, tensor.dtype)
    if builtin != value.type:
        value = builder.value("tensor.cast", [value], builtin)
    if tensor.dtype.is_float8:
        value = builder.value("tensor.bitcast", [value], wanted.builtin())
    result = TorchType(wanted.shape, wanted.element).build()
    return builder.value("torch_c.from_builtin_tensor", [value], result)


def literal(number: int | float) -> Value:
    """Return a `!torch.int` or a `!torch.float` constant."""
    kind = "int" if isinstance(number, int) else "float"
    value = number if kind == "int" else float_attribute(number, F64)
    return builder.value(f"torch.constant.{kind}", [], f"!torch.{kind}", value=value)


def is_tensor(value: Value) -> bool:
    return str(plain(value).type).startswith(("!torch.vtensor", "!torch.tensor"))


def has_elements(value: Value) -> bool:
    """Return whether this is a tensor of a dtype that we know, and not statically empty."""
    kind = TorchType.parse(value.type)
    return kind is not None and kind.element in BY_TORCH_DIALECT and 0 not in kind.shape


def cast(value: Value, kind: Type) -> Value:
    is_same = value.type == kind
    return value if is_same else builder.value("torch.tensor_static_info_cast", [value], kind)
