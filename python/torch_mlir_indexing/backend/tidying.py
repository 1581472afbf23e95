"""Small rewrites of a functional graph, before it is cut."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from . import layouts, ops
from .ops import aten, packet, value_of
from .views import FreeNodes, compute_size


def tidy(module: GraphModule) -> None:
    graph, free = module.graph, FreeNodes(module)
    for node in list(graph.nodes):
        if node in free and any(map(ops.is_tensor, node.all_input_nodes)):
            with graph.inserting_before(node):
                _drop_shape_operand(graph, node, free)
        elif node.target is aten.add.Tensor:
            _add_in_the_product(node)
    for node in reversed(list(graph.nodes)):
        if node.op == "call_function" and not node.users and not ops.has_effect(node):
            graph.erase_node(node)


def _drop_shape_operand(graph: Graph, node: Node, free: FreeNodes) -> None:
    """`x.size(0)` or `zeros_like(x)` would have a region store `x`, and have others wait for it."""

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


def _add_in_the_product(add: Node) -> None:
    """`a @ b + c` as `addmm` saves a pass. Not in 16 bits, where it would round differently."""
    terms = [term for term in add.args if isinstance(term, Node) and ops.is_tensor(term)]
    if add.kwargs or len(terms) != 2 or terms[0] is terms[1]:
        return
    total = value_of(add)
    is_alike = total.dtype in (torch.float32, torch.float64) and all(
        value.dtype is total.dtype and layouts.have_same_layout(value, total)
        for value in map(value_of, terms)
    )
    for product, other in (terms[::-1], terms) if is_alike else ():
        if product.target is aten.mm.default and len(product.users) == 1:
            add.target, add.args = aten.addmm.default, (other, *product.args)
            return
