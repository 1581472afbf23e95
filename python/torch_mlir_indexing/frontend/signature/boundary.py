"""Decides what crosses the boundary of a compiled function, and what the runtime supplies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from ...errors import CompileError
from ...fx_nodes import placeholders
from ...manifest import SEED, Input, Output, Signature
from ...runtime.call import trees
from ..graphs.aliasing import Aliases
from ..graphs.stride_dependence import dependence_of, is_made_contiguous
from ..rewrites.random_numbers import add_seed
from . import shapes
from .state import HELD, State, dtype_name

_MAX_INLINED = 8  # Elements in a constant that goes into the code.
_NUMBERS = {
    "bool_": torch.SymBool | bool,
    "int": torch.SymInt | int,
    "float": torch.SymFloat | float,
}


@dataclass
class Boundary:
    signature: Signature
    arguments: list[Node] = field(default_factory=list)
    literals: dict[Node, torch.Tensor] = field(default_factory=dict)
    results: list[Node] = field(default_factory=list)
    writes: dict[Node, Node] = field(default_factory=dict)  # An argument's final contents.


def boundary_of(
    traced: ExportedProgram,
    program: ExportedProgram,
    symbol: str,
    held: dict[str, Any],
    state: State,
    prefix: str,
) -> Boundary:
    """Describe `program`, the functional form of `traced`. The names of state lose `prefix`."""
    parameters, positional = _parameters(traced)
    returns = trees.from_spec(program.call_spec.out_spec)
    signature = Signature(symbol, parameters, positional, [], [], [], returns)
    signature.ranges = shapes.ranges_of(program)
    signature.conditions = shapes.conditions_of(traced.graph)
    signature.cuts = shapes.fixed_slices(program.graph)
    boundary = Boundary(signature, writes=_writes(program))
    supplied = _add_inputs(boundary, traced, program)
    if seed := add_seed(program.graph):
        signature.parameters[SEED] = None
        signature.inputs.append(Input(SEED, "tensor", "int64"))
        boundary.arguments.append(seed)
    supplied |= _add_state(boundary, program, held, state, prefix)
    supplied |= {final: supplied[node] for node, final in boundary.writes.items()}
    for value, original in zip(_user_outputs(program), _user_outputs(traced), strict=True):
        signature.outputs.append(_output(boundary, value, supplied, is_made_contiguous(original)))
    return boundary


def _parameters(program: ExportedProgram) -> tuple[dict[str, Any], int]:
    (_, _, args), (_, keys, kwargs) = trees.from_spec(program.call_spec.in_spec)[2]
    call = program.module_call_graph[0].signature
    known = (call.forward_arg_names if call else None) or []
    names = [known[n] if n < len(known) else f"arg{n}" for n in range(len(args))]
    return dict(zip([*names, *keys], [*args, *kwargs])), len(args)


def _outputs(program: ExportedProgram) -> Iterator[tuple[Any, Any]]:
    """Yield each `OutputSpec` with its value."""
    values: Any = program.graph.output_node().args[0]
    return zip(program.graph_signature.output_specs, values)


def _user_outputs(program: ExportedProgram) -> list[Any]:
    return [value for spec, value in _outputs(program) if spec.kind is OutputKind.USER_OUTPUT]


def _writes(program: ExportedProgram) -> dict[Node, Node]:
    """Map each input that the program writes to its final contents."""
    targets = {spec.target: node for node, spec in placeholders(program, *HELD).items()}
    users = {node.name: node for node in placeholders(program, InputKind.USER_INPUT)}
    writes = {}
    for spec, value in _outputs(program):
        if spec.kind.name.endswith("_MUTATION"):
            inputs = users if spec.kind is OutputKind.USER_INPUT_MUTATION else targets
            writes[inputs[spec.target]] = value
        elif spec.kind is not OutputKind.USER_OUTPUT:
            raise CompileError(f"the program has an output of kind {spec.kind.name}")
    return writes


def _add_inputs(
    boundary: Boundary, traced: ExportedProgram, program: ExportedProgram
) -> dict[Node, Output]:
    signature = boundary.signature
    names = [
        leaf for name, tree in signature.parameters.items() for leaf in trees.leaf_names(tree, name)
    ]
    originals = list(placeholders(traced, InputKind.USER_INPUT))
    aliases = Aliases(traced.graph)
    dependence = dependence_of(traced.graph, aliases)
    for size in dependence.sizes & signature.ranges.keys():
        signature.ranges[size][0] = signature.ranges[size][0] or 2
    supplied = {}
    for number, (node, spec) in enumerate(placeholders(program, InputKind.USER_INPUT).items()):
        value, name = node.meta.get("val"), names[number]
        if isinstance(value, torch.Tensor):
            shape = [shapes.expression_of(size) for size in value.shape]
            described = Input(name, "tensor", dtype_name(value.dtype), shape)
            if originals[number] in dependence.strides:
                described.strides = [shapes.expression_of(stride) for stride in value.stride()]
            if originals[number] in dependence.offsets:
                described.offset = shapes.expression_of(value.storage_offset())
        elif isinstance(value, torch.SymInt):
            described = Input(name, "int", value=shapes.expression_of(value))
        elif isinstance(spec.arg, ConstantArgument):
            described = Input(name, "constant", value=spec.arg.value)
        else:
            raise CompileError(f"argument `{name}` is a {type(value).__name__}, not a tensor")
        if node in boundary.writes:
            done = aliases.finished_before_write(originals[number])
            described.is_written = True
            described.may_overlap = [n for n, other in enumerate(originals) if other in done]
        if described.kind != "constant":
            boundary.arguments.append(node)
        signature.inputs.append(described)
        supplied[node] = Output("input", number)
    return supplied


def _add_state(
    boundary: Boundary, program: ExportedProgram, held: dict[str, Any], state: State, prefix: str
) -> dict[Node, Output]:
    supplied = {}
    for node, spec in placeholders(program, *HELD).items():
        tensor, is_written = held[spec.target], node in boundary.writes
        is_constant = spec.kind is InputKind.CONSTANT_TENSOR and not is_written
        if is_constant and not node.users:
            continue
        is_literal = is_constant and "lifted_tensor" in spec.target
        if is_literal and 0 < tensor.numel() <= _MAX_INLINED and not tensor.is_complex():
            boundary.literals[node] = tensor
            continue
        entry = state.add(spec.target.removeprefix(prefix), tensor)
        entry.is_written |= is_written
        if node.users or is_written:
            boundary.arguments.append(node)
            boundary.signature.state.append(entry.names[0])
            supplied[node] = Output("state", entry.names[0])
    return supplied


def _output(boundary: Boundary, value: Any, supplied: dict[Node, Output], may_copy: bool) -> Output:
    if not isinstance(value, Node):
        return Output("constant", value)
    source: Any = value
    while source not in supplied and source.target is torch.ops.aten.alias.default:
        source = source.args[0]
    # `contiguous` gave its operand back in the trace, but with a call's strides eager may copy.
    if not may_copy:
        value = source
    elif source in supplied and supplied[source].kind == "input":
        return Output("contiguous", supplied[source].value)
    if value not in supplied:
        example = value.meta["val"]
        supplied[value] = Output("result", len(boundary.results))
        boundary.results.append(value)
        number = next((name for name, kind in _NUMBERS.items() if isinstance(example, kind)), None)
        boundary.signature.results.append(number or dtype_name(example.dtype))
    return supplied[value]
