"""Reads an op's operands as the arguments of its pattern, as the annotations say."""

import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

from ..errors import Declined
from ..ir import DType, Operation, Scalar, Tensor, Value, torch_values
from ..ir.bindings import users
from ..ir.dtypes import INDEX
from ..ir.torch_values import TorchType

Written: TypeAlias = Annotated[Tensor, "written"]  # A tensor that the op writes in place.
Parameters = tuple[inspect.Parameter, ...]
Wanted = list[TorchType | None]  # The results' declared types; None for one that is unused.

_NOT_OPERANDS = (DType, Wanted, Operation)  # A `DType` is that of the op's first result.
_READABLE = (Tensor, Written, Scalar, int, float, bool, str, NoneType, object)
_SKIPPED = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY, annotation=object)


def parameters_of(function: Callable[..., Any], operands: str) -> Parameters:
    """Return the parameters after the emitter, in the order of `operands` if that lists any."""
    parameters = tuple(inspect.signature(function, eval_str=True).parameters.values())[1:]
    for parameter in parameters:
        if parameter.annotation not in _NOT_OPERANDS and not _is_readable(parameter.annotation):
            raise TypeError(
                f"{function.__qualname__}: annotate `{parameter.name}` as Tensor, Written, Operand,"
                " Size, int, float, bool or str, or as a list or a union of those"
            )
    named = {"_": _SKIPPED} | {parameter.name: parameter for parameter in parameters}
    others = [parameter for parameter in parameters if parameter.annotation in _NOT_OPERANDS]
    return (*others, *(named[name] for name in operands.split())) if operands else parameters


def _options(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)


def _is_readable(kind: Any) -> bool:
    return all(
        _is_readable(*get_args(option)) if get_origin(option) is list else option in _READABLE
        for option in _options(kind)
    )


def results_of(operation: Operation) -> list[Value]:
    """Return the results that a pattern must give. A list stands for the tensors in it."""
    results = [] if all(map(torch_values.is_none, operation.results)) else list(operation.results)
    if len(results) == 1 and str(results[0].type).startswith("!torch.list"):
        readers = users(results[0])
        if len(readers) != 1 or readers[0].name != "torch.prim.ListUnpack":
            raise Declined("its list of results must go to one torch.prim.ListUnpack")
        return list(readers[0].results)
    return results


def is_used(result: Value) -> bool:
    return any(result.uses) and not torch_values.is_none(result)


def written_operands(parameters: Parameters, operation: Operation) -> list[Value]:
    kinds = [p.annotation for p in parameters if p.annotation not in _NOT_OPERANDS]
    return [torch_values.plain(v) for v, kind in zip(operation.operands, kinds) if kind == Written]


def read_arguments(parameters: Parameters, operation: Operation) -> dict[str, Any]:
    """Read the pattern's arguments. Spare operands are ignored; keywords are ONNX attributes."""
    operands, results, arguments = list(operation.operands), results_of(operation), {}
    for parameter in parameters:
        name, kind = parameter.name, parameter.annotation
        if kind is Operation:
            arguments[name] = operation
        elif kind is DType:
            arguments[name] = TorchType.of(results[0]).dtype
        elif kind == Wanted:
            arguments[name] = [TorchType.of(r) if is_used(r) else None for r in results]
        elif parameter == _SKIPPED:
            del operands[:1]
        elif parameter.kind is parameter.KEYWORD_ONLY:
            if f"torch.onnx.{name}" in operation.attributes:
                arguments[name] = operation.attributes[f"torch.onnx.{name}"].value
        elif operands:
            arguments[name] = _read(name, _options(kind), operands.pop(0))
        elif parameter.default is parameter.empty:
            raise Declined(f"the operand `{name}` is missing")
    return arguments


def _read(name: str, options: tuple[Any, ...], value: Value) -> Any:
    if object in options or (NoneType in options and torch_values.is_none(value)):
        return None
    lists = [option for option in options if get_origin(option) is list]
    if lists and (int not in options or "list" in str(torch_values.plain(value).type)):
        inner, items = _options(*get_args(lists[0])), torch_values.items(torch_values.plain(value))
        return [_read(name, inner, item) for item in items]
    if {Tensor, Written} & {*options} and (Scalar not in options or torch_values.is_tensor(value)):
        return torch_values.to_builtin(value)
    if Scalar in options:
        number = torch_values.number(value)
        return number.to(INDEX) if isinstance(number, Scalar) and float not in options else number
    known = torch_values.constant_of(value)
    kinds = [option for option in options if option not in lists] + [int] * (float in options)
    if not isinstance(known, tuple(kinds)):
        raise Declined(f"`{name}` must be a constant")
    return known
