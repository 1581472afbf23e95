"""Deciding who runs each op of a graph, and compiling our share."""

from dataclasses import dataclass, field

from torch.fx import Graph, GraphModule, Node

from ..errors import CompileError
from ..program import NamedFunction
from . import ops
from .host_writes import repeat_writes_on_host
from .in_place import Reuse
from .partition import Refusals, Sharing, whole
from .programs import functions_for
from .region import Region
from .schedule import Step, schedule
from .settings import Placement, Settings
from .tidying import tidy
from .views import FreeNodes


@dataclass
class Plan:
    module: GraphModule
    placement: Placement
    is_whole: bool
    steps: list[Step]
    reuse: Reuse | None  # None if the device writes to mirrors of the inputs.
    functions: dict[Region, NamedFunction] = field(default_factory=dict)
    refused: dict[Node, str] = field(default_factory=dict)  # Indexing ops that PyTorch runs.
    not_whole: str | None = None  # Why a graph that would have been whole is shared.

    @property
    def regions(self) -> list[Region]:
        return [step for step in self.steps if isinstance(step, Region)]


def plan(module: GraphModule, settings: Settings) -> Plan:
    placement = Placement.of(module.graph, settings)
    if settings.graph == "shared" or (settings.graph is None and placement.shares_memory):
        return _plan_shared(_copy(module), placement, settings)
    try:
        return _plan_whole(_copy(module), placement, settings)
    except CompileError as error:
        if settings.graph == "whole":
            raise
        shared = _plan_shared(_copy(module), placement, settings)
        shared.not_whole = _first_line(error)
        return shared


def _copy(module: GraphModule) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    copy = GraphModule(module, graph)
    tidy(copy)
    return copy


def _plan_whole(module: GraphModule, placement: Placement, settings: Settings) -> Plan:
    if placement.target is None:
        raise CompileError(f"there is no target for {placement.device.type} tensors")
    finals = {} if placement.shares_memory else repeat_writes_on_host(module.graph)
    free = FreeNodes(module)
    regions = [Region(group, free) for group in whole(module.graph, free)]
    for region in regions:
        region.write_inputs(finals)
    steps = schedule(module.graph, regions)
    found = Plan(module, placement, True, steps, Reuse(steps) if placement.shares_memory else None)
    for region, outcome in zip(regions, functions_for(regions, placement.target, settings)):
        if isinstance(outcome, CompileError):
            raise outcome
        found.functions[region] = outcome
    return found


def _plan_shared(module: GraphModule, placement: Placement, settings: Settings) -> Plan:
    """A region that does not compile is cut into its ops; an op that does not, goes to PyTorch."""
    free, refusals = FreeNodes(module), Refusals()
    while True:
        groups = Sharing(module.graph, free, placement, refusals).groups()
        regions = [Region(group, free) for group in groups]
        steps = schedule(module.graph, regions)
        found = Plan(module, placement, False, steps, Reuse(steps), refused=refusals.reasons)
        outcomes = functions_for(regions, placement.target, settings) if placement.target else []
        for region, outcome in zip(regions, outcomes):
            real_ops = [member for member in region.members if ops.packet(member)]
            if not isinstance(outcome, CompileError):
                found.functions[region] = outcome
            elif len(real_ops) > 1:
                refusals.alone.update(region.members)
            else:
                refusals.reasons[real_ops[0]] = _first_line(outcome)
        if len(found.functions) == len(regions):
            return found


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
