"""Rewrites a functional graph before it is cut into regions."""

import copy
import operator
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ..fx_nodes import arguments_of, is_tensor, memories_of, node_arg, packet, value_of
from ..torch_compat import disable_current_modes
from . import layouts, ops
from .ops import aten
from .settings import Settings

_READS = (aten.gather, aten.index, aten.index_select, aten.take)
_EMPTIES = ops.packets("empty empty_like new_empty")
# Each fill has its element here: a number, or the name of the operand that gives it.
_FILLS: dict[Any, Any] = {
    **dict.fromkeys(_EMPTIES | ops.packets("zeros zeros_like new_zeros"), 0),
    **dict.fromkeys(ops.packets("ones ones_like new_ones"), 1),
    **dict.fromkeys(ops.packets("full full_like new_full"), "fill_value"),
    aten.scalar_tensor: "s",
}


def canonicalize(module: GraphModule, settings: Settings) -> Graph:
    """Return a copy of the graph that can be cut into better regions, with free nodes marked."""
    graph = copy.deepcopy(module.graph)
    symbols = layouts.symbols_of(graph)
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        value, element = value_of(node), _element_of(node, module)
        with graph.inserting_before(node):
            if _is_given(value, symbols) and any(map(is_tensor, node.all_input_nodes)):
                # `x.size(0)` becomes independent of `x`, which then need not be stored.
                node.replace_all_uses_with(_size(graph, value, symbols))
            elif element is not None and all(_is_given(n, symbols) for n in value.shape):
                _as_full(node, element, symbols)
            elif node.target is operator.getitem and not settings.is_first_format:
                _as_slice(node)
            elif settings.inductor and _reads_a_part(node):
                node.update_arg(0, _recomputed(node_arg(node)))
    graph.eliminate_dead_code(lambda node: node.op != "call_function" or ops.has_effect(node))
    for node in graph.nodes:
        node.meta[ops.FREE] = node.op == "call_function" and _is_free(node, symbols)
    return graph


def _is_given(size: Any, symbols: dict[Any, Node]) -> bool:
    """Whether this is a size that integer arithmetic on the graph's inputs gives."""
    if not isinstance(size, torch.SymInt):
        return type(size) is int
    is_integer = all(part.is_integer for part in sympy.preorder_traversal(size.node.expr))
    return is_integer and size.node.expr.free_symbols <= symbols.keys()


def _is_free(node: Node, symbols: dict[Any, Node]) -> bool:
    value, operands = value_of(node), [*map(value_of, node.all_input_nodes)]
    if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
        return isinstance(value, torch.SymInt) and _is_given(value, symbols)
    if packet(node) in ops.RESHAPES:
        # torch-mlir takes a view that keeps the dtype, and every dimension if one is dynamic.
        old, new = ([n for n in x.shape if layouts.fixed(n) != 1] for x in (operands[0], value))
        is_plain = None not in map(layouts.fixed, old) or layouts.are_same(old, new)
        return is_plain and operands[0].dtype is value.dtype
    if packet(node) in ops.VIEWS | ops.RANGES:
        return not any(isinstance(x, torch.SymFloat) for x in operands)
    return packet(node) in ops.FILLS and all(_is_given(x, symbols) for x in operands)


def _size(graph: Graph, size: Any, symbols: dict[Any, Node]) -> Any:
    """Add the nodes that compute a size from the graph's inputs, each with its fake value."""

    def evaluate(node: Any) -> Any:
        if "val" not in node.meta:
            node.meta["val"] = node.target(*map_arg(node.args, evaluate))
        return value_of(node)

    map_arg(found := layouts.compute_size(graph, size, symbols.__getitem__), evaluate)
    return found


def _element_of(node: Node, module: GraphModule) -> Any:
    """Return the number, or its node, with which a fill fills a tensor; None for other ops."""
    if node.target is aten.lift_fresh_copy.default:
        constant: Any = getattr(module, str(node_arg(node).target), None)
        with disable_current_modes():
            return (
                constant.item()
                if type(constant) is torch.Tensor and constant.numel() == 1
                else None
            )
    if packet(node) not in _FILLS or value_of(node).is_sparse or node.kwargs.get("pin_memory"):
        return None
    element = _FILLS[packet(node)]
    return arguments_of(node)[element] if isinstance(element, str) else element


