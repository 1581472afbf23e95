"""A planned graph as Python code: PyTorch's ops, with a call for each region."""

import operator
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._python_dispatch import _disable_current_modes

from ..program import Program
from . import host_cost, layouts, ops
from .calls import MirroredCall, shared_call
from .in_place import in_place_form
from .ops import aten, value_of
from .planning import Plan, plan
from .region import Region
from .settings import Settings

_warned: set[tuple[str, str]] = set()


class CompiledGraph:
    """Compiles at the first call, since an export cannot run inside Dynamo's own trace."""

    def __init__(self, settings: Settings, module: GraphModule, role: str) -> None:
        self._role = role
        self._module, self._settings, self._lock = module, settings, threading.Lock()
        self._boxed_call = True  # AOTAutograd then passes one list, which the call empties.
        self._run: Callable[[list[Any]], Any] | None = None
        self._programs: list[Program] = []

    def __call__(self, args: list[Any]) -> Any:
        run = self._run or self._prepare()
        try:
            return run(args)
        except BaseException:
            _wait_for(self._programs)  # A bad index of ours may be the cause.
            raise

    def _prepare(self) -> Callable[[list[Any]], Any]:
        with self._lock, _disable_current_modes():  # AOTAutograd watches the first call.
            if self._run is None:
                planned = plan(self._module, self._settings)
                _warn(planned)
                writer = _Writer(planned, are_inputs_guarded=self._role != "backward")
                self._programs, self._run = writer.programs, writer.module().forward
            return self._run


def _warn(planned: Plan) -> None:
    notes = [
        (ops.line_of(node), f"PyTorch runs {node.target}", reason)
        for node, reason in planned.refused.items()
    ]
    if planned.not_whole:
        what = f"the graph is shared with PyTorch, with copies to {planned.placement.target}"
        notes.append((None, what, planned.not_whole))
    for line, what, reason in notes:
        if (what, reason) not in _warned:
            _warned.add((what, reason))
            warnings.warn_explicit(f"{what}: {reason}", UserWarning, *(line or (__file__, 0)))


def _wait_for(programs: list[Program]) -> None:
    """All are made ready for new calls, and the first failure is raised."""
    for place, program in enumerate(programs):
        try:
            program.wait()
        except (IndexError, RuntimeError):
            for other in programs[place + 1 :]:
                with suppress(IndexError, RuntimeError):
                    other.wait()
            raise


class _Writer:
    def __init__(self, planned: Plan, are_inputs_guarded: bool) -> None:
        self._plan, self._device, self._graph = planned, planned.placement.device, Graph()
        self._copies: dict[Node, Any] = {}
        self._views: list[Node] = []
        self._at_end: list[tuple[Any, ...]] = []
        inputs = planned.module.graph.find_nodes(op="placeholder")
        self._has_known_strides = set(inputs if are_inputs_guarded else ())
        self.programs = list(dict.fromkeys(f.program for f in planned.functions.values()))

    def module(self) -> GraphModule:
        graph = self._graph
        args = graph.placeholder("args")
        for place, node in enumerate(self._plan.module.graph.find_nodes(op="placeholder")):
            self._copies[node] = self._call(operator.getitem, args, place)
        graph.call_method("clear", (args,))  # So that each is freed after its last use.
        for step in self._plan.steps:
            if isinstance(step, Region):
                self._add_region(step)
            elif step.op == "output":
                self._check_at_end()
                for call in self._at_end:
                    self._call(*call)
                graph.output(map_arg(step.args[0], self._copies.__getitem__))
            elif step.op != "placeholder":
                self._copies[step] = self._add_op(step)
        for node in reversed(self._views):
            if not node.users:
                graph.erase_node(node)
        return GraphModule(self._plan.module, graph)

    def _call(self, function: Any, *args: Any, **kwargs: Any) -> Node:
        return self._graph.call_function(function, args, kwargs)

    def _add_op(self, node: Node) -> Any:
        reuse = self._plan.reuse
        if reuse and ops.is_input_write(node) and reuse.overlaps(node):
            target, contents = map_arg(node.args[:2], self._copies.__getitem__)
            if reuse.is_done(node):
                return target
            return self._call(aten.copy_.default, target, self._call(aten.clone.default, contents))
        if reuse and node in reuse.constants:
            with torch.inference_mode(False):
                constant = node.target(*node.args, **node.kwargs)  # type: ignore[operator]
            setattr(self._plan.module, f"kept_{node.name}", constant)
            return self._graph.get_attr(f"kept_{node.name}")
        if found := host_cost.one_view(node, self._has_known_strides):
            copy = self._call(found[0], self._copies[found[1]], *found[2])
        else:
            copy = self._graph.node_copy(node, self._copies.__getitem__)
            is_in_place = reuse is not None and node in reuse.in_place
            copy.target = host_cost.binding_of(
                in_place_form(node) if is_in_place else node.target, node
            )
            if host_cost.has_known_strides(node) and not is_in_place:
                self._has_known_strides.add(node)
        if ops.packet(node) in ops.VIEWS:
            self._views.append(copy)
        return copy

    def _add_region(self, region: Region) -> None:
        placement, function = self._plan.placement, self._plan.functions[region]
        args = [self._argument(node, region) for node in region.inputs]
        if placement.shares_memory:
            results = self._call(_named(shared_call(region, function, self._device)), *args)
        else:
            assert placement.target
            mirrored = MirroredCall(region, function, placement.target, self._device)
            results = self._call(_named(mirrored.run), *args)
            self._at_end.append((_named(mirrored.finish),))
        for place, node in enumerate(region.returned):
            result = self._call(operator.getitem, results, place)
            self._copies[node] = self._permuted(result, node, back=True)
            if ops.is_tensor(node) and layouts.dense_order(value_of(node)) is not None:
                self._has_known_strides.add(node)
        for new, old in {} if region.is_mirrored else region.writes.items():
            self._copies[new] = self._view(old)

    def _view(self, node: Node) -> Any:
        """Only a region has needed it so far, so it may not be among the steps."""
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._view)
        return self._copies[node]

    def _argument(self, node: Node, region: Region) -> Any:
        if isinstance(value_of(node), torch.SymFloat):
            options = {"dtype": region.float_dtype, "device": self._device}
            return self._call(aten.scalar_tensor.default, self._copies[node], **options)
        return self._permuted(self._copies[node], node)

    def _permuted(self, copy: Node, node: Node, back: bool = False) -> Node:
        order = layouts.dense_order(value_of(node)) if ops.is_tensor(node) else None
        if not order or order == sorted(order):
            return copy
        return self._graph.call_method("permute", (copy, layouts.inverse(order) if back else order))

    def _check_at_end(self) -> None:
        """A bad index is raised by the call that has it. The host waits only for our last check,
        and only once all the later work is queued, so that the device is not left idle."""
        if self._device.type != "cpu" and self._plan.placement.shares_memory:
            for program in self.programs:
                self._call(_named(program.wait_for_checks))


def _named(function: Callable[..., Any]) -> Callable[..., Any]:
    """The generated code refers to a function by its name, which a bound method cannot take."""

    def region(*args: Any) -> Any:
        return function(*args)

    return region
