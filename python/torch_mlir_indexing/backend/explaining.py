"""Who runs each op under `torch.compile`, and why."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch import config
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from . import ops
from .autograd import through_autograd
from .ops import packet
from .planning import Plan, plan
from .region import Region
from .settings import Settings

PYTORCH = "PyTorch"
_DENSE_WORK = ("mm", "conv", "attention")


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
            lines.append(f"graph {number} of {len(self.graphs)} ({graph.role})")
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
    """Compiles every region, and needs no device: PyTorch runs the source, to find its graphs."""
    if not callable(source) or not isinstance(dynamic, bool | None):
        raise TypeError("with `graph`, give a function or a module, and a bool as `dynamic_shapes`")
    settings = Settings.parse(options)
    graphs: list[tuple[GraphModule, str]] = []

    def note(module: GraphModule, role: str) -> Any:
        graphs.append((module, role))
        module.recompile()

        def run(inputs: list[Any]) -> Any:
            return module(*inputs)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def backend(graph: GraphModule, inputs: Sequence[Any]) -> Any:
        return through_autograd(graph, inputs, note)

    args, kwargs = pytree.tree_map_only(torch.Tensor, _copy, (args, kwargs))
    with _restoring_buffers(source), config.patch(force_non_lazy_backward_lowering=True):
        torch.compile(source, backend=backend, dynamic=bool(dynamic))(*args, **kwargs)
    plans = [(plan(module, settings), role) for module, role in graphs]
    return Division([GraphReport(role, assignments(planned)) for planned, role in plans])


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
    found = []
    for step in planned.steps:
        if isinstance(step, Region):
            runner, number = str(planned.placement.target), planned.regions.index(step) + 1
            for node in filter(_is_op, step.members):
                reason = _why_ours(node, step, planned)
                found.append(Assignment(str(node.target), _line(node), runner, reason, number))
        elif _is_op(step) and not (
            planned.reuse and ops.is_input_write(step) and planned.reuse.is_done(step)
        ):
            found.append(Assignment(_name(step), _line(step), PYTORCH, _why_not(step, planned)))
    return found


def _is_op(node: Node) -> bool:
    is_call = node.op == "call_function" and node.target is not operator.getitem
    return is_call and bool(ops.tensors_of(node) or ops.has_effect(node))


def _name(node: Node) -> str:
    return str(node.target) if packet(node) else getattr(node.target, "__name__", str(node.target))


def _line(node: Node) -> str | None:
    line = ops.line_of(node)
    return line and f"{line[0]}:{line[1]}"


def _why_ours(node: Node, region: Region, planned: Plan) -> str:
    where = ", in place" if node in region.writes else ""
    if ops.is_indexing(node):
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
    if packet(node) is None:
        return "a nested graph"
    if not str(node.target).startswith(("aten.", "prims.")):
        return "a custom op"
    if packet(node) in ops.VIEWS or getattr(node.target, "is_view", False):
        return "a view, which needs no kernel"
    if any(word in packet(node).__name__ for word in _DENSE_WORK) and "convert" not in str(
        node.target
    ):
        return "a matrix product, a convolution or attention"
    if packet(node) in ops.ELEMENTWISE or packet(node) in ops.FILLS:
        return "fuses with no indexing op"
    return "no indexing pattern lowers it"
