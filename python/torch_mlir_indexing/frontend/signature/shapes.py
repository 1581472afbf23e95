"""Converts PyTorch's symbolic sizes to the form that a manifest keeps."""

import math
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from ...fx_nodes import arguments_of, tensors_of, value_of
from ...manifest import Expression, FixedSlice
from ...passes.codegen.machine import MAX_32_BIT_ELEMENTS
from ...torch_compat import pytree

aten = torch.ops.aten

_OPERATORS = {
    **{"Add": "+", "Mul": "*", "Pow": "**", "PowByNatural": "**", "Min": "min", "Max": "max"},
    **{"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%", "And": "and", "Or": "or"},
    **{"Equality": "==", "Unequality": "!=", "StrictLessThan": "<", "LessThan": "<="},
    **{"StrictGreaterThan": ">", "GreaterThan": ">="},
}


def expression_of(size: Any) -> Expression:
    """Convert a size. Return None if it uses an operator that the runtime lacks."""
    return _translate(size.node.expr) if isinstance(size, torch.SymInt) else size


def ranges_of(program: ExportedProgram) -> dict[str, list[int | None]]:
    found: dict[str, list[int | None]] = {}
    for symbol, bounds in program.range_constraints.items():
        if symbol.is_Symbol:
            # Export writes 2 for "any size", as it reasons without 0 and 1.
            low = int(bounds.lower) if bounds.lower.is_Integer and bounds.lower > 2 else None
            found[str(symbol)] = [low, int(bounds.upper) if bounds.upper.is_Integer else None]
    return found


def conditions_of(graph: Graph) -> list[Expression]:
    """Return what the trace assumed of the sizes, such as the way that `if len(x) > 8` went."""
    values = pytree.tree_leaves([*map(value_of, graph.nodes)])
    sizes = (size for value in values for size in getattr(value, "shape", [value]))
    symbolic = next((size for size in sizes if isinstance(size, torch.SymInt)), None)
    if symbolic is None:
        return []
    environment: Any = symbolic.node.shape_env
    translated = [_translate(environment.replace(guard.expr)) for guard in environment.guards]
    return [c for n, c in enumerate(translated) if isinstance(c, list) and c not in translated[:n]]


def fixed_slices(graph: Graph) -> list[FixedSlice]:
    """Find the slices of a dynamic dimension whose length the trace fixed.

    Export assumes sizes over 1, so `x[0]` and `x[:2]` would reach outside a shorter tensor.
    """
    ops = (aten.select.int, aten.slice.Tensor, aten.slice_scatter.default)
    found = [_fixed_slice(node) for node in graph.nodes if node.target in ops]
    return [each for n, each in enumerate(found) if each and each not in found[:n]]


def _fixed_slice(node: Node) -> FixedSlice | None:
    given = {name: value_of(value) for name, value in arguments_of(node).items()}
    size = expression_of(given["self"].shape[given["dim"]])
    if node.target is aten.select.int:
        limits, length = [given["index"]], 1
    else:
        limits = [given["start"], given["end"], given["step"]]
        length = expression_of(given.get("src", value_of(node)).shape[given["dim"]])
    bounds = [*map(expression_of, limits)]
    is_known = all(new is not None or old is None for old, new in zip(limits, bounds))
    is_fixed = isinstance(size, str | list) and isinstance(length, int) and length > 0
    return [size, length, *bounds] if is_fixed and is_known else None


def is_narrow(graph: Graph) -> bool:
    """Whether 32-bit addresses reach all of every tensor, at any size that a call may have."""
    tensors = tensors_of(*graph.nodes)
    return all(math.prod(map(_upper_bound, x.shape)) < MAX_32_BIT_ELEMENTS for x in tensors)


def _translate(expression: Any) -> Expression:
    if expression.is_Integer:
        return int(expression)
    if expression.is_Symbol:
        return str(expression)
    parts = [_OPERATORS.get(type(expression).__name__), *map(_translate, expression.args)]
    return None if None in parts else parts


def _upper_bound(size: Any) -> int:
    if not isinstance(size, torch.SymInt):
        return int(size)
    environment: Any = size.node.shape_env
    bound = environment.bound_sympy(size.node.expr).upper
    return int(bound) if bound.is_Integer else MAX_32_BIT_ELEMENTS
