"""Finds the *free* nodes, which cost nothing to repeat: views, fills, ranges and sizes.

They belong to no region. Each region that needs one makes its own, and so does PyTorch.
"""

from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from ..torch_compat import PythonReferenceAnalysis, disable_current_modes, sympy_interp
from . import layouts, ops
from .ops import aten, packet, value_of


class FreeNodes:
    def __init__(self, module: GraphModule) -> None:
        self._module = module
        inputs = module.graph.find_nodes(op="placeholder")
        self.symbols: dict[Any, Node] = {
            value_of(node).node.expr: node
            for node in inputs
            if isinstance(value_of(node), torch.SymInt) and value_of(node).node.expr.is_Symbol
        }
        self._free = {node for node in module.graph.nodes if self._is_free(node)}

    def __contains__(self, node: Node) -> bool:
        return node in self._free

    def is_view(self, node: Node) -> bool:
        return node in self._free and packet(node) in ops.VIEWS

    def base(self, node: Node) -> Node:
        """Return the tensor at the start of a chain of free views."""
        while self.is_view(node):
            node = ops.first_operand(node)
        return node

    def sources(self, node: Node) -> list[Node]:
        """Return the operands of `node`, looking through free nodes."""
        found: list[Node] = []
        for needed in self.operands(node):
            found += self.sources(needed) if needed in self._free else [needed]
        return found

    def operands(self, node: Node) -> list[Node]:
        """Return the operands whose values are needed. Free sizes come from the graph's inputs."""
        if node in self._free and packet(node) not in (*ops.VIEWS, *ops.RANGES):
            element = self.element_of(node) if ops.is_tensor(node) else None
            return [element] if isinstance(element, Node) else []
        return node.all_input_nodes

    def element_of(self, node: Node) -> Any:
        """Return the number, or its node, with which a fill fills a tensor; None for other ops."""
        if node.target is aten.lift_fresh_copy.default:
            constant = getattr(self._module, str(ops.first_operand(node).target), None)
            is_one = type(constant) is torch.Tensor and constant.numel() == 1
            with disable_current_modes():
                return constant.item() if constant is not None and is_one else None
        element = ops.FILLS.get(packet(node))
        return ops.operand(node, element) if isinstance(element, str) else element

    def _is_free(self, node: Node) -> bool:
        value = value_of(node)
        if node.op != "call_function":
            return False
        if isinstance(value, torch.SymInt):
            return self._is_given(value)
        if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
            return False
        if packet(node) in ops.RESHAPES:
            return _is_plain_reshape(value_of(ops.first_operand(node)), value)
        if packet(node) in ops.VIEWS or packet(node) in ops.RANGES:
            return not any(isinstance(value_of(n), torch.SymFloat) for n in node.all_input_nodes)
        return self.element_of(node) is not None and all(map(self._is_given, value.shape))

    def _is_given(self, size: Any) -> bool:
        """Whether integer arithmetic on the graph's inputs gives this size."""
        expression = sympy.Integer(size) if isinstance(size, int) else size.node.expr
        is_integer = all(part.is_integer for part in sympy.preorder_traversal(expression))
        return is_integer and expression.free_symbols <= self.symbols.keys()


def compute_size(graph: Graph, size: Any, node_of: Callable[[Any], Node]) -> Any:
    """Return a static size as it is, and add nodes that compute a dynamic one from its symbols."""
    if (number := layouts.fixed(size)) is not None:
        return number
    tracer, expression = GraphAppendingTracer(graph), size.node.expr
    symbols = sorted(expression.free_symbols, key=str)
    known = {symbol: Proxy(node_of(symbol), tracer) for symbol in symbols}
    return sympy_interp(PythonReferenceAnalysis, known, expression).node


def _is_plain_reshape(before: torch.Tensor, after: torch.Tensor) -> bool:
    """Whether torch-mlir takes this view: it keeps the dtype, and every dimension if dynamic."""
    if before.dtype is not after.dtype:
        return False
    old, new = ([n for n in x.shape if layouts.fixed(n) != 1] for x in (before, after))
    return None not in map(layouts.fixed, old) or layouts.are_same(old, new)
