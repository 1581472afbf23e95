"""Reports who runs each op under `torch.compile`, and why."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..fx_nodes import line_of, packet, tensors_of
from ..torch_compat import aot_config, make_boxed_func, pytree
from . import ops
from .autograd import through_autograd
from .planning import Split, plan
from .region import Region
from .settings import Settings

PYTORCH = "PyTorch"
_DENSE_WORK = ("convolution", "attention")


@dataclass(frozen=True)
class Assignment:
    op: str
    line: str | None
    runner: str  # A target, or "PyTorch".
    reason: str
    region: int | None = None  # Ops of one graph that have the same number make one call.


@dataclass(frozen=True)
class GraphReport:
    role: str  # "inference", "forward" or "backward".
    ops: list[Assignment]
    uses_inductor: bool = False  # Whether Inductor compiles PyTorch's share.


@dataclass(frozen=True)
class Division:
    """What `explain` gives for `torch.compile`."""

    graphs: list[GraphReport]

    @property
    def ops(self) -> list[Assignment]:
        return [op for graph in self.graphs for op in graph.ops]

    def __str__(self) -> str:
        lines = []
        for number, graph in enumerate(self.graphs, 1):
            rest = "; Inductor compiles PyTorch's ops" * graph.uses_inductor
            lines.append(f"graph {number} of {len(self.graphs)} ({graph.role}){rest}")
            for op in graph.ops:
                runner = op.runner if op.region is None else f"{op.runner}, call {op.region}"
                lines.append(f"    {op.line or '(no line)'}: {op.op}: {runner}: {op.reason}")
        if len([graph for graph in self.graphs if graph.role != "backward"]) > 1:
            lines.append(
                "PyTorch runs the ops at graph breaks; TORCH_LOGS=graph_breaks lists them."
            )
        return "\n".join(lines) or "Dynamo found no graph."


def explain_division(
    source: Any, args: Sequence[Any], kwargs: Any, options: Any, dynamic: bool | None = None
) -> Division:
    """Compile every region. This needs no device: PyTorch runs the source, to find its graphs."""
    if not callable(source) or not isinstance(dynamic, bool | None):
        raise TypeError("with `graph`, give a function or a module, and a bool as `dynamic_shapes`")
    Settings.parse(Graph(), options | {"inductor": False})  # Dynamo would wrap an error.
    graphs: list[tuple[GraphModule, str, Settings]] = []

    def backend(graph: GraphModule, inputs: Any) -> Any:
        def note(module: GraphModule, _: Any, **about: Any) -> Any:
            role = next((r for r in ("backward", "inference") if about.get(f"is_{r}")), "forward")
            graphs.append((module, role, settings))
            module.recompile()
            return make_boxed_func(module)

        return through_autograd(
            graph, inputs, settings := Settings.parse(graph.graph, options), note
        )

    args, kwargs = pytree.tree_map_only(torch.Tensor, _copy, (args, kwargs))
    owner = getattr(source, "__self__", source)
    buffers = owner.buffers() if isinstance(owner, torch.nn.Module) else []
    saved = [(buffer.detach(), buffer.detach().clone()) for buffer in buffers]
    try:
        with aot_config.patch(force_non_lazy_backward_lowering=True):
            torch.compile(source, backend=backend, dynamic=bool(dynamic))(*args, **kwargs)
    finally:
        for buffer, contents in saved:
            buffer.copy_(contents)
    reports = [(role, assignments(plan(g, s)), bool(s.inductor)) for g, role, s in graphs]
    return Division([GraphReport(*report) for report in reports])


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    return copy if tensor.is_leaf else copy.clone()


def assignments(split: Split) -> list[Assignment]:
    """List the ops that make a tensor or have an effect, in the order in which they run."""
    found, numbers = [], {region: n for n, region in enumerate(split.functions, 1)}
    target = str(split.settings.target)
    for step in split.steps:
        for node in step.members if isinstance(step, Region) else [step]:
            is_op = node.op == "call_function" and node.target is not operator.getitem
            if not is_op or not (tensors_of(node) or ops.has_effect(node)):
                continue
            op, line = ops.op_of(node), line_of(node).removesuffix(": ") or None
            name = str(op) if hasattr(op, "overloadpacket") else getattr(op, "__name__", str(op))
            if isinstance(step, Region) and step in numbers:
                reason = _why_ours(node, step, split)
                found.append(Assignment(name, line, target, reason, numbers[step]))
            elif not (split.writes and split.writes.is_done(node)):
                found.append(Assignment(name, line, PYTORCH, _why_not(node, split)))
    return found


def _why_ours(node: Node, region: Region, split: Split) -> str:
    results = {node} if packet(node) else {node, *node.users}
    where = ", in place" if results & region.writes.keys() else ""
    if ops.is_indexing(node) or packet(node) in ops.UNCHECKED:
        return f"indexing{where}"
    if packet(node) in ops.VIEW_WRITES:
        return f"a write through a view{where}"
    return "the graph is whole" if split.is_whole else "fuses with indexing"


def _why_not(node: Node, split: Split) -> str:
    if node in split.refused:
        return split.refused[node]
    if ops.ON_HOST in node.meta:
        return "repeats the device's write, so that the tensor need not be copied back"
    if ops.is_input_write(node):
        return "copies new contents to an input"
    if packet(node) is None and node.target is not ops.FUNCTIONALIZED:
        return "a nested graph"
    if not str(node.target).startswith(("aten.", "prims.")):
        return "a custom op"
    if packet(node) in ops.VIEWS or getattr(node.target, "is_view", False):
        return "a view, which needs no kernel"
    if packet(node).__name__.endswith("mm") or any(w in str(node.target) for w in _DENSE_WORK):
        return "a matrix product, a convolution or attention"
    if packet(node) in (*ops.ELEMENTWISE, *ops.REDUCTIONS, *ops.FILLS):
        return "fuses with no indexing op"
    return "takes no index from the source"
