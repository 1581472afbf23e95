"""Chooses which nodes of a graph are ours, and groups those that are compiled together."""

import operator
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from ..targets.registry import DESCRIPTIONS
from ..torch_compat import OpOverload
from . import layouts, ops
from .ops import aten, packet, value_of
from .settings import Placement
from .views import FreeNodes

# Indexing ops make one call if they have a common operand and are at most `_NEAR` nodes apart, or
# if at most `_BETWEEN` ops of PyTorch's stand between them. Merging ops that are further apart
# would keep the earlier one's operands alive for too long.
_NEAR, _BETWEEN = 24, 4
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64),
)
_FUSABLE = ops.ELEMENTWISE | ops.REDUCTIONS
Group = list[Node]  # In the graph's order.


@dataclass
class Refusals:
    """What earlier attempts to compile have shown."""

    reasons: dict[Node, str] = field(default_factory=dict)  # Indexing ops that PyTorch must run.
    alone: set[Node] = field(default_factory=set)  # Nodes that nothing is to be fused with.


def whole(graph: Graph, free: FreeNodes) -> list[Group]:
    """Group every node, except the writes to inputs and arithmetic on the Python numbers."""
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
    """Whether it is a Python float that varies, which Dynamo passes as a float64 tensor."""
    is_box = node.op == "placeholder" and value_of(node).dtype is torch.float64
    return is_box and all(user.target is aten._local_scalar_dense.default for user in node.users)


class Sharing:
    """Groups the indexing ops, the *anchors*, with the work that fuses into them."""

    def __init__(
        self, graph: Graph, free: FreeNodes, placement: Placement, refusals: Refusals
    ) -> None:
        self._free, self._placement, self._refusals = free, placement, refusals
        self._is_simple = placement.has_simple_regions
        self._fusable = ops.SIMPLE_ELEMENTWISE if self._is_simple else _FUSABLE
        self._nodes = [node for node in graph.nodes if node not in free]
        self._position = {node: place for place, node in enumerate(self._nodes)}
        self._sources = {node: list(dict.fromkeys(free.sources(node))) for node in self._nodes}
        self._readers: dict[Node, list[Node]] = {node: [] for node in self._nodes}
        for node, sources in self._sources.items():
            for source in sources:
                self._readers[source].append(node)
        self._anchors = {node for node in self._candidates() if self._is_accepted(node)}
        if placement.uses_inductor:
            # A custom op that gives a size which depends on the data must be traceable by itself.
            refusals.alone.update(n for n in self._anchors if n.meta.get("unbacked_bindings"))
            refusals.alone.update(refusals.reasons)
            self._anchors.update(refusals.reasons)  # Inductor would not raise `IndexError`.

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
        for earlier, later in [] if self._is_simple else self._consecutive_anchors(stages):
            leader[find(earlier)] = find(later)
        for node in reversed(self._nodes):  # Take in the producers that only one group reads.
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
        found = [node for node in self._nodes if ops.is_indexing(node)]
        if not self._placement.uses_inductor:
            found += [node for node in self._nodes if packet(node) in ops.UNCHECKED]
            # For a write through a view of an input, PyTorch's ops would copy the whole input.
            for write in filter(ops.is_input_write, self._nodes):
                node = self._free.base(write.all_input_nodes[-1])
                while old := ops.updated_operand(node):
                    found += [node] * (packet(node) in ops.VIEW_WRITES and self._is_dense(node))
                    node = self._free.base(old)
        return found

    def _is_accepted(self, node: Node) -> bool:
        if node not in self._refusals.reasons and (obstacle := self._obstacle(node)):
            self._refusals.reasons[node] = obstacle
        return node not in self._refusals.reasons

    def _obstacle(self, node: Node) -> str | None:
        """Return the reason why we cannot run this node, if there is one."""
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
        """Whether the tensor is dense, as a region's outputs are. A view write's may not be."""
        value = value_of(node)
        if layouts.fixed(value.storage_offset()) != 0:
            # `as_strided` needs the offset, and so does AOTAutograd to make a returned view again.
            returned = (x for n in self._nodes[-1].all_input_nodes for x in ops.tensors_of(n))
            is_returned = layouts.memory_of(value) in map(layouts.memory_of, returned)
            if is_returned or any("as_strided" in str(n.target) for n in self._nodes):
                return False
        return layouts.dense_order(value) is not None

    def _can_fuse(self, node: Node) -> bool:
        is_known = packet(node) in self._fusable or (
            # The gradient of `x[0]` is a write into zeros, which Inductor never stores.
            packet(node) in ops.VIEW_WRITES
            and not (self._placement.uses_inductor and self._free.base(node.args[0]) in self._free)  # type: ignore[arg-type]
        )
        if not is_known or not ops.is_tensor(node) or node in self._refusals.alone:
            return False
        tensors = [x for n in (node, *node.all_input_nodes) for x in ops.tensors_of(n)]
        is_real_and_here = all(
            x.device == self._placement.device and not x.is_complex() for x in tensors
        )
        return is_real_and_here and not self._obstacle(node) and self._is_dense(node)

    def _stages(self) -> dict[Node, int]:
        """Give a stage to each anchor, and to the fusable work that follows one.

        A node's stage is the most times that a path to it passes from us to PyTorch. So no path
        leaves a stage and comes back to it, and any nodes of one stage can make one call.
        """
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
        """Keep the work after a read only if that saves a store, or leads to more of ours."""

        def saves_a_store(node: Node, source: Node) -> bool:
            readers = self._readers[source]
            if source not in unstored or any(stages.get(r) != stages[source] for r in readers):
                return False
            is_no_larger = ops.size_of(node) <= ops.size_of(source)
            return is_no_larger and (len(readers) == 1 or not self._is_simple)

        unstored: set[Node] = set()
        for node in filter(ops.is_tensor, stages):
            if node in self._anchors:
                unstored.update([] if ops.updated_operand(node) else [node])
            elif any(saves_a_store(node, source) for source in self._sources[node]):
                unstored.add(node)
        for node, stage in reversed(list(stages.items())):
            is_needed = node in self._anchors or packet(node) not in self._fusable
            leads_on = any(stages.get(reader) == stage for reader in self._readers[node])
            if not (is_needed or leads_on or node in unstored):
                del stages[node]

    def _consecutive_anchors(self, stages: dict[Node, int]) -> list[tuple[Node, Node]]:
        pairs, latest, between = [], None, 0
        for node in self._nodes:
            if node in self._anchors and node not in self._refusals.alone:
                if latest and stages[latest] == stages[node] and between <= _BETWEEN:
                    pairs.append((latest, node))
                latest, between = node, 0
            elif node not in stages and packet(node) not in _FUSABLE | ops.VIEW_WRITES:
                between += 1
        return pairs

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
