"""The `@pattern` decorator. A pattern's annotations say how to read the op's operands."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ..emit.emitter import Emitter
from ..emit.masks import Indices
from ..errors import Declined
from ..ir import torch_values
from ..ir.bindings import Operation, Value
from ..ir.builder import Builder
from ..ir.dtypes import INDEX, DType
from ..ir.scalar import Operand, Scalar, Size
from ..ir.tensor import Tensor

Tensors = Sequence[Tensor | None]  # Of an op with several results. An unused one may be None.
Wanted = list[torch_values.TorchType | None]  # The results' declared types; None if unused.
Function = TypeVar("Function", bound=Callable[..., Tensor | Tensors])

_OPTIONAL = (Tensor | None, int | None, str | None, bool | None, Size | None, Operand | None)


@dataclass(frozen=True)
class Pattern:
    function: Callable[..., Tensor | Tensors]
    parameters: tuple[inspect.Parameter, ...]
    in_place: bool  # The op overwrites its first operand, and returns it.
    optional: bool  # The stock lowering is good for whatever this pattern declines.

    def emit(self, emitter: Emitter, operation: Operation) -> Tensors:
        operands = list(operation.operands)
        arguments: list[Any] = []
        for parameter in self.parameters:
            if parameter.annotation is DType:
                arguments.append(torch_values.TorchType.of(operation.results[0]).dtype)
            elif parameter.annotation is Wanted:
                types = map(torch_values.TorchType.of, operation.results)
                arguments.append(
                    [t if any(r.uses) else None for t, r in zip(types, operation.results)]
                )
            elif operands:
                arguments.append(_read(emitter.builder, parameter, operands.pop(0)))
            elif parameter.default is parameter.empty:
                raise Declined(f"the operand `{parameter.name}` is missing")
        results = self.function(emitter, *arguments)
        return [results] if isinstance(results, Tensor) else results


PATTERNS: dict[str, Pattern] = {}


def pattern(*names: str, optional: bool = False) -> Callable[[Function], Function]:
    """Register for these aten ops and their in-place spellings. A `DType` is the result's."""

    def register(function: Function) -> Function:
        parameters = tuple(inspect.signature(function).parameters.values())[1:]
        for name in names:
            base, dot, overload = name.partition(".")
            PATTERNS[f"torch.aten.{name}"] = Pattern(function, parameters, False, optional)
            if not optional:
                in_place = f"torch.aten.{base}_{dot}{overload}"
                PATTERNS[in_place] = Pattern(function, parameters, True, optional)
        return function

    return register


def _read(builder: Builder, parameter: inspect.Parameter, value: Value) -> Any:
    kind = parameter.annotation
    if kind in _OPTIONAL and torch_values.is_none(value):
        return None
    is_tensor = "tensor" in str(torch_values.plain(value).type)
    if kind in (Tensor, Tensor | None) or (kind == Tensor | Operand and is_tensor):
        return torch_values.to_builtin(builder, value)
    if kind == Indices:
        return [
            None if torch_values.is_none(v) else torch_values.to_builtin(builder, v)
            for v in torch_values.items(value)
        ]
    if kind in (Operand, Operand | None, Tensor | Operand):
        return torch_values.number(builder, value)
    if kind in (Size, Size | None):
        size = torch_values.number(builder, value)
        return size.to(INDEX) if isinstance(size, Scalar) else size
    known = torch_values.constant_of(value)
    if not isinstance(known, kind):
        raise Declined(f"`{parameter.name}` must be a constant")
    return known


def claimed() -> frozenset[str]:
    """The ops for which users have registered patterns, such as "shop::columns"."""
    return frozenset()
