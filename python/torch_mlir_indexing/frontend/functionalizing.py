"""From a traced graph to one with no in-place ops, and only ops that the importer takes."""

import copy
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from ..errors import CompileError
from . import decompositions
from .aliasing import Aliases
from .positions import resolve_positions
from .random_numbers import refuse_generators
from .stale_strides import views_may_copy
from .state import memory_of
from .strided_views import has_strided_views, prepare_strided_views
from .strides import choices_that_show, pin_choices
from .tidying import tidy

HELD = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def functional(traced: ExportedProgram) -> tuple[ExportedProgram, dict[str, Any]]:
    """Gives the program and the tensors that it holds, by name. `traced` stays as it is."""
    refuse_generators(traced.graph)
    merged, twins = _merge_twins(traced)
    if has_strided_views(merged.graph) or choices_that_show(merged.graph, Aliases(merged.graph)):
        module = _copy_of(merged)
        prepare_strided_views(module.graph)
        pin_choices(module.graph)
        module.recompile()
        merged = merged._update(module, merged.graph_signature)
    try:
        with views_may_copy(), decompositions.importable_custom_ops():
            program = merged.run_decompositions(decompositions.table())
    except AssertionError as error:
        if "expected compiled_fn" not in str(error):
            raise
        raise CompileError("a buffer that is written shares memory with another tensor") from error
    resolve_positions(traced.graph, program.graph)
    tidy(program.graph)
    return program, {**program.constants, **program.state_dict, **twins}


def _copy_of(traced: ExportedProgram) -> torch.fx.GraphModule:
    module = torch.fx.GraphModule(traced.graph_module, copy.deepcopy(traced.graph))
    module.meta.update(traced.graph_module.meta)
    return module


def _merge_twins(traced: ExportedProgram) -> tuple[ExportedProgram, dict[str, Any]]:
    """Use one name for a tensor that has several. PyTorch cannot write to it otherwise."""
    held: dict[Any, Any] = {**traced.constants, **traced.state_dict}
    specs = traced.graph_signature.input_specs
    first: dict[Any, int] = {}
    pairs = [
        (place, first.setdefault(memory_of(held[spec.target]), place))
        for place, spec in enumerate(specs)
        if spec.kind in HELD and held[spec.target].numel()
    ]
    pairs = [(twin, original) for twin, original in pairs if twin != original]
    if not pairs:
        return traced, {}
    module = _copy_of(traced)
    nodes = module.graph.find_nodes(op="placeholder")
    twins = {str(specs[twin].target): held[specs[twin].target] for twin, _ in pairs}
    for twin, original in pairs:
        nodes[twin].replace_all_uses_with(nodes[original])
        example = nodes[twin].meta["val"]
        with example.fake_mode:
            nodes[twin].meta["val"] = torch.empty_like(example)
    module.recompile()
    signature = copy.deepcopy(traced.graph_signature)
    for twin, original in pairs:
        for spec in signature.output_specs:
            if spec.arg.name == nodes[twin].name:
                spec.arg.name = nodes[original].name
    state, constants = (
        {name: _unrelated(value) if name in twins else value for name, value in tensors.items()}
        for tensors in (traced.state_dict, traced.constants)
    )
    return traced._update(module, signature, state_dict=state, constants=constants), twins


def _unrelated(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty_like(tensor)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(empty, tensor.requires_grad) if is_parameter else empty
