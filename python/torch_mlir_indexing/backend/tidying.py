"""Small rewrites of a functional graph, which let it be cut into better regions."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from . import layouts, ops
from .ops import aten, packet, value_of
from .views import FreeNodes, compute_size

_READS = (aten.gather, aten.index, aten.index_select, aten.take)


def tidy(module: GraphModule, repeats_producers: bool) -> None:
    graph, free = module.graph, FreeNodes(module)
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node in free and any(map(ops.is_tensor, node.all_input_nodes)):
                _drop_shape_operand(graph, node, free)
            elif repeats_producers and packet(node) in _READS and ops.is_indexing(node):
                table = ops.first_operand(node)
                if ops.size_of(node) < ops.size_of(table):
                    node.update_arg(0, _private_copy(graph, table))
    for node in reversed(list(graph.nodes)):
        if node.op == "call_function" and not node.users and not ops.has_effect(node):
            graph.erase_node(node)


def _private_copy(graph: Graph, node: Node) -> Node:
    """Repeat the elementwise ops that make a read's table, so that the table is never stored.

    A cross entropy, for one, reads a single element from each row of a log-softmax.
    """
    large = [n for n in node.all_input_nodes if ops.size_of(n) >= ops.size_of(node)]
    is_cheap = packet(node) in ops.ELEMENTWISE | ops.VIEWS and len(large) == 1
    if not is_cheap or any(user.op == "output" for user in node.users):
        return node
    source = _private_copy(graph, large[0])
    return graph.node_copy(node, lambda operand: source if operand is large[0] else operand)


def _drop_shape_operand(graph: Graph, node: Node, free: FreeNodes) -> None:
    """Make `x.size(0)` or `zeros_like(x)` independent of `x`, which then need not be stored."""

    def size_of(size: Any) -> Any:
        return _with_value(compute_size(graph, size, free.symbols.__getitem__))

    value = value_of(node)
    if isinstance(value, torch.SymInt):
        size = size_of(value)
        for user in list(node.users):
            user.args, user.kwargs = map_arg(
                (user.args, user.kwargs), lambda n: size if n is node else n
            )
    elif packet(node) in ops.FILLS:
        order = layouts.dense_order(value) or list(range(value.ndim))
        args = ([size_of(value.shape[dim]) for dim in order], free.element_of(node))
        options = {"dtype": value.dtype, "device": value.device}
        if "empty" in packet(node).__name__:
            fill = graph.call_function(aten.empty.memory_format, args[:1], options)
        else:
            fill = graph.call_function(aten.full.default, args, options)
        fill.meta = dict(node.meta)
        if order == sorted(order):
            node.replace_all_uses_with(fill)
        else:
            fill.meta["val"] = value.permute(order)
            node.target, node.args = aten.permute.default, (fill, layouts.inverse(order))
            node.kwargs = {}


def _with_value(size: Any) -> Any:
    if isinstance(size, Node) and "val" not in size.meta:
        assert callable(size.target)
        operands: Any = map_arg(size.args, lambda operand: value_of(_with_value(operand)))
        size.meta["val"] = size.target(*operands)
    return size
