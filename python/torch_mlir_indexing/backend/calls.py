"""Replaces a graph's regions by calls of their programs, and runs the result op by op."""

from collections.abc import Callable
from contextlib import ExitStack
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..errors import DeviceError
from ..fx_nodes import node_arg, value_of
from ..mirrors import MirroredCall
from ..program import Program
from ..torch_compat import BoxedCodeGen, compile_lock, disable_current_modes
from . import layouts, ops, planning
from .ops import aten
from .planning import Split
from .region import Region
from .settings import Settings

Call = Callable[..., Any]


def with_calls(split: Split, add_call: Callable[[Graph, Region, list[Node]], list[Node]]) -> Graph:
    """Return a copy of the split graph that has a call in place of each region.

    `add_call` gives nodes for the region's results, and then for the inputs that it has written.
    """
    graph, writes, copies = Graph(), split.writes, dict[Node, Node]()
    for node, reason in split.refused.items():
        ops.warn_once(f"PyTorch runs {ops.op_of(node)}: {reason}", node)

    def use(node: Node) -> Node:
        return copies.get(node) or copies.setdefault(node, graph.node_copy(node, use))

    def view_of(node: Node, base: Node, new_base: Node) -> Node:
        if node is base:
            return new_base
        inner = node_arg(node)
        return graph.node_copy(node, lambda n: view_of(n, base, new_base) if n is inner else use(n))

    latest: dict[Any, Node] = {}  # The newest contents of each memory that a region has written.
    for step in split.steps:
        if isinstance(step, Region):
            results = add_call(graph, step, [*map(use, step.inputs)])
            copies.update(zip(step.returned, results))
            for new, base, after in zip(step.writes, step.written, results[len(step.returned) :]):
                if writes:
                    copies[new] = view_of(step.writes[new], base, after)
                    latest[writes.memories(base)[0]] = after
        elif use(step) and writes and writes.is_done(step):
            copies[step] = _last_write(copies[step], step, latest.get(writes.memories(step)[0]))
    return graph


def _last_write(copy: Node, write: Node, latest: Node | None) -> Node:
    """Mend the last `copy_` to an input, whose source now lies in that input's own memory."""
    graph, old, new = copy.graph, *(value_of(node_arg(write, n)) for n in (0, 1))
    if latest and (layouts.have_same_layout(old, new) or layouts.dense_order(old) is None):
        if latest is copy.args[0]:
            graph.erase_node(copy)
            return latest
        if layouts.are_same(*([*x.shape, *x.stride()] for x in (old, value_of(latest)))):
            copy.update_arg(1, latest)  # Inductor removes it once the custom op writes in place.
            return copy
    with graph.inserting_before(copy):
        copy.update_arg(1, graph.call_function(aten.clone.default, (copy.args[1],)))
    return copy


def region_call(region: Region, run: Call | None, device: torch.device) -> Call:
    """Return a function from a region's inputs to its results, laid out as the graph has them.

    `run` calls the program. PyTorch runs the ops if it is None, or if the device refuses it.
    """
    orders, result_orders = (_permutations(nodes) for nodes in (region.inputs, region.returned))
    parameters, function, first = region.parameters(), region.function(device), region.ops[0]
    floats = [n for n, x in enumerate(region.inputs) if isinstance(value_of(x), torch.SymFloat)]
    # The program's own trace may have assumed more about dynamic sizes than Dynamo guards.
    is_dynamic = any(layouts.fixed(size) is None for _, sizes in parameters for size in sizes)
    refusals = (DeviceError, ValueError) if is_dynamic else (DeviceError,)
    # A program that has no tensor from the device gives its results on the CPU.
    moves = device.type != "cpu" and not region.has_input_on(device)

    def on_pytorch(*args: Any) -> list[Any]:
        return [x.contiguous() if isinstance(x, torch.Tensor) else x for x in function(*args)]

    def call(*given: Any) -> Any:
        nonlocal run
        args = list(given)
        for place, order in orders:
            args[place] = args[place].permute(order)
        for place in floats:
            args[place] = torch.scalar_tensor(
                args[place], dtype=parameters[place][0], device=device
            )
        try:
            results = list((run or on_pytorch)(*args))
        except refusals as error:
            ops.warn_once(f"PyTorch runs {ops.op_of(first)}: {ops.first_line(error)}", first)
            run = None if isinstance(error, DeviceError) else run
            results = on_pytorch(*args)
        for place, order in result_orders:  # `.data` is no view, so the caller may write to it.
            results[place] = results[place].permute(layouts.inverse(order)).data
        if moves:
            results = [x.to(device) if isinstance(x, torch.Tensor) else x for x in results]
        return packed(results)

    return call


