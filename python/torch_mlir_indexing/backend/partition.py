"""Which nodes of a graph are ours, and which of those are compiled together."""

import operator
from dataclasses import dataclass, field

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node

from ..targets.registry import DESCRIPTIONS
from . import layouts, ops
from .ops import aten, packet, value_of
from .settings import Placement
from .views import FreeNodes

# Indexing ops with a common operand, as the writes of keys and values, make one call if they are
# this near. Further apart, the earlier one's operands would be kept alive for too long.
_NEAR = 24
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
)
Group = list[Node]  # In the graph's order.


@dataclass
class Refusals:
    """What earlier attempts to compile have shown."""

    reasons: dict[Node, str] = field(default_factory=dict)  # Indexing ops that PyTorch must run.
    alone: set[Node] = field(default_factory=set)  # Nodes that nothing is to be fused with.


def whole(graph: Graph, free: FreeNodes) -> list[Group]:
    """All but the writes to inputs, and arithmetic on the numbers among the inputs."""
    members: dict[Node, None] = {}
    for node in graph.nodes:
        if node.op == "call_function" and node not in free and not _writes_memory(node):
            is_from_data = any(
                source in members or (ops.is_tensor(source) and not _is_boxed_float(source))
                for source in free.sources(node)
            )
            if is_from_data or ops.tensors_of(node):
                members[node] = None
    return [list(members)] if members else []


def _writes_memory(node: Node) -> bool:
    is_mutable = isinstance(node.target, OpOverload) and node.target._schema.is_mutable
    return is_mutable or ops.ON_HOST in node.meta


def _is_boxed_float(node: Node) -> bool:
    """Dynamo passes a float that varies as a float64 tensor."""
    is_box = node.op == "placeholder" and value_of(node).dtype is torch.float64
    return is_box and all(user.target is aten._local_scalar_dense.default for user in node.users)


