"""`torch.compile(model, backend="torch_mlir_indexing", options={"target": ...})`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import Dim
from torch.fx import GraphModule
from torch.fx.traceback import preserve_node_meta

from .api.compile_source import compile
from .compiler.job import Job
from .runtime.program import Program

_DEFAULTS: dict[str, Any] = {
    "target": None,
    "bounds": "error",
    "deterministic": False,
    "tune": True,
    "flags": (),
}


def backend(
    graph: GraphModule, example_inputs: Sequence[Any], options: dict[str, Any] | None = None
) -> Callable[..., Any]:
    """Dynamo's entry point. It is for inference: results carry no gradient."""
    if unknown := sorted(set(options or {}) - set(_DEFAULTS)):
        raise ValueError(f"unknown option {unknown[0]!r}: the options are {', '.join(_DEFAULTS)}")
    chosen = _DEFAULTS | (options or {})
    Job.asking(**chosen)
    return _Compiled(graph, chosen)


class _Compiled:
    """Compiles at the first call, since an export cannot run inside Dynamo's own trace."""

    def __init__(self, graph: GraphModule, options: dict[str, Any]) -> None:
        self._graph, self._options = graph, options
        inputs = graph.graph.find_nodes(op="placeholder")
        self._dynamic = [_dynamic_sizes(node.meta.get("example_value")) for node in inputs]
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._scalars = _unwrap_floats(graph)

    def __call__(self, *args: Any) -> Any:
        values = [arg.item() if n in self._scalars else arg for n, arg in enumerate(args)]
        key = tuple(repr(values[n]) for n in self._scalars)
        if key not in self._programs:
            self._programs[key] = self._compile(values)
        return self._programs[key](*values)

    def _compile(self, values: Sequence[Any]) -> Program:
        def run(*inputs: Any) -> Any:
            with preserve_node_meta():  # It keeps the user's lines.
                return torch.fx.Interpreter(self._graph).run(*inputs)

        dynamic = (tuple(self._dynamic),) if any(self._dynamic) else None
        return compile(run, values, dynamic_shapes=dynamic, **self._options)


def _dynamic_sizes(example: Any) -> Any:
    if isinstance(example, torch.Tensor):
        dims = [dim for dim, size in enumerate(example.shape) if isinstance(size, torch.SymInt)]
        return dict.fromkeys(dims, Dim.AUTO) or None
    return Dim.AUTO if isinstance(example, torch.SymInt) else None


def _unwrap_floats(graph: GraphModule) -> list[int]:
    """Dynamo passes a float that varies as a float64 tensor, which Metal would refuse.

    Make those inputs plain floats, each value of which gets a program; gives their places.
    """
    places = []
    for place, node in enumerate(graph.graph.find_nodes(op="placeholder")):
        if _is_float_box(node) and node.users and all(user.target == "item" for user in node.users):
            for user in list(node.users):
                user.replace_all_uses_with(node)
                graph.graph.erase_node(user)
            places.append(place)
    return places


def _is_float_box(node: torch.fx.Node) -> bool:
    example = node.meta.get("example_value")
    return isinstance(example, torch.Tensor) and example.dtype is torch.float64 and not example.ndim
