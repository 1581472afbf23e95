"""Reports who runs each op under `torch.compile`, and why."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ..torch_compat import aot_config, make_boxed_func, pytree
from . import inductor, ops
from .autograd import prepare_forward, through_autograd
from .ops import packet
from .planning import Plan, plan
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
    source: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    options: dict[str, Any],
    dynamic: bool | None = None,
) -> Division:
    """Compile every region. This needs no device: PyTorch runs the source, to find its graphs."""
    if not callable(source) or not isinstance(dynamic, bool | None):
        raise TypeError("with `graph`, give a function or a module, and a bool as `dynamic_shapes`")
    settings = Settings.parse(options)
    graphs: list[tuple[GraphModule, str, bool]] = []

    def note(module: GraphModule, role: str, uses_inductor: bool = False) -> Any:
        graphs.append((module, role, uses_inductor))
        module.recompile()
        return make_boxed_func(module)

    def note_for_inductor(module: GraphModule, _: Any, **about: Any) -> Any:
        role = next((r for r in ("backward", "inference") if about.get(f"is_{r}")), "forward")
        if role != "backward":
            prepare_forward(module)
        return note(module, role, uses_inductor=True)

    def backend(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        if inductor.is_used(graph, settings):
            return inductor.through_inductor(graph, inputs, settings, note_for_inductor)
        return through_autograd(graph, inputs, note)

    args, kwargs = pytree.tree_map_only(torch.Tensor, _copy, (args, kwargs))
    with _restoring_buffers(source), aot_config.patch(force_non_lazy_backward_lowering=True):
        torch.compile(source, backend=backend, dynamic=bool(dynamic))(*args, **kwargs)
    return Division(
        [GraphReport(role, assignments(plan(g, settings, uses)), uses) for g, role, uses in graphs]
    )


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    return copy if tensor.is_leaf else copy.clone()


@contextmanager
def _restoring_buffers(source: Any) -> Iterator[None]:
    owner = getattr(source, "__self__", source)
    buffers = list(owner.buffers()) if isinstance(owner, torch.nn.Module) else []
    saved = [buffer.detach().clone() for buffer in buffers]
    try:
        yield
    finally:
        for buffer, contents in zip(buffers, saved):
            buffer.detach().copy_(contents)


def assignments(planned: Plan) -> list[Assignment]:
    found, regions = [], list(planned.functions)
    for step in planned.steps:
        for node in filter(_is_op, step.members if isinstance(step, Region) else [step]):
            op = ops.op_of(node)
            name = str(op) if hasattr(op, "overloadpacket") else getattr(op, "__name__", str(op))
            if isinstance(step, Region) and step in regions:
                runner, reason = str(planned.placement.target), _why_ours(node, step, planned)
                found.append(Assignment(name, _line(node), runner, reason, regions.index(step) + 1))
            elif not (planned.writes and planned.writes.is_made_in_place(node)):
                found.append(Assignment(name, _line(node), PYTORCH, _why_not(node, planned)))
    return found


def _is_op(node: Node) -> bool:
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and bool(ops.tensors_of(node) or ops.has_effect(node))


def _line(node: Node) -> str | None:
    line = ops.line_of(node)
    return line and f"{line[0]}:{line[1]}"


def _why_ours(node: Node, region: Region, planned: Plan) -> str:
    where = (
        ", in place"
        if {node, *(node.users if packet(node) is None else ())} & {*region.writes}
        else ""
    )
    if ops.is_indexing(node) or packet(node) in ops.UNCHECKED:
        return f"indexing{where}"
    if packet(node) in ops.VIEW_WRITES:
        return f"a write through a view{where}"
    return "the graph is whole" if planned.is_whole else "fuses with indexing"


def _why_not(node: Node, planned: Plan) -> str:
    if node in planned.refused:
        return planned.refused[node]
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
