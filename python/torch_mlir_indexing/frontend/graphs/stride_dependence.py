"""Finds the arguments whose strides decide what a program does.

`x.contiguous()` and `x.reshape(-1)` give a view for some strides and a copy for others. That shows
only if one of the two tensors is then written and the other is looked at. Such a program is traced
with its examples' strides, and refuses a call with others.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ...fx_nodes import arguments_of, packet, tensors_of
from .aliasing import Aliases, share_storage

aten = torch.ops.aten

_RESHAPES = (aten.reshape, aten.reshape_as, aten.flatten, aten.ravel)
_ROW_MAJOR_RESULTS = (aten.contiguous, aten.linear, aten.mm, aten.addmm, aten.bmm, aten.embedding)
ADDRESSING = (aten.as_strided, aten.as_strided_, aten.as_strided_copy, aten.as_strided_scatter)


@dataclass
class Dependence:
    """What a trace assumed about the layout of its inputs."""

    strides: set[Node] = field(default_factory=set)  # Inputs that must keep their strides.
    offsets: set[Node] = field(default_factory=set)  # Inputs that must keep their offsets.
    # Dynamic sizes that must be over 1. At 1, a tensor that the trace copied may need no copy.
    sizes: set[str] = field(default_factory=set)


def choices_that_show(graph: Graph, aliases: Aliases) -> list[Node]:
    """Find the ops for which a later write shows whether they gave a view or a copy."""
    trees = defaultdict(list)
    for node in graph.nodes:
        trees[aliases.root(node)].append(node)
    return [
        node
        for node in graph.nodes
        if _may_copy(node) and _choice_shows(node, trees[aliases.root(node)], aliases)
    ]


def pin_choices(graph: Graph) -> None:
    """Replace each such op by the explicit view or copy that the trace made.

    Functionalization would choose again, by strides that differ from eager's after a `diagonal`
    or a write through a transpose.
    """
    choices = choices_that_show(graph, Aliases(graph))
    for node, is_view in [(node, share_storage(node, node.all_input_nodes[0])) for node in choices]:
        with graph.inserting_before(node):
            either = graph.node_copy(node)
        if is_view:
            node.target, node.args = aten.view_as.default, (node.all_input_nodes[0], either)
        else:
            node.target, node.args = aten.clone.default, (either,)
        node.kwargs = {}


def dependence_of(graph: Graph, aliases: Aliases) -> Dependence:
    found, showing = Dependence(), set(choices_that_show(graph, aliases))
    for node in graph.nodes:
        if packet(node) in ADDRESSING:
            found.strides |= _inputs_behind(node.all_input_nodes[0], aliases)
            if arguments_of(node).get("storage_offset") is not None:
                found.offsets.add(aliases.root(node.all_input_nodes[0]))
        elif _hides_a_choice(node):
            for operand in node.all_input_nodes:
                found.strides |= _inputs_behind(operand, aliases)
        elif node in showing:
            source = node.all_input_nodes[0]
            found.strides |= _inputs_behind(source, aliases)
            if not share_storage(node, source):
                sizes = [n for n in source.meta["val"].shape if isinstance(n, torch.SymInt)]
                found.sizes |= {str(name) for n in sizes for name in n.node.expr.free_symbols}
    return found


def is_made_contiguous(value: Any) -> bool:
    """Whether it is the result of a plain `contiguous()`, or an alias of that."""
    while isinstance(value, Node) and packet(value) in (aten.alias, aten.detach):
        value = value.args[0]
    return (
        isinstance(value, Node)
        and packet(value) is aten.contiguous
        and arguments_of(value)["memory_format"] in (0, torch.contiguous_format)
    )


def _may_copy(node: Node) -> bool:
    if packet(node) is aten.to:
        return arguments_of(node).get("memory_format") not in (None, torch.preserve_format)
    if packet(node) in _RESHAPES:
        return _rank(node.all_input_nodes[0]) > 1 or packet(node) is aten.ravel
    return packet(node) is aten.contiguous


def _choice_shows(node: Node, tree: list[Node], aliases: Aliases) -> bool:
    """Whether the op's operand or result is written later, and the other is used after that."""
    after = {member for member in tree if node in aliases.chain(member)}
    last_use = {
        side: max(aliases.last_uses.get(m, -1) for m in tree if (m in after) is side)
        for side in (False, True)
    }
    if tree[0].op == "placeholder":
        last_use[False] = len(aliases.times)
    return any(
        aliases.times[node] < time < last_use[written not in after]
        for time, written in aliases.writes
        if written in tree
    )


def _hides_a_choice(node: Node) -> bool:
    """Whether it runs a nested graph, as `autocast` makes, that writes and may view or copy."""
    owner = node.graph.owning_module
    nested = [getattr(owner, str(x.target)) for x in node.all_input_nodes if x.op == "get_attr"]
    return any(
        Aliases(inner.graph).writes and any(map(_may_copy, inner.graph.nodes))
        for inner in nested
        if isinstance(inner, GraphModule)
    )


def _inputs_behind(start: Node, aliases: Aliases) -> set[Node]:
    """Find the inputs whose strides may reach `start`. Most ops keep an operand's layout."""
    found, seen, waiting = set(), set(), [start]
    while waiting:
        for node in aliases.chain(waiting.pop()):
            if node in seen or packet(node) in _ROW_MAJOR_RESULTS:
                break
            seen.add(node)
        else:
            if node.op == "placeholder":
                found.add(node)
            elif _rank(node) > 1:
                waiting += [operand for operand in node.all_input_nodes if _rank(operand) > 1]
    return found


def _rank(node: Node) -> int:
    return max((x.ndim for x in tensors_of(node)), default=0)