def packed(results: list[Any]) -> Any:
    """Return the results as an op does: None, the only one, or a tuple."""
    return results[0] if len(results) == 1 else tuple(results) or None


def _permutations(nodes: list[Node]) -> list[tuple[int, list[int]]]:
    orders = map(layouts.permutation_of, map(value_of, nodes))
    return [(place, order) for place, order in enumerate(orders) if order]


def checked(run: Call, programs: list[Program], wait: Callable[[], bool] | None = None) -> Call:
    """Wrap a graph that runs on a GPU, so that the call which has a bad index raises for it.

    The host waits only for our last check, with all later work queued to keep the GPU busy. `wait`
    may do that in another way, and says whether it has seen a bad index.
    """

    def raise_first_failure() -> None:
        with ExitStack() as stack:  # It waits for every program, so all are ready for new calls.
            for program in programs:
                stack.callback(program.wait)

    def call(args: list[Any]) -> Any:
        try:
            results = run(args)
            if wait is None:
                for program in programs:
                    program.wait_for_checks()
            elif wait() or any(program.has_failed() for program in programs):
                raise_first_failure()
        except Exception:
            raise_first_failure()  # A bad index of ours may be the cause.
            raise
        return results

    return call


class OpByOp:
    """Runs a graph without Inductor. It compiles in the first call, which raises any error."""

    def __init__(self, settings: Settings, module: GraphModule, *_: Any, **__: Any) -> None:
        self._module, self._settings = module, settings
        self._boxed_call = True  # AOTAutograd then passes one list, which the call empties.
        self._run: Call | None = None
        self._mirrored: list[MirroredCall] = []

    def __call__(self, args: list[Any]) -> Any:
        results = (self._run or self._prepare())(args)
        for call in self._mirrored:
            call.finish()
        return results

    def _prepare(self) -> Call:
        with compile_lock, disable_current_modes():
            if not self._run:
                self._split = planning.plan(self._module, self._settings)
                graph = with_calls(self._split, self._add_call)
                graph.set_codegen(BoxedCodeGen())
                run = GraphModule(self._module, graph).forward
                is_queued = self._settings.shares_memory and self._settings.device.type != "cpu"
                self._run = checked(run, self._split.programs) if is_queued else run
            return self._run

    def _add_call(self, graph: Graph, region: Region, args: list[Node]) -> list[Node]:
        settings, writes = self._settings, self._split.writes
        function = self._split.functions[region]
        run: Call = function.chain
        places = [*map(region.inputs.index, region.written)]
        if not settings.shares_memory:
            about = settings.device, places, not region.is_mirrored, settings.constant_weights
            self._mirrored.append(MirroredCall(function, *about))
            run = self._mirrored[-1].run
        for place, node in zip(places, region.written):
            if writes and not writes.memories(node)[0][0]:  # Only the graph's inputs are written.
                args[place] = graph.call_function(aten.clone.default, (args[place],))
                args[place].meta["val"] = value_of(node)
        call = graph.call_function(region_call(region, run, settings.device), tuple(args))
        picks = range(count := len(region.returned))
        results = [call if count == 1 else graph.call_function(getitem, (call, n)) for n in picks]
        return results + [args[n] for n in places]
