"""Keeps a written tensor in step with its mirror on the device, without copying it back.

The device updates the mirror, and returns the indices and the values. PyTorch then makes the same
update in the tensor itself.
"""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

from . import layouts, ops
from .ops import aten


def write_slice(target: torch.Tensor, values: torch.Tensor, *where: Any) -> None:
    aten.slice.Tensor(target, *where).copy_(values)


def write_row(target: torch.Tensor, values: torch.Tensor, dim: int, index: int) -> None:
    target.select(dim, index).copy_(values)


_THROUGH_A_VIEW = {aten.slice_scatter: write_slice, aten.select_scatter: write_row}


def repeat_writes_on_host(graph: Graph) -> dict[Node, Node]:
    """Rewrite the graph so, and return the final contents of each input that is written."""
    writes = [node for node in graph.nodes if ops.is_input_write(node)]
    finals = {write.all_input_nodes[0]: write.all_input_nodes[-1] for write in writes}
    written = {layouts.memory_of(ops.value_of(node)) for node in finals}
    for write in writes:
        target = ops.first_operand(write)
        updates, node = [], finals[target]
        while ops.packet(node) and (old := ops.updated_operand(node)):
            updates.append(node)
            node = old
        operands = [x for u in updates for n in _others(u) for x in ops.tensors_of(n)]
        if node is not target or not written.isdisjoint(map(layouts.memory_of, operands)):
            continue  # The contents are copied back whole.
        for update in reversed(updates):
            op = _THROUGH_A_VIEW.get(ops.packet(update)) or ops.in_place_twin(update)
            with graph.inserting_before(write):
                args = (target, *update.args[1:])
                repeated = graph.call_function(op, args, update.kwargs)
            repeated.meta = {**update.meta, "val": ops.value_of(target), ops.ON_HOST: True}
        write.replace_all_uses_with(target)
        graph.erase_node(write)
    return finals


def _others(update: Node) -> list[Node]:
    found: list[Any] = []
    map_arg((update.args[1:], update.kwargs), found.append)
    return found
