"""Chooses which nodes of a graph are ours, and groups those that are compiled together."""

from operator import getitem

import torch
from torch.fx import Graph, Node

from ..fx_nodes import arguments_of, is_tensor, memories_of, node_arg, packet, tensors_of, value_of
from ..passes.codegen.fusion import is_small_concatenation
from ..targets.registry import DESCRIPTIONS
from . import layouts, ops
from .ops import base_of, is_free
from .settings import Settings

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


def whole(graph: Graph) -> list[Group]:
    """Group every node, except the writes to inputs and the arithmetic on Python's numbers."""
    members: dict[Node, None] = {}
    for node in graph.nodes:
        writes = ops.ON_HOST in node.meta or (packet(node) and node.target._schema.is_mutable)
        if node.op == "call_function" and not is_free(node) and not writes:
            # AOTAutograd turns a float that varies into a 0-d float64 tensor.
            tensors = tensors_of(node, *node.all_input_nodes)
            is_scalar = not any(x.ndim for x in tensors)
            is_number = not tensors or (is_scalar and torch.float64 in {x.dtype for x in tensors})
            if not is_number or any(source in members for source in ops.sources_of(node)):
                members[node] = None
    return [list(members)] if members else []


class Partitioner:
    """Groups the indexing ops, the *anchors*, with the work that fuses into them.

    `refused` has the anchors that we cannot run, each with its reason, and gains more. Nothing is
    fused with the nodes in `alone`.
    """

    def __init__(
        self, graph: Graph, settings: Settings, refused: dict[Node, str], alone: set[Node]
    ) -> None:
        self._settings, self._is_simple = settings, settings.is_first_format
        self._fusable = ops.SIMPLE_ELEMENTWISE if self._is_simple else _FUSABLE
        self._nodes = [node for node in graph.nodes if not is_free(node)]
        self._position = {node: place for place, node in enumerate(self._nodes)}
        self._sources = {node: [*dict.fromkeys(ops.sources_of(node))] for node in self._nodes}
        self._readers: dict[Node, list[Node]] = {node: [] for node in self._nodes}
        for node, sources in self._sources.items():
            for source in sources:
                self._readers[source].append(node)
        candidates = self._candidates()
        refused.update((node, why) for node in candidates if (why := self._obstacle(node)))
        self._alone = alone | refused.keys()
        if settings.inductor:
            # A custom op that gives a size which depends on the data must be traceable by itself.
            self._alone.update(n for n in candidates if n.meta.get("unbacked_bindings"))
        self._anchors = {*candidates} - self._alone
        # Inductor would not raise `IndexError`, so it gets even a refused op as a custom op.
        lone = (self._alone if settings.inductor else alone - refused.keys()) & {*candidates}
        self._lone_groups = [[n, *(x for x in n.users if x.target is getitem)] for n in lone]

    def groups(self) -> list[Group]:
        """Return the members of each region."""
        stages = self._stages()
        self._drop_unfused_readers(stages)
        pairs = [(a, b) for a in stages for b in self._neighbours(a) if stages.get(b) == stages[a]]
        group = {node: frozenset([node]) for node in stages}
        for one, other in pairs + ([] if self._is_simple else self._consecutive_anchors(stages)):
            group.update(dict.fromkeys(joined := group[one] | group[other], joined))
        for node in reversed(self._nodes):  # Take in the producers that only one group reads.
            owners = [*{group.get(reader) for reader in self._readers[node]}]
            if node not in group and len(owners) == 1 and owners[0] and self._can_fuse(node):
                group[node] = owners[0]
        members: dict[frozenset[Node], Group] = {}
        for node in sorted(group):
            members.setdefault(group[node], []).append(node)
        return sorted([*members.values(), *map(sorted, self._lone_groups)])

    def _candidates(self) -> list[Node]:
        """Return the ops that we should run."""
        found = [node for node in self._nodes if ops.is_indexing(node)]
        if not self._settings.inductor:
            found += [node for node in self._nodes if packet(node) in ops.UNCHECKED]
            # For a write through a view of an input, PyTorch's ops would copy the whole input.
            for write in filter(ops.is_input_write, self._nodes):
                node = base_of(write.all_input_nodes[-1])
                while old := ops.updated_operand(node):
                    found += [node] * (packet(node) in ops.VIEW_WRITES and self._is_dense(node))
                    node = base_of(old)
        return found

    def _obstacle(self, node: Node) -> str | None:
        """Return the reason why we cannot run this node, if there is one."""
        device, target = self._settings.device, self._settings.target
        if elsewhere := [x.device for x in tensors_of(node) if x.device != device]:
            return f"it runs on {elsewhere[0]}, and the rest of the graph on {device}"
        operands = [*node.all_input_nodes, *map(base_of, node.all_input_nodes)]
        for x in tensors_of(node, *operands):
            if x.layout is not torch.strided:
                return f"it has a {x.layout} tensor"
            lacks = x.dtype is torch.float64 and target and not DESCRIPTIONS[target].has_float64
            if lacks or x.dtype not in _DTYPES:
                return f"{target} has no {x.dtype}"
        varies = (isinstance(value_of(n), torch.SymBool | torch.SymFloat) for n in operands)
        return "it takes a Python number that varies" if any(varies) else None

    def _is_dense(self, node: Node) -> bool:
        """Whether the tensor is dense, as a region's outputs are. A view write's may not be."""
        first = node
        while packet(first) in ops.VIEW_WRITES:  # Each keeps its operand's offset in the storage.
            first = node_arg(first)
        if layouts.fixed(value_of(first).storage_offset()) != 0:
            # `as_strided` needs the offset, and so does AOTAutograd to make a returned view again.
            is_returned = memories_of(node) & memories_of(*self._nodes[-1].all_input_nodes)
            if is_returned or any("as_strided" in str(n.target) for n in self._nodes):
                return False
        return layouts.dense_order(value_of(node)) is not None

    def _can_fuse(self, node: Node, reads_only_ours: bool = False) -> bool:
        # The gradient of `x[0]` is a write into zeros, which Inductor never stores.
        is_known = packet(node) in self._fusable or (
            packet(node) in ops.VIEW_WRITES
            and not (self._settings.inductor and is_free(base_of(node_arg(node))))
        )
        if packet(node) is ops.aten.cat and self._settings.inductor:
            counts = [ops.size_of(part) for part in arguments_of(node)["tensors"]]
            is_known = reads_only_ours or is_small_concatenation(counts)
        if not is_known or not is_tensor(node) or node in self._alone:
            return False
        tensors = tensors_of(node, *node.all_input_nodes)
        is_real_and_here = all(
            x.device == self._settings.device and not x.is_complex() for x in tensors
        )
        return is_real_and_here and not self._obstacle(node) and self._is_dense(node)

    def _stages(self) -> dict[Node, int]:
        """Give a stage to each anchor, and to the fusable work that follows one.

        A node's stage is the most times that a path to it passes from us to PyTorch. So no path
        leaves a stage and comes back to it, and any nodes of one stage can make one call.
        """
        ours: dict[Node, int] = {}
        ready: dict[Node, int] = {}  # The first stage that can use a node of PyTorch's.
        effects = 0
        for node, sources in self._sources.items():
            stage = max((ours[s] if s in ours else ready[s] for s in sources), default=0)
            follows = any(ours.get(source) == stage for source in sources)
            is_all_ours = all(ours.get(source) == stage for source in sources)
            fuses = follows and (node.target is getitem or self._can_fuse(node, is_all_ours))
            if node in self._anchors or fuses:
                ours[node] = stage
            else:
                ready[node] = stage + follows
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
        for node in filter(is_tensor, stages):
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
        """Pair each anchor with the next, if little of PyTorch's work stands between them."""
        pairs, latest, between = [], None, 0
        for node in self._nodes:
            if node in self._anchors:
                if latest and stages[latest] == stages[node] and between <= _BETWEEN:
                    pairs.append((latest, node))
                latest, between = node, 0
            elif node not in stages and packet(node) not in _FUSABLE | ops.VIEW_WRITES:
                between += 1
        return pairs

    def _neighbours(self, node: Node) -> list[Node]:
        """Return the node's operands, and for an anchor the nearby anchors that share one."""
        shared = filter(is_tensor, self._sources[node] if node in self._anchors else [])
        others = [n for source in shared for n in self._readers[source] if n in self._anchors]
        place = self._position[node]
        return self._sources[node] + [n for n in others if abs(self._position[n] - place) <= _NEAR]