class Sharing:
    """Cuts a graph into indexing, with the elementwise work that fuses into it, and the rest."""

    def __init__(
        self, graph: Graph, free: FreeNodes, placement: Placement, refusals: Refusals
    ) -> None:
        self._free, self._placement, self._refusals = free, placement, refusals
        self._nodes = [node for node in graph.nodes if node not in free]
        self._position = {node: place for place, node in enumerate(self._nodes)}
        self._sources = {node: list(dict.fromkeys(free.sources(node))) for node in self._nodes}
        self._readers: dict[Node, list[Node]] = {node: [] for node in self._nodes}
        for node, sources in self._sources.items():
            for source in sources:
                self._readers[source].append(node)
        self._anchors = {node for node in self._candidates() if self._is_accepted(node)}

    def groups(self) -> list[Group]:
        stages = self._stages()
        self._drop_unfused_readers(stages)
        leader = {node: node for node in stages}

        def find(node: Node) -> Node:
            while leader[node] is not node:
                leader[node] = leader[leader[node]]
                node = leader[node]
            return node

        for node, stage in stages.items():
            for other in self._neighbours(node):
                if stages.get(other) == stage:
                    leader[find(other)] = find(node)
        for node in reversed(self._nodes):
            readers = self._readers[node]
            if node not in leader and self._can_fuse(node) and all(r in leader for r in readers):
                owners = {find(reader) for reader in readers}
                if len(owners) == 1 and self._refusals.alone.isdisjoint(readers):
                    leader[node] = owners.pop()
        groups: dict[Node, Group] = {}
        for node in self._nodes:
            if node in leader:
                groups.setdefault(find(node), []).append(node)
        return list(groups.values())

    def _candidates(self) -> list[Node]:
        """Indexing ops, and writes through views of an input, which PyTorch would copy whole."""
        found = [node for node in self._nodes if ops.is_indexing(node)]
        for write in filter(ops.is_input_write, self._nodes):
            node = self._free.base(write.all_input_nodes[-1])
            while ops.is_update(node):
                found += [node] * (packet(node) in ops.VIEW_WRITES and self._is_dense(node))
                node = self._free.base(ops.first_operand(node))
        return found

    def _is_accepted(self, node: Node) -> bool:
        if node not in self._refusals.reasons and (obstacle := self._obstacle(node)):
            self._refusals.reasons[node] = obstacle
        return node not in self._refusals.reasons

    def _obstacle(self, node: Node) -> str | None:
        device, target = self._placement.device, self._placement.target
        if target is None:
            return f"there is no target for {device.type} tensors"
        results = ops.tensors_of(node)
        if elsewhere := [x.device for x in results if x.device != device]:
            return f"it runs on {elsewhere[0]}, and the rest of the graph on {device}"
        operands = [*node.all_input_nodes, *map(self._free.base, node.all_input_nodes)]
        for x in [*results, *(x for operand in operands for x in ops.tensors_of(operand))]:
            if x.layout is not torch.strided:
                return f"it has a {x.layout} tensor"
            lacks = x.dtype is torch.float64 and not DESCRIPTIONS[target].has_float64
            if lacks or x.dtype not in _DTYPES:
                return f"{target} has no {x.dtype}"
        takes_tensor = packet(node) in (*ops.TAKE_TENSORS, aten.scatter)
        for value in map(value_of, node.all_input_nodes):
            if isinstance(value, torch.SymBool if takes_tensor else torch.SymBool | torch.SymFloat):
                return "it takes a Python number that varies"
        return None

    def _is_dense(self, node: Node) -> bool:
        """As our results are. A write through a view keeps its operand's gaps and offset."""
        value = value_of(node)
        has_offset = not layouts.is_same(value.storage_offset(), 0)
        is_addressed = has_offset and any("as_strided" in str(n.target) for n in self._nodes)
        return layouts.dense_order(value) is not None and not is_addressed

    def _can_fuse(self, node: Node) -> bool:
        is_known = packet(node) in ops.ELEMENTWISE or packet(node) in ops.VIEW_WRITES
        if not is_known or not ops.is_tensor(node) or node in self._refusals.alone:
            return False
        tensors = [x for n in (node, *node.all_input_nodes) for x in ops.tensors_of(n)]
        is_real_and_here = all(
            x.device == self._placement.device and not x.is_complex() for x in tensors
        )
        return is_real_and_here and not self._obstacle(node) and self._is_dense(node)

    def _stages(self) -> dict[Node, int]:
        """Anchors and the work that follows them, each with the most times that a path to it passes
        from us to PyTorch. No path leaves the nodes of one stage and comes back to them."""
        ours: dict[Node, int] = {}
        ready: dict[Node, int] = {}  # The first stage that can use a node of PyTorch's.
        effects, alone = 0, self._refusals.alone
        for node in self._nodes:
            sources = self._sources[node]
            is_part = node.target is operator.getitem and sources[0] in ours
            is_cut = {s: not is_part and (node in alone or s in alone) for s in sources}
            stage = max(
                (ours[s] + is_cut[s] if s in ours else ready[s] for s in sources), default=0
            )
            follows = any(ours.get(source) == stage for source in sources)
            if node in self._anchors or is_part or (follows and self._can_fuse(node)):
                ours[node] = stage
                if is_part and sources[0] in alone:
                    alone.add(node)
            else:
                ready[node] = max(
                    (ours[s] + 1 if s in ours else ready[s] for s in sources), default=0
                )
                if ops.has_effect(node):
                    effects = ready[node] = max(ready[node], effects)
        return ours

    def _drop_unfused_readers(self, stages: dict[Node, int]) -> None:
        """Elementwise work stays if it leads to more of ours, or saves storing what was read."""
        is_unstored: dict[Node, bool] = {}
        for node, stage in stages.items():
            is_read = node in self._anchors and not ops.is_update(node)
            is_unstored[node] = is_read or any(
                stages.get(source) == stage
                and is_unstored[source]
                and len(self._readers[source]) == 1
                and node not in self._anchors
                and layouts.is_same(value_of(source).numel(), value_of(node).numel())
                for source in self._sources[node]
                if ops.is_tensor(source) and ops.is_tensor(node)
            )
        for node, stage in reversed(list(stages.items())):
            is_needed = node in self._anchors or packet(node) not in ops.ELEMENTWISE
            leads_on = any(stages.get(reader) == stage for reader in self._readers[node])
            if not (is_needed or leads_on or is_unstored[node]):
                del stages[node]

    def _neighbours(self, node: Node) -> list[Node]:
        found = list(self._sources[node])
        if node in self._anchors and node not in self._refusals.alone:
            found += [
                reader
                for source in filter(ops.is_tensor, self._sources[node])
                for reader in self._readers[source]
                if reader in self._anchors and reader not in self._refusals.alone
                if abs(self._position[reader] - self._position[node]) <= _NEAR
            ]
        return found
