"""Finds which tensors share memory, and when each is used, in a graph that has in-place ops."""

import operator
from collections.abc import Iterator

from torch.fx import Graph, Node

from ...fx_nodes import arguments_of, memories_of
from ...torch_compat import pytree

_SIZES_ONLY = ("sym_size", "sym_numel", "_assert_tensor_metadata")


class Aliases:
    """Links each node to the operand that it may be a view of. A time is a node's position."""

    def __init__(self, graph: Graph) -> None:
        self.parents: dict[Node, Node] = {}
        self.times = {node: time for time, node in enumerate(graph.nodes)}
        self.writes: list[tuple[int, Node]] = []
        self.last_uses: dict[Node, int] = {}
        for node, time in self.times.items():
            if not any(name in str(node.target) for name in _SIZES_ONLY):
                self.last_uses.update(dict.fromkeys(node.all_input_nodes, time))
            for operand, is_write in _aliased(node):
                self.parents.setdefault(node, operand)
                if is_write:
                    self.writes.append((time, operand))

    def chain(self, node: Node) -> Iterator[Node]:
        """Yield the node, the node that it may be a view of, and so on."""
        yield node
        while node in self.parents:
            node = self.parents[node]
            yield node

    def root(self, node: Node) -> Node:
        return list(self.chain(node))[-1]

    def is_written(self, node: Node) -> bool:
        """Whether anything writes to the node or to a view of it."""
        return any(node in self.chain(written) for _, written in self.writes)

    def finished_before_write(self, written: Node) -> set[Node]:
        """Return the inputs that are only read, and not after the first write to this input."""
        first = next((time for time, node in self.writes if self.root(node) is written), None)
        if first is None:
            return set()
        busy = {self.root(node) for _, node in self.writes}
        busy |= {self.root(node) for node, time in self.last_uses.items() if time > first}
        return {node for node in self.times if node.op == "placeholder"} - busy


def share_storage(one: Node, other: Node) -> bool:
    """Whether the two nodes' tensors shared memory in the trace."""
    return bool(memories_of(one) & memories_of(other))


def _aliased(node: Node) -> list[tuple[Node, bool]]:
    """Return the operands that the result may be a view of, and whether the op writes to each."""
    if node.op != "call_function":
        return []
    if node.target is operator.getitem:
        return [(node.all_input_nodes[0], False)]
    schema = getattr(node.target, "_schema", None)
    if schema is None:  # A nested graph, which may do anything.
        return [(operand, True) for operand in node.all_input_nodes if memories_of(operand)]
    given = arguments_of(node)
    declared = [
        (operand, argument.alias_info.is_write)
        for argument in schema.arguments
        if argument.alias_info
        for operand in pytree.tree_leaves(given.get(argument.name))
        if isinstance(operand, Node)
    ]
    # `type_as`, `dropout` and others may give their operand back, though no schema says so.
    return declared or [(x, False) for x in node.all_input_nodes if share_storage(x, node)]
