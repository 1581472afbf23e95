"""Decides who runs each op of a graph, and compiles our share."""

from dataclasses import dataclass, field

from torch.fx import Graph, GraphModule, Node

from ..errors import CompileError
from ..program import NamedFunction, Program
from . import ops
from .host_writes import repeat_writes_on_host
from .partition import Refusals, Sharing, whole
from .programs import functions_for
from .region import Region
from .schedule import Step, schedule
from .settings import Placement, Settings
from .tidying import tidy
from .views import FreeNodes
from .writes import Writes


@dataclass
class Plan:
    module: GraphModule
    placement: Placement
    is_whole: bool
    steps: list[Step]
    writes: Writes | None  # None if the device writes to mirrors of the inputs.
    functions: dict[Region, NamedFunction] = field(default_factory=dict)  # PyTorch runs any others.
    refused: dict[Node, str] = field(default_factory=dict)  # Indexing ops that PyTorch runs.
    not_whole: str | None = None  # Why a graph that would have been whole is shared.

    @property
    def programs(self) -> list[Program]:
        return list(dict.fromkeys(function.program for function in self.functions.values()))


def plan(module: GraphModule, settings: Settings, uses_inductor: bool = False) -> Plan:
    placement = Placement.of(module.graph, settings, uses_inductor)
    if settings.graph == "shared" or (settings.graph is None and placement.shares_memory):
        return _plan_shared(_tidied(module, placement), placement, settings)
    try:
        return _plan_whole(_tidied(module, placement), placement, settings)
    except CompileError as error:
        if settings.graph == "whole":
            raise
        shared = _plan_shared(_tidied(module, placement), placement, settings)
        shared.not_whole = ops.first_line(error)
        return shared


def _tidied(module: GraphModule, placement: Placement) -> GraphModule:
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {})).meta.update(module.graph.output_node().meta)
    copy = GraphModule(module, graph)
    tidy(copy, placement)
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
    writes = Writes(steps, placement) if placement.shares_memory else None
    found = Plan(module, placement, True, steps, writes)
    for region, outcome in zip(regions, functions_for(regions, placement.target, settings)):
        if isinstance(outcome, CompileError):
            raise outcome
        found.functions[region] = outcome
    return found


def _plan_shared(module: GraphModule, placement: Placement, settings: Settings) -> Plan:
    """A region that does not compile is cut into its ops. An op that does not goes to PyTorch."""
    free, refusals = FreeNodes(module), Refusals()
    while True:
        groups = Sharing(module.graph, free, placement, refusals).groups()
        regions = [Region(group, free) for group in groups]
        steps = schedule(module.graph, regions)
        found = Plan(
            module, placement, False, steps, Writes(steps, placement), {}, refusals.reasons
        )
        regions = [region for region in regions if region.members[0] not in refusals.reasons]
        outcomes = functions_for(regions, placement.target, settings) if placement.target else []
        for region, outcome in zip(regions, outcomes):
            if not isinstance(outcome, CompileError):
                found.functions[region] = outcome
            elif len(region.ops) > 1:
                refusals.alone.update(region.members)
            else:
                refusals.reasons[region.ops[0]] = ops.first_line(outcome)
        if len(found.functions) == len(regions):
            return found
