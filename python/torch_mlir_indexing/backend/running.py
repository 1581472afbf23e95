"""Replaces a graph's regions by calls, and runs the result without Inductor."""

import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch.fx import Graph, GraphModule, Node

from ..program import Program
from ..torch_compat import BoxedCodeGen, compile_lock, disable_current_modes
from . import layouts, ops
from .calls import MirroredCall, region_call, warn_once
from .ops import aten, value_of
from .planning import Plan, plan
from .region import Region
from .settings import Settings

# It adds a region's call to a graph, and gives nodes for the results and then the written inputs.
AddCall = Callable[[Graph, Region, list[Node]], list[Node]]


def plan_and_warn(module: GraphModule, settings: Settings, uses_inductor: bool = False) -> Plan:
    planned = plan(module, settings, uses_inductor)
    for node, reason in planned.refused.items():
        warn_once(f"PyTorch runs {ops.op_of(node)}: {reason}", node)
    if planned.not_whole:
        target, reason = planned.placement.target, planned.not_whole
        warn_once(f"the graph is shared with PyTorch, with copies to {target}: {reason}")
    return planned


def with_calls(planned: Plan, add_call: AddCall) -> Graph:
    """Return a copy of the planned graph that has a call in place of each region."""
    graph, writes = Graph(), planned.writes
    copies: dict[Node, Node] = {}

    def view_of(node: Node, base: Node, new_base: Node) -> Node:
        if node is base:
            return new_base
        inner = ops.first_operand(node)
        return graph.node_copy(node, lambda n: view_of(n, base, new_base) if n is inner else use(n))

    def use(node: Node) -> Node:
        """A size that only regions have needed so far is not among the steps."""
        return copies.get(node) or copies.setdefault(node, graph.node_copy(node, use))

    latest: dict[Any, Node] = {}  # The newest contents of each memory that a region has written.
    for step in planned.steps:
        if isinstance(step, Region):
            results = add_call(graph, step, [copies[node] for node in step.inputs])
            copies.update(zip(step.returned, results))
            for new, base, after in zip(step.writes, step.written, results[len(step.returned) :]):
                if writes and not step.is_mirrored:
                    copies[new] = view_of(step.writes[new], base, after)
                    latest[writes.memories(base)[0]] = after
            continue
        copies[step] = graph.node_copy(step, use)
        if writes and writes.is_made_in_place(step):
            copies[step] = _last_write(copies[step], step, latest.get(writes.memories(step)[0]))
    return graph


def _last_write(copy: Node, write: Node, latest: Node | None) -> Node:
    """Mend the last `copy_` to an input, whose source now lies in that input's own memory."""
    graph, target, contents = copy.graph, write.all_input_nodes[0], write.all_input_nodes[-1]
    old, new = value_of(target), value_of(contents)
    is_done = layouts.have_same_layout(old, new) or layouts.dense_order(old) is None
    if is_done and latest and latest is copy.args[0]:
        graph.erase_node(copy)
        return latest
    if is_done and latest and layouts.are_same(_layout(target), _layout(latest)):
        copy.update_arg(1, latest)  # Inductor removes it once the custom op writes in place.
    else:
        with graph.inserting_before(copy):
            copy.update_arg(1, graph.call_function(aten.clone.default, (copy.args[1],)))
    return copy


def _layout(node: Node) -> list[Any]:
    return [*value_of(node).shape, *value_of(node).stride()]


def wait_for(programs: list[Program]) -> None:
    """Wait for the programs and raise the first failure. All are left ready for new calls."""
    for place, program in enumerate(programs):
        try:
            program.wait()
        except (IndexError, RuntimeError):
            for other in programs[place + 1 :]:
                with suppress(IndexError, RuntimeError):
                    other.wait()
            raise


def checked(
    run: Callable[[list[Any]], Any], programs: list[Program], wait: Callable[[], bool] | None = None
) -> Callable[[list[Any]], Any]:
    """Wrap a graph that runs on a GPU, so that the call which has a bad index raises for it.

    The host waits only for our last check, with all later work queued to keep the GPU busy. `wait`
    may do that in another way, and says whether it has seen a bad index.
    """

    def call(args: list[Any]) -> Any:
        try:
            results = run(args)
            if wait is None:
                for program in programs:
                    program.wait_for_checks()
            elif wait() or any(program.has_failed() for program in programs):
                wait_for(programs)
        except Exception:
            wait_for(programs)  # A bad index of ours may be the cause.
            raise
        return results

    return call


class CompiledGraph:
    """Runs a graph op by op. It compiles at the first call, which so raises any `CompileError`."""

    def __init__(self, settings: Settings, module: GraphModule, role: str = "") -> None:
        self._module, self._settings = module, settings
        self._boxed_call = True  # AOTAutograd then passes one list, which the call empties.
        self._run: Callable[[list[Any]], Any] | None = None

    def __call__(self, args: list[Any]) -> Any:
        return (self._run or self._prepare())(args)

    def _prepare(self) -> Callable[[list[Any]], Any]:
        with compile_lock, disable_current_modes():
            self._run = self._run or _op_by_op(
                plan_and_warn(self._module, self._settings), self._settings
            )
            return self._run


def _op_by_op(planned: Plan, settings: Settings) -> Any:
    placement, mirrored = planned.placement, []

    def add_call(graph: Graph, region: Region, args: list[Node]) -> list[Node]:
        run = (function := planned.functions[region]).chain
        if placement.target and not placement.shares_memory:
            options = placement.target, placement.device, settings.trusts_weights
            mirrored.append(MirroredCall(region, function, *options))
            run = mirrored[-1].run
        places = [region.inputs.index(node) for node in region.written]
        for place, node in zip(places, region.written):
            if planned.writes and not planned.writes.memories(node)[0][0]:  # Not the graph's input.
                args[place] = graph.call_function(aten.clone.default, (args[place],))
                args[place].meta["val"] = value_of(node)
        call = graph.call_function(region_call(region, run, placement.device), tuple(args))
        results = [
            graph.call_function(operator.getitem, (call, n)) for n in range(len(region.returned))
        ]
        return [*results, *(args[place] for place in places)]

    graph = with_calls(planned, add_call)
    graph.set_codegen(BoxedCodeGen())
    forward = GraphModule(planned.module, graph).forward

    def with_mirrors(args: list[Any]) -> Any:
        results = forward(args)
        for call in mirrored:
            call.finish()
        return results

    if not placement.shares_memory:
        return with_mirrors
    return forward if placement.device.type == "cpu" else checked(forward, planned.programs)
