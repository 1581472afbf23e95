"""Finds the facts about a module that decide how it is compiled and called."""

import math
from dataclasses import dataclass

from iree.compiler import ir

from ..manifest import Input, Output, Signature
from ..passes.analysis.functions import public_functions
from ..passes.codegen.machine import MAX_32_BIT_ELEMENTS
from ..passes.errors import Declined
from ..passes.ir.bindings import Location, Operation, Type, Value, body, nested, users
from ..passes.ir.dtypes import BY_BUILTIN, BY_TORCH_DIALECT
from ..passes.ir.linalg import is_generic_reduction
from ..passes.ir.torch_values import READ, TorchType

_NUMBERS = {"!torch.int": "int", "!torch.float": "float", "!torch.bool": "bool"}
_PARAMETER = ".parameter.named<"


@dataclass
class Survey:
    first_f64: Location | None = None  # Where a float64 tensor first appears.
    passes_floats: bool = False  # A function takes or returns a Python float.
    has_dynamic_sizes: bool = False
    has_huge_tensors: bool = False

    def index_bits(self, sizes_are_narrow: bool = False) -> int:
        """Return 32 if that many bits reach every element in every call, and else 64."""
        is_bounded = sizes_are_narrow or not self.has_dynamic_sizes
        return 32 if is_bounded and not self.has_huge_tensors else 64


def survey(module: Operation) -> Survey:
    found, seen = Survey(), set()
    for operation in nested(module):
        if operation.name == "func.func":
            kind = operation.attributes["function_type"].value
            found.passes_floats |= "!torch.float" in map(str, [*kind.inputs, *kind.results])
        for value in (*operation.operands, *operation.results):
            if value.type not in seen and (tensor := _tensor_type(value.type)):
                sizes = [size for size in tensor.shape if size is not None]
                found.has_dynamic_sizes |= None in tensor.shape
                found.has_huge_tensors |= math.prod(sizes) >= MAX_32_BIT_ELEMENTS
                if "f64" in tensor.element and found.first_f64 is None:
                    found.first_f64 = operation.location
            seen.add(value.type)
    return found


def reduces_i64(module: Operation) -> bool:
    """Whether a module that is IREE's input leaves a reduction of 64-bit integers to IREE."""
    return any(
        str(result.type.element_type) == "i64" and users(result)
        for operation in nested(module)
        if is_generic_reduction(operation)
        for result in operation.results
    )


def parameter_scopes(module: Operation) -> list[str]:
    """Return the scopes of the external parameters: `#flow.parameter.named<"scope"::"key">`."""
    scopes = set()
    for operation in nested(module):
        if operation.name == "util.global" and "initial_value" in operation.attributes:
            value = operation.attributes["initial_value"]
            if not isinstance(value, ir.DenseElementsAttr | ir.DenseResourceElementsAttr):
                _, found, names = str(value).partition(_PARAMETER)
                if found:
                    scopes.add(names.split('"')[1] if '"::"' in names else "")
    return sorted(scopes)


def signatures_of(module: Operation) -> dict[str, Signature]:
    return {each.symbol: each for each in map(_signature, public_functions(module))}


def _signature(function: Operation) -> Signature:
    inputs = [_input(function, n, value) for n, value in enumerate(body(function).arguments)]
    results = [_result(function, t) for t in function.attributes["function_type"].value.results]
    outputs = [Output("result", n) for n in range(len(results))] or [Output("constant", None)]
    return Signature(
        symbol=function.attributes["sym_name"].value,
        parameters={spec.name: None for spec in inputs},
        positional=len(inputs),
        inputs=inputs,
        results=results,
        outputs=outputs,
        returns=["tuple", None, [None] * len(results)] if len(results) > 1 else None,
    )


def _input(function: Operation, number: int, value: Value) -> Input:
    name, text = f"arg{number}", str(value.type)
    if text in _NUMBERS:
        return Input(name, _NUMBERS[text])  # type: ignore[arg-type]
    tensor, dtype = _passable(function, value.type)
    is_written = tensor.is_mutable and any(op.name != READ for op in users(value))
    return Input(name, "tensor", dtype, list(tensor.shape), is_written=is_written)


def _result(function: Operation, kind: Type) -> str:
    number = _NUMBERS.get(str(kind))
    return number.replace("bool", "bool_") if number else _passable(function, kind)[1]


def _passable(function: Operation, kind: Type) -> tuple[TorchType, str]:
    tensor = _tensor_type(kind)
    dtype = tensor and {**BY_BUILTIN, **BY_TORCH_DIALECT}.get(tensor.element)
    if not tensor or not dtype:
        name = function.attributes["sym_name"].value
        wanted = "a number or a tensor of known rank and dtype"
        raise Declined(f"@{name} takes or returns {kind}, not {wanted}", function.location)
    return tensor, dtype.name


def _tensor_type(kind: Type) -> TorchType | None:
    if isinstance(kind, ir.RankedTensorType):
        shape = tuple(None if size < 0 else size for size in kind.shape)
        return TorchType(shape, str(kind.element_type))
    return TorchType.parse(kind)
