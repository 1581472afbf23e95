"""Imports a functional graph as a function of the torch dialect."""

import json
import traceback
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.fx_importer import FxImporter

from ..errors import CompileError
from ..fx_nodes import line_of
from ..passes.ir.bindings import Operation, Value, body, bytecode_of, operations
from ..passes.ir.torch_values import OVERWRITE, READ, TorchType
from ..runtime.devices.base import bytes_of
from .signature.boundary import Boundary


class Importer:
    def __init__(self) -> None:
        self._context = ir.Context()
        torch_dialect.register_dialect(self._context)
        self._importer = FxImporter(context=self._context)

    def add(self, source: GraphModule, boundary: Boundary) -> None:
        graph, name = _rearranged(source, boundary), boundary.signature.symbol
        try:
            function = self._importer.import_stateless_graph(graph, func_name=name)
        except Exception as error:
            line = _failing_line(error)
            raise CompileError(f"{line}torch-mlir cannot import this: {error}") from error
        with self._context, function.location:
            _finish(function.operation, boundary)

    def bytecode(self) -> bytes:
        return bytecode_of(self._importer.module_op)


def _rearranged(source: GraphModule, boundary: Boundary) -> Graph:
    """Copy the graph, with the literals after its arguments and the writes after its results."""
    graph = Graph(owning_module=source)
    copies: dict[Node, Any] = {}
    for node in [*boundary.arguments, *boundary.literals]:
        copies[node] = graph.node_copy(node)
    for node in source.graph.nodes:
        if node.op == "placeholder":
            copies.setdefault(node, node.meta.get("val"))  # A constant argument.
        elif node.op != "output":
            copy = copies[node] = graph.node_copy(node, copies.__getitem__)
            copy.meta.pop("tensor_meta", None)  # It can be stale; `val` says the same.
            if copy.stack_trace:  # MLIR's bindings take only valid UTF-8.
                copy.stack_trace = copy.stack_trace.encode(errors="replace").decode()
    graph.output(tuple(copies[node] for node in [*boundary.results, *boundary.writes.values()]))
    return graph


def _finish(function: Operation, boundary: Boundary) -> None:
    """Inline the literals, and turn the extra results into writes to mutable arguments."""
    block = body(function)
    first, last = operations(block)[0], operations(block)[-1]
    count = len(boundary.arguments)
    with ir.InsertionPoint(first):
        for tensor in boundary.literals.values():
            block.arguments[count].replace_all_uses_with(_literal(tensor, block.arguments[count]))
            block.erase_argument(count)
        written = [block.arguments[boundary.arguments.index(node)] for node in boundary.writes]
        types = [_make_mutable(argument) for argument in written]
    returned = list(last.operands)
    results, finals = returned[: len(boundary.results)], returned[len(boundary.results) :]
    with ir.InsertionPoint(last):
        for argument, final, kind in zip(written, finals, types):
            if final.type != kind:
                final = ir.Operation.create("torch.tensor_static_info_cast", [kind], [final]).result
            ir.Operation.create(OVERWRITE, operands=[final, argument])
        ir.Operation.create("func.return", operands=results, loc=last.location)
    last.erase()
    kind = ir.FunctionType.get([v.type for v in block.arguments], [v.type for v in results])
    function.attributes["function_type"] = ir.TypeAttr.get(kind)


def _make_mutable(argument: Value) -> Any:
    """Make an argument a `!torch.tensor`, and return the type that it had."""
    contents = argument.type
    argument.set_type(ir.Type.parse(str(contents).replace("vtensor", "tensor")))
    read = ir.Operation.create(READ, [contents], [argument])
    argument.replace_all_uses_except(read.result, read.operation)
    return contents


def _literal(tensor: torch.Tensor, argument: Value) -> Value:
    kind, found = argument.type, TorchType.of(argument)
    tensor = tensor.detach().cpu().contiguous()
    is_bool = tensor.dtype is torch.bool
    data = json.dumps(tensor.tolist()) if is_bool else f'"0x{bytes_of(tensor).hex()}"'
    builtin = "x".join([*map(str, tensor.shape), found.element])
    value = ir.Attribute.parse(f"dense<{data}> : tensor<{builtin}>")
    return ir.Operation.create("torch.vtensor.literal", [kind], attributes={"value": value}).result


def _failing_line(error: Exception) -> str:
    """Find the user's line in the importer's stack frames, since its errors name none."""
    nodes = [frame.f_locals.get("node") for frame, _ in traceback.walk_tb(error.__traceback__)]
    lines = [line_of(node) for node in nodes if isinstance(node, Node)]
    return next(filter(None, reversed(lines)), "")
