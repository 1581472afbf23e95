"""Small helpers for FX nodes and graphs."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node

_NAMESPACE = "torch_mlir_indexing"
_library: Any = torch.library.Library(_NAMESPACE, "FRAGMENT")  # type: ignore[no-untyped-call]


def define_op(schema: str, eager: Callable[..., Any], shape_rule: Callable[..., Any]) -> Any:
    """Define an op that exists only until the import. The tracer runs `eager` on constants."""
    name = _library.define(schema)
    _library.impl(name, eager, "CompositeExplicitAutograd")
    op = getattr(getattr(torch.ops, _NAMESPACE), name).default
    torch.library.register_fake(op, shape_rule, lib=_library)
    return op


def packet(node: Node) -> Any:
    """Return the node's op without its overload, such as `aten.sum`."""
    return getattr(node.target, "overloadpacket", None)


def arguments_of(node: Node) -> dict[str, Any]:
    """Return an op's arguments by name, with their defaults."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    defaults = {one.name: one.default_value for one in schema if one.has_default_value()}
    return defaults | dict(zip((one.name for one in schema), node.args)) | dict(node.kwargs)


def value_of(argument: Any) -> Any:
    """Return the value that a node had in the trace. A constant is its own value."""
    return argument.meta["val"] if isinstance(argument, Node) else argument


def line_of(node: Node) -> str:
    """Return the user's line as `model.py:41: `, or "" if the node has no stack trace."""
    _, found, frame = (node.stack_trace or "").rpartition('File "')
    name, _, rest = frame.partition('", line ')
    return f"{name}:{rest.partition(',')[0]}: " if found else ""


def placeholders(program: ExportedProgram, *kinds: InputKind) -> dict[Node, Any]:
    """Return the program's inputs of these kinds, in order, each with its `InputSpec`."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    return {node: spec for node, spec in pairs if spec.kind in kinds}


def copy_of(module: GraphModule) -> GraphModule:
    """Copy a module's graph, and share its tensors."""
    copied = GraphModule(module, copy.deepcopy(module.graph))
    copied.meta.update(module.meta)
    return copied
