"""The nodes that cost nothing to repeat: views, fills, ranges and sizes.

They belong to no region. Each region, and PyTorch, makes its own where it needs them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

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
        while self.is_view(node):
            node = ops.first_operand(node)
        return node

    def sources(self, node: Node) -> list[Node]:
        """The nearest nodes that `node` needs and that are not free."""
        found: list[Node] = []
        for needed in self.operands(node):
            found += self.sources(needed) if needed in self._free else [needed]
        return found

    def operands(self, node: Node) -> list[Node]:
        """Without those of which only a size is needed that the graph's inputs give."""
        if node in self._free and packet(node) not in (*ops.VIEWS, aten.arange):
            element = self.element_of(node) if ops.is_tensor(node) else None
            return [element] if isinstance(element, Node) else []
        return node.all_input_nodes

    def element_of(self, node: Node) -> Any:
        """A number or its node, if the tensor is the same everywhere."""
        if node.target is aten.lift_fresh_copy.default:
            constant = getattr(self._module, str(ops.first_operand(node).target), None)
            is_one = type(constant) is torch.Tensor and constant.numel() == 1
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
        if packet(node) in ops.VIEWS or packet(node) is aten.arange:
            return not any(isinstance(value_of(n), torch.SymFloat) for n in node.all_input_nodes)
        return self.element_of(node) is not None and all(map(self._is_given, value.shape))

    def _is_given(self, size: Any) -> bool:
        return isinstance(size, int) or size.node.expr.free_symbols <= self.symbols.keys()


def compute_size(graph: Graph, size: Any, node_of: Callable[[Any], Node]) -> Any:
    """A number, or new nodes that work the size out from its symbols."""
    if (number := layouts.fixed(size)) is not None:
        return number
    tracer, expression = GraphAppendingTracer(graph), size.node.expr
    symbols = sorted(expression.free_symbols, key=str)
    known = {symbol: Proxy(node_of(symbol), tracer) for symbol in symbols}
    return sympy_interp(PythonReferenceAnalysis, known, expression).node


def _is_plain_reshape(before: torch.Tensor, after: torch.Tensor) -> bool:
    """Not a change of dtype. torch-mlir cannot split or join dimensions of dynamic size."""
    if before.dtype is not after.dtype:
        return False
    old, new = ([n for n in x.shape if layouts.fixed(n) != 1] for x in (before, after))
    return None not in map(layouts.fixed, old) or layouts.are_same(old, new)
