"""Small rewrites of a functional graph, which let it be cut into better regions."""

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from . import layouts, ops
from .ops import aten, packet, value_of
from .settings import Placement
from .views import FreeNodes, compute_size

_READS = (aten.gather, aten.index, aten.index_select, aten.take)


def tidy(module: GraphModule, placement: Placement) -> None:
    graph = module.graph
    if not placement.has_simple_regions:
        for node in graph.find_nodes(op="call_function", target=operator.getitem):
            _as_a_slice(node)
    free = FreeNodes(module)
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            if node in free and any(map(ops.is_tensor, node.all_input_nodes)):
                _drop_shape_operand(graph, node, free)
            elif placement.uses_inductor and packet(node) in _READS and ops.is_indexing(node):
                table = ops.first_operand(node)
                if ops.size_of(node) < ops.size_of(table):
                    node.update_arg(0, _private_copy(graph, table))
    for node in reversed(list(graph.nodes)):
        if node.op == "call_function" and not node.users and not ops.has_effect(node):
            graph.erase_node(node)


def _as_a_slice(part: Node) -> None:
    """Spell one part of a `split` or an `unbind` as a view that our kernels can fold."""
    parts, place = part.args
    assert isinstance(parts, Node) and isinstance(place, int)
    if packet(parts) is aten.unbind:
        part.target, part.args = (
            aten.select.int,
            (parts.args[0], ops.operand(parts, "dim") or 0, place),
        )
    elif packet(parts) in (aten.split, aten.split_with_sizes):
        dim = ops.operand(parts, "dim") or 0
        sizes: list[Any] = [layouts.fixed(x.shape[dim]) for x in value_of(parts)[: place + 1]]
        if None not in sizes:
            part.target, part.args = (
                aten.slice.Tensor,
                (parts.args[0], dim, sum(sizes[:-1]), sum(sizes)),
            )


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
