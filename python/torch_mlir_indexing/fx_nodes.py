"""Reads FX nodes and their fake values, for the front end and the back end."""

import copy
import re
from collections.abc import Callable
from typing import Any, cast

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from .torch_compat import pytree

library: Any = torch.library.Library("torch_mlir_indexing", "FRAGMENT")  # type: ignore[no-untyped-call]


def define_op(schema: str, eager: Callable[..., Any], shape_rule: Callable[..., Any]) -> Any:
    """Define an op that exists only until the import. The tracer runs `eager` on constants."""
    name = library.define(schema)
    library.impl(name, eager, "CompositeExplicitAutograd")
    op = getattr(torch.ops.torch_mlir_indexing, name).default
    torch.library.register_fake(op, shape_rule, lib=library)
    return op


def packet(node: Node) -> Any:
    """Return the node's op without its overload, such as `aten.sum`."""
    return getattr(node.target, "overloadpacket", None)


def arguments_of(node: Node) -> dict[str, Any]:
    """Return an op's arguments by name, with their defaults."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {one.name: one.default_value for one in schema if one.has_default_value()}
    return defaults | dict(zip((one.name for one in schema), node.args)) | dict(node.kwargs)


def node_arg(node: Node, place: int = 0) -> Node:
    return cast(Node, node.args[place])


def value_of(argument: Any) -> Any:
    """Return the value that a node had in the trace. A constant is its own value."""
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def tensors_of(*nodes: Node) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves([*map(value_of, nodes)]) if isinstance(x, torch.Tensor)]


def memory_of(tensor: torch.Tensor) -> Any:
    """Return a key that is equal for tensors that share a storage."""
    return StorageWeakRef(tensor.untyped_storage()) if tensor.layout is torch.strided else None  # type: ignore[no-untyped-call]


def memories_of(*nodes: Node) -> set[Any]:
    return {*map(memory_of, tensors_of(*nodes))} - {None}


def place_of(node: Node) -> tuple[str, int] | None:
    """Return the innermost file and line of the user's code that made the node."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return (frames[-1][0], int(frames[-1][1])) if frames else None


def line_of(node: Node) -> str:
    """Return the user's line as `model.py:41: `, or "" if the node has no stack trace."""
    return "{}:{}: ".format(*place) if (place := place_of(node)) else ""


def placeholders(program: ExportedProgram, *kinds: InputKind) -> dict[Node, Any]:
    """Return the program's inputs of these kinds, in order, each with its `InputSpec`."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    return {node: spec for node, spec in pairs if spec.kind in kinds}


def copy_of(module: GraphModule) -> GraphModule:
    """Copy a module's graph, and share its tensors."""
    graph = copy.deepcopy(module.graph)
    for old, new in zip(module.graph.nodes, graph.nodes):
        new.name = old.name  # The copy renames an argument that is named like a builtin.
    copied = GraphModule(module, graph)
    copied.meta.update(module.meta)
    return copied
