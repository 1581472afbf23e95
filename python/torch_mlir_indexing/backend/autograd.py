"""Has AOTAutograd turn Dynamo's graph into functional forward and backward graphs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.traceback import get_current_meta

from .. import torch_compat
from . import ops
from .ops import aten
from .settings import Settings

# Each of these ops has a form that takes a 0-d tensor in place of a number.
_TENSOR_FORMS: dict[Any, Any] = {
    aten.masked_fill.Scalar: torch.masked_fill,
    aten.index_fill.int_Scalar: torch.index_fill,
    aten.scatter.value: lambda x, dim, i, y: x.scatter(dim, i, y.to(x.dtype).expand(i.shape)),
    **{op.Scalar: getattr(torch, op.__name__) for op in ops.packets("eq ne lt le gt ge")},
    **{op.default: getattr(torch, op.__name__) for op in ops.packets("clamp clamp_min clamp_max")},
    aten.pow.Tensor_Scalar: torch.pow,
    aten.rsub.Scalar: lambda x, y, alpha=1: torch.sub(y, x * alpha),
}


def through_autograd(
    graph: GraphModule, example_inputs: Any, settings: Settings, compiler: Callable[..., Any]
) -> Any:
    """Call `compiler` on each functional graph, as Inductor calls its `compile_fx_inner`."""

    def compile_part(module: GraphModule, inputs: Any, **options: Any) -> Any:
        if not options.get("is_backward"):
            _prepare_forward(module)
        return compiler(module, inputs, **options)

    table = _decompositions(settings)
    if not settings.inductor:
        return torch_compat.aot_autograd(
            fw_compiler=compile_part,
            bw_compiler=partial(compile_part, is_backward=True),
            inference_compiler=partial(compile_part, is_inference=True),
            decompositions=table,
            keep_inference_input_mutations=True,
        )(graph, example_inputs)
    # AOTAutograd's cache would skip the cutting of regions. Inductor's own cache comes after it.
    uncached = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    with torch_compat.aot_config.patch(uncached):
        return torch_compat.compile_fx(
            graph, example_inputs, compile_part, settings.inductor, table
        )


def _decompositions(settings: Settings) -> dict[Any, Any]:
    """Return Inductor's decompositions if it is used, less those of the ops that regions need."""
    table = {}
    if settings.inductor:
        with torch_compat.inductor_config.patch(settings.inductor):
            full = torch_compat.inductor_decompositions()
        table = {op: rule for op, rule in full.items() if not ops.is_kept_whole(op)}
        table |= {aten.scatter.value: _scatter_number, aten.new_zeros.default: _new_zeros}
    if torch.__version__ < "2.13":  # It traces `_unique`, as in `index_fill`'s gradient, as size 1.
        table[aten._unique.default] = lambda *args, **kwargs: aten._unique2(*args, **kwargs)[:2]
    return table | {op: partial(_with_tensors, op, table.get(op)) for op in _TENSOR_FORMS}


def _with_tensors(op: Any, otherwise: Any, x: torch.Tensor, *args: Any) -> Any:
    """Turn a float that varies into a product, since Dynamo recompiles for its other uses."""
    if x.is_floating_point() and any(isinstance(arg, torch.SymFloat) for arg in args):
        one = x.new_ones((), dtype=torch.promote_types(x.dtype, torch.float32) if x.ndim else None)
        is_float = [isinstance(arg, torch.SymFloat | float) for arg in args]
        return _TENSOR_FORMS[op](x, *(one * a if yes else a for a, yes in zip(args, is_float)))
    return otherwise(x, *args) if otherwise else NotImplemented


def _scatter_number(x: torch.Tensor, dim: int, index: torch.Tensor, value: Any) -> Any:
    """Hide a user's scatter into a constant from the pattern of Inductor's that drops its check."""
    if get_current_meta().get("original_aten", aten.scatter.value) is not aten.scatter.value:
        return NotImplemented
    return _TENSOR_FORMS[aten.scatter.value](x, dim, index, x.new_full((), value))


def _new_zeros(x: torch.Tensor, size: Any, **options: Any) -> Any:
    """Spell a gradient's zeros as 0.0, or they would be merged with the forward's, and saved."""
    return x.new_full(
        size,
        0 if torch.is_grad_enabled() else 0.0,
        dtype=options.get("dtype") or x.dtype,
        device=options.get("device"),
    )


def _prepare_forward(module: GraphModule) -> None:
    """Adjust a forward or an inference graph, and what AOTAutograd has noted about it."""
    about = torch_compat.TracingContext.get().fw_metadata
    about.bw_donated_idxs = []  # No saved tensor is overwritten, so `retain_graph=True` works.
    # Where the source returns an input that it wrote, the caller gets the input itself. So return
    # the write there, and not the new contents, which would need a copy.
    writes = {node.args[1]: node for node in module.graph.nodes if ops.is_input_write(node)}
    output: Any = module.graph.output_node()
    results = list(output.args[0])
    first = len(about.tokens) + about.num_mutated_inp_runtime_indices
    for place, result in enumerate(about.output_info, first):
        if result.output_type is torch_compat.OutputType.is_input and place < len(results):
            results[place] = writes.get(results[place], results[place])
    output.args = (tuple(results),)
