"""Rewrites a traced graph so that it has no in-place ops, and only ops that the importer takes."""

import copy
from typing import Any

import torch
from torch.export import ExportedProgram

from ..errors import CompileError
from ..fx_nodes import copy_of, line_of, placeholders
from .graphs.aliasing import Aliases
from .graphs.stride_dependence import choices_that_show, pin_choices
from .rewrites.as_strided import has_strided_views, prepare_strided_views
from .rewrites.cleanup import clean_up
from .rewrites.decompositions import decomposition_table, importable_custom_ops
from .rewrites.random_numbers import SEEDED, refuse_generators
from .signature.state import HELD, memory_of
from .trace.positions import resolve_positions
from .trace.torch_faults import views_may_copy

_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)


def functional(traced: ExportedProgram) -> tuple[ExportedProgram, dict[str, Any]]:
    """Return the new program, and the tensors that it holds by name. `traced` stays as it is."""
    refuse_generators(traced.graph)
    merged, tied = _merge_tied(traced)
    if has_strided_views(merged.graph) or choices_that_show(merged.graph, Aliases(merged.graph)):
        module = copy_of(merged.graph_module)
        prepare_strided_views(module.graph)
        pin_choices(module.graph)
        module.recompile()
        merged = merged._update(module, merged.graph_signature)
    try:
        with views_may_copy(), importable_custom_ops():
            program = merged.run_decompositions(decomposition_table() | SEEDED)
    except AssertionError as error:
        if "expected compiled_fn" not in str(error):
            raise
        raise CompileError("a buffer that is written shares memory with another tensor") from error
    resolve_positions(traced.graph, program.graph)
    clean_up(program.graph)
    _refuse_other_float8(program.graph)
    return program, {**program.constants, **program.state_dict, **tied}


def _refuse_other_float8(graph: torch.fx.Graph) -> None:
    """Refuse the float8 formats that we lack, which would compile and then fail in a call."""
    for node in graph.nodes:
        dtype = getattr(node.meta.get("val"), "dtype", None)
        if node.users and str(dtype).startswith("torch.float8") and dtype not in _FLOAT8:
            cure = f"use {_FLOAT8[0]} or {_FLOAT8[1]}"
            raise CompileError(f"{line_of(node)}{dtype} is not supported: {cure}")


def _merge_tied(traced: ExportedProgram) -> tuple[ExportedProgram, dict[str, Any]]:
    """Use one name for a tensor that has several. PyTorch cannot write to it otherwise."""
    held: dict[Any, Any] = {**traced.constants, **traced.state_dict}
    inputs = placeholders(traced, *HELD)
    tensors = {node: held[spec.target] for node, spec in inputs.items()}
    first = {memory_of(tensors[node]): node for node in reversed(inputs)}
    kept = {node: first[memory_of(x)] for node, x in tensors.items() if x.numel()}
    tied = {inputs[node].target: tensors[node] for node in kept if kept[node] is not node}
    if not tied:
        return traced, {}
    module, signature = copy_of(traced.graph_module), copy.deepcopy(traced.graph_signature)
    copies = dict(zip(traced.graph.nodes, module.graph.nodes))
    for old, new in ((copies[a], copies[b]) for a, b in kept.items() if a is not b):
        old.replace_all_uses_with(new)
        with old.meta["val"].fake_mode:
            old.meta["val"] = torch.empty_like(old.meta["val"])
        for spec in signature.output_specs:
            if spec.arg.name == old.name:
                spec.arg.name = new.name
    module.recompile()
    state, constants = (
        {name: _unrelated(value) if name in tied else value for name, value in tensors.items()}
        for tensors in (traced.state_dict, traced.constants)
    )
    return traced._update(module, signature, state_dict=state, constants=constants), tied


def _unrelated(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty_like(tensor)
    is_parameter = isinstance(tensor, torch.nn.Parameter)
    return torch.nn.Parameter(empty, tensor.requires_grad) if is_parameter else empty
