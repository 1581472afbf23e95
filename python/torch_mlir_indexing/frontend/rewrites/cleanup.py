"""Drops export's hints from a functional graph, and respells the ops that the importer lacks."""

import math
import operator
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from ...fx_nodes import value_of
from ...torch_compat import SymT, symbol_is_type
from ..trace.subscripts import MIXED_INDEX, is_mask

aten = torch.ops.aten

# These are hints for PyTorch's tracer, and check nothing that a call could get wrong.
_HINTS = (
    aten._assert_tensor_metadata.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
)
_COUNTING = (aten.index.Tensor, aten.nonzero.default, aten.masked_select.default)
# The importer lacks these, or takes them to an op with other rules (`%` to `fmod`).
_ON_INTS = {
    torch.sym_max: torch.ops.prim.max.int,
    torch.sym_min: torch.ops.prim.min.int,
    operator.mod: aten.remainder.int,
}


def clean_up(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=MIXED_INDEX):
        node.target = aten.index.Tensor
    counts = _counts(graph)
    for node in list(graph.nodes):
        is_assertion = node.target is aten._assert_scalar.default
        if node.target in _HINTS or (is_assertion and _always_holds(node.args[0], counts)):
            graph.erase_node(node)
        elif node.target is aten.alias.default:
            node.replace_all_uses_with(node.all_input_nodes[0], lambda user: user.op != "output")
        elif node.op == "call_function":
            _respell(graph, node)
    for node in reversed(list(graph.nodes)):
        is_unused = node.op == "call_function" and not node.users
        if is_unused and not node.is_impure() and "assert" not in str(node.target):
            graph.erase_node(node)


def _counts(graph: Graph) -> dict[Any, Any]:
    """Map each size that depends on the data to its upper bound, the size of its mask."""
    found: dict[Any, Any] = {}
    for node in graph.nodes:
        if node.target in _COUNTING:
            for size in map(_expression, node.meta["val"].shape):
                if size.is_Symbol and symbol_is_type(size, SymT.UNBACKED_INT):
                    found.setdefault(size, _limit(node))
    return found


def _limit(node: Node) -> Any:
    operands = node.all_input_nodes
    if node.target is aten.index.Tensor:
        operands = [operand for operand in operands[1:] if is_mask(value_of(operand))]
    shapes = [operand.meta["val"].shape for operand in operands]
    if node.target is aten.masked_select.default:
        # PyTorch asserts this bound, though a mask that is larger than the input can exceed it.
        shapes = shapes[:1]
    return _expression(math.prod(shapes[0])) if len(shapes) == 1 else None


def _always_holds(condition: Any, counts: dict[Any, Any]) -> bool:
    """Whether an assertion only bounds a count by its mask's size, or is about a view's offset."""
    if not isinstance(condition, Node):
        return bool(condition)
    if any(x.target is aten.sym_storage_offset.default for x in condition.all_input_nodes):
        return True
    if condition.target not in (operator.ge, operator.le):
        return condition.meta.get("val") is True
    low, high = (_expression(value_of(x)) for x in condition.args)
    if condition.target is operator.ge:
        low, high = high, low
    if high in counts and low.is_number:
        return bool(low <= 0)
    limit = counts.get(low)
    if limit is None or limit.is_number or not high.is_number:
        return limit is not None and bool((high - limit).is_nonnegative)
    environment = condition.all_input_nodes[0].meta["val"].node.shape_env
    return bool(environment.bound_sympy(limit).upper <= high)


def _expression(size: Any) -> Any:
    # Not `expr`: that has been simplified with the very assertions that are in question.
    return size.node._expr if hasattr(size, "node") else sympy.sympify(size)


def _respell(graph: Graph, node: Node) -> None:
    if node.target is aten._local_scalar_dense.default:
        is_flag = isinstance(node.meta.get("val"), torch.SymBool)
        node.target = aten.Bool.Tensor if is_flag else aten.item.default
    elif node.target in _ON_INTS and isinstance(node.meta.get("val"), torch.SymInt | int):
        node.target = _ON_INTS[node.target]
    elif node.target in (operator.ge, operator.le) and node.meta.get("val") is True:
        # torch 2.11 can decide this from a later assertion, and the importer then refuses it.
        node.target = aten.ge.int if node.target is operator.ge else aten.le.int
    elif node.target is torch.sym_not:
        node.target = aten.__getattr__("__not__").default
    elif node.target is torch.sym_ite:
        _choose_by_arithmetic(graph, node)


def _choose_by_arithmetic(graph: Graph, node: Node) -> None:
    """Spell `sym_ite(c, a, b)` as `b + int(c) * (a - b)`, since the importer lacks it."""
    condition, yes, no = node.args

    def step(target: Any, *args: Any) -> Node:
        with graph.inserting_before(node):
            new = graph.call_function(target, args)
        new.meta.update(node.meta)
        return new

    change = step(aten.mul.int, step(aten.Int.bool, condition), step(aten.sub.int, yes, no))
    node.target, node.args = aten.add.int, (no, change)
