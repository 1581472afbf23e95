"""Orders regions and PyTorch's ops, and chooses the tensors that regions update in place."""

import functools
import graphlib
import heapq
from itertools import pairwise
from typing import Any, TypeAlias

from torch.fx import Graph, Node

from ..fx_nodes import is_tensor, memories_of, memory_of, packet, tensors_of, value_of
from . import layouts, ops
from .region import Region
from .settings import Settings

Step: TypeAlias = Node | Region
# The graph's input that holds the memory, if one does, and the storage. AOTAutograd has made sure
# that a written input overlaps no other, even if they share a storage.
Memory = tuple[Node | None, Any]


def _operands_of(step: Step) -> list[Node]:
    return step.inputs if isinstance(step, Region) else step.all_input_nodes


def schedule(graph: Graph, regions: list[Region]) -> list[Step]:
    """Order the steps as near to the graph's own order as can be, and set each region's results."""
    owner = {member: region for region in regions for member in region.members}
    effects = [*dict.fromkeys(owner.get(n, n) for n in graph.nodes if ops.has_effect(n))]
    earlier_effects = {later: [earlier] for earlier, later in pairwise(effects)}
    needs: dict[Step, list[Step]] = {}
    pending = [graph.output_node(), *effects, *graph.find_nodes(op="placeholder"), *regions]
    while pending:
        if (step := pending.pop()) not in needs:
            needs[step] = [owner.get(node, node) for node in _operands_of(step)]
            needs[step] += earlier_effects.get(step, [])
            pending += needs[step]
    used = {node for step in needs for node in _operands_of(step)}
    position: dict[Step, int] = {node: place for place, node in enumerate(graph.nodes)}
    for region in regions:
        region.results = [member for member in region.members if member in used]
        # A region that only reads goes as early as it can, to stay ahead of later writes.
        writes = any(map(ops.updated_operand, region.members))
        position[region] = position[region.members[-1 if writes else 0]]

    sorter, ready, ordered = graphlib.TopologicalSorter(needs), list[Any](), list[Step]()
    sorter.prepare()
    while sorter.is_active():
        for step in sorter.get_ready():
            heapq.heappush(ready, (position[step], step))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered


class InPlaceWrites:
    """Sets each region's `writes`. A result replaces an operand that has no later reader."""

    def __init__(self, steps: list[Step], settings: Settings) -> None:
        self._steps, self._settings = steps, settings
        self._moved: dict[Memory, Memory] = {}  # From a result's memory to the one that it took.
        self._last_read: dict[Memory, int] = {}
        self._overwritten: dict[Memory, int] = {}  # When each written input is overwritten.
        self.holder = functools.cache(self._find_holder)
        for time, step in enumerate(steps):
            read = [memory for node in _operands_of(step) for memory in self.memories(node)]
            if isinstance(step, Node) and ops.is_input_write(step):
                self._overwritten[read.pop(0)] = time
            elif step is steps[-1]:  # An input that is returned has its final contents.
                read = [memory for memory in read if not memory[0]]
            self._last_read.update(dict.fromkeys(read, time))
        # `as_strided` counts on where its operand starts in the storage.
        if not any("as_strided" in str(step.target) for step in steps if isinstance(step, Node)):
            for time, step in enumerate(steps):
                for result in step.results if isinstance(step, Region) else []:
                    self._try_in_place(time, step, result)  # type: ignore[arg-type]

    def memories(self, node: Node) -> list[Memory]:
        found = [(self.holder(node), memory_of(x)) for x in tensors_of(node)]
        return [self._moved.get(memory, memory) for memory in found]

    def is_done(self, node: Node) -> bool:
        """Whether it is the last `copy_` to an input, from contents that lie in that input."""
        return ops.is_input_write(node) and self.memories(node) == self.memories(node.args[1])  # type: ignore[arg-type]

    def _find_holder(self, node: Node) -> Node | None:
        """Return the graph's input that this node is a view of, if any."""
        for operand in node.all_input_nodes:
            if memories_of(node) & memories_of(operand):
                return self.holder(operand)
        return node if node.op == "placeholder" else None

    def _try_in_place(self, time: int, region: Region, result: Node) -> None:
        old, update = result, result
        while old in region.members and (operand := ops.updated_operand(old)):
            old, update = operand, old
        source = ops.base_of(old) if region.repeats(old) else old
        if source not in region.inputs or source in region.written or not _fits(result, old):
            return
        (memory,), (own,) = self.memories(source), self.memories(result)
        others = [m for node in region.inputs if node is not source for m in self.memories(node)]
        if memory in others or self._last_read[memory] > time:
            return
        if memory[0]:
            is_allowed = self._last_read[own] <= self._overwritten.get(memory, -1)
            is_allowed &= bool(self._settings.inductor) or not self._passes_a_read(time, update)
        else:  # Inductor checks for itself that an intermediate tensor may be overwritten.
            is_allowed = bool(self._settings.inductor) or self._settings.is_first_format
        if is_allowed:
            self._moved[own], self._last_read[memory] = memory, self._last_read[own]
            region.writes[result] = old

    def _passes_a_read(self, time: int, update: Node) -> bool:
        """Whether a read of an input now follows the write. A later call may alias the two."""
        return any(
            node < update and any(is_tensor(n) and self.holder(n) for n in node.all_input_nodes)
            for step in self._steps[time + 1 :]
            for node in (step.members if isinstance(step, Region) else [step])
            if not getattr(node.target, "is_view", False)
        )


def _fits(result: Node, old: Node) -> bool:
    """Whether the result's users can take it with the old tensor's strides."""
    views = [getattr(n.target, "is_view", True) or packet(n) in ops.VIEWS for n in result.users]
    is_alike = layouts.have_same_layout(value_of(result), value_of(old))
    return is_alike or (old.op == "placeholder" and not any(views))