def _as_full(node: Node, element: Any, symbols: dict[Any, Node]) -> None:
    """Spell a fill as `full` or `empty`, so that `zeros_like(x)` does not keep `x` stored."""
    graph, value, order = node.graph, value_of(node), layouts.permutation_of(value_of(node))
    sizes = [_size(graph, value.shape[dim], symbols) for dim in order or range(value.ndim)]
    is_empty, node.kwargs = packet(node) in _EMPTIES, {"dtype": value.dtype, "device": value.device}
    node.target = aten.empty.memory_format if is_empty else aten.full.default
    node.args = (sizes,) if is_empty else (sizes, element)
    if order:
        fill = graph.node_copy(node)
        fill.meta["val"], node.target, node.kwargs = value.permute(order), aten.permute.default, {}
        node.args = fill, layouts.inverse(order)


def _as_slice(part: Node) -> None:
    """Spell one part of a `split` or an `unbind` as a view that our kernels can fold."""
    parts, place = node_arg(part), part.args[1]
    if packet(parts) in (aten.unbind, aten.split, aten.split_with_sizes) and isinstance(place, int):
        start = parts.args[0], (dim := arguments_of(parts)["dim"])
        if packet(parts) is aten.unbind:
            part.target, part.args = aten.select.int, (*start, place)
        elif None not in (sizes := [layouts.fixed(x.shape[dim]) for x in value_of(parts)]):
            ends = [sum(filter(None, sizes[:count])) for count in (place, place + 1)]
            part.target, part.args = aten.slice.Tensor, (*start, *ends)


def _reads_a_part(node: Node) -> bool:
    is_read = packet(node) in _READS and ops.is_indexing(node)
    return is_read and ops.size_of(node) < ops.size_of(node_arg(node))


def _recomputed(node: Node) -> Node:
    """Repeat the elementwise ops that make a read's table, so that the table is never stored.

    A cross entropy, for one, reads a single element from each row of a log-softmax.
    """
    large = [n for n in node.all_input_nodes if ops.size_of(n) >= ops.size_of(node)]
    is_cheap = packet(node) in ops.ELEMENTWISE | ops.VIEWS and len(large) == 1
    if not is_cheap or any(user.op == "output" for user in node.users):
        return node
    if packet(node) in ops.RESHAPES and packet(large[0]) is ops.prims.convert_element_type:
        view = node_arg(large[0])  # Two reshapes that cancel would stop a cast from fusing.
        flat = node_arg(view) if packet(view) in ops.RESHAPES else view
        if layouts.have_same_layout(value_of(flat), value_of(node)):
            cast = node.graph.node_copy(large[0], lambda _: _recomputed(flat))
            cast.meta["val"] = value_of(node)
            return cast
    source = _recomputed(large[0])
    return node.graph.node_copy(node, lambda operand: source if operand is large[0] else operand)


def repeat_writes_on_host(graph: Graph) -> dict[Node, Node]:
    """Have PyTorch repeat each update of an input, so that its mirror need not be copied back.

    Return the final contents of each input that is written.
    """
    writes = [node for node in graph.nodes if ops.is_input_write(node)]
    finals = {write.args[0]: write.args[1] for write in writes}
    through_a_view = {"slice_scatter": write_slice, "select_scatter": write_row}
    for write in writes:
        (target, node), updates, operands = write.args[:2], list[Node](), list[Node]()
        while packet(node) and (old := ops.updated_operand(node)):
            map_arg((node.args[1:], node.kwargs), operands.append)
            updates, node = [node, *updates], old
        if node is not target or memories_of(*operands) & memories_of(*finals):
            continue  # The contents are copied back whole.
        for update in updates:
            name, _, overload = str(update.target.__name__).partition(".")  # type: ignore[union-attr]
            op = through_a_view.get(name) or getattr(getattr(aten, f"{name}_"), overload)
            with graph.inserting_before(write):
                repeated = graph.call_function(op, (target, *update.args[1:]), update.kwargs)
            repeated.meta = {**update.meta, "val": value_of(target), ops.ON_HOST: True}
        write.replace_all_uses_with(target)
        graph.erase_node(write)
    return finals


def write_slice(target: torch.Tensor, values: torch.Tensor, *where: Any) -> None:
    aten.slice.Tensor(target, *where).copy_(values)


def write_row(target: torch.Tensor, values: torch.Tensor, dim: int, index: int) -> None:
    target.select(dim, index).copy_(values)
