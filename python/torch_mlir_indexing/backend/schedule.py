"""Puts regions and PyTorch's ops in the order in which they run."""

import heapq
from typing import TypeAlias

from torch.fx import Graph, Node

from . import ops
from .region import Region

Step: TypeAlias = Node | Region


def operands_of(step: Step) -> list[Node]:
    return step.inputs if isinstance(step, Region) else step.all_input_nodes


def schedule(graph: Graph, regions: list[Region]) -> list[Step]:
    """Order the steps as near to the graph's own order as can be, and set each region's results."""
    position = {node: place for place, node in enumerate(graph.nodes)}
    owner = {member: region for region in regions for member in region.members}
    effects: list[Step] = list(
        dict.fromkeys(owner.get(node, node) for node in graph.nodes if ops.has_effect(node))
    )
    earlier_effect = dict(zip(effects[1:], effects))
    inputs = graph.find_nodes(op="placeholder")
    needs: dict[Step, set[Step]] = {}
    pending: list[Step] = [graph.output_node(), *effects, *inputs, *regions]
    results: set[Node] = set()
    while pending:
        if (step := pending.pop()) not in needs:
            results.update(node for node in operands_of(step) if node in owner)
            needs[step] = {owner.get(node, node) for node in operands_of(step)}
            needs[step].update([earlier_effect[step]] if step in earlier_effect else [])
            pending += needs[step]
    for region in regions:
        region.results = [member for member in region.members if member in results]

    def place(step: Step) -> int:
        """A region that only reads goes as early as it can, to stay ahead of later writes."""
        if isinstance(step, Node):
            return position[step]
        return position[step.members[-1 if any(map(ops.updated_operand, step.members)) else 0]]

    steps = {place(step): step for step in needs}
    waiting: dict[Step, list[Step]] = {step: [] for step in needs}
    for step, needed in needs.items():
        for other in needed:
            waiting[other].append(step)
    ready, ordered = sorted(place(step) for step in needs if not needs[step]), []
    while ready:
        ordered.append(steps[heapq.heappop(ready)])
        for step in waiting[ordered[-1]]:
            needs[step].remove(ordered[-1])
            if not needs[step]:
                heapq.heappush(ready, place(step))
    assert len(ordered) == len(needs), "the regions depend on each other"
    return ordered
