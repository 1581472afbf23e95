"""Has Inductor compile a graph in which each of our regions is a custom op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.traceback import get_current_meta

from .. import torch_compat
from . import cuda_graphs, custom_ops, ops
from .autograd import prepare_forward
from .calls import region_call, warn_once
from .ops import aten, value_of
from .planning import Plan
from .region import Region
from .running import CompiledGraph, checked, plan_and_warn, with_calls
from .settings import Placement, Settings

# The nested graphs of these ops get regions too. Others, as in `flex_attention`, are one kernel.
_CONTROL_FLOW = ("cond", "while_loop", "invoke_subgraph")
# Each of these ops has its form that takes a 0-d tensor in place of a number.
_WITH_TENSORS = {
    aten.masked_fill.Scalar: aten.masked_fill.Tensor,
    aten.index_fill.int_Scalar: aten.index_fill.int_Tensor,
    aten.clamp.default: torch.clamp,
}


def is_used(graph: GraphModule, settings: Settings) -> bool:
    """Whether Inductor compiles this graph. If it is wanted and cannot run, that is said once."""
    placement = Placement.of(graph.graph, settings)
    if settings.inductor is None or not placement.shares_memory:
        return False
    if placement.device.type == "cuda" and not torch_compat.has_triton():
        return _do_without("Triton is not installed, or does not support this GPU")
    try:
        return placement.device.type != "cpu" or bool(torch_compat.get_cpp_compiler())
    except RuntimeError as error:
        return _do_without(ops.first_line(error))


def _do_without(reason: str) -> bool:
    warn_once(f"Inductor cannot run, so the ops between our regions are not fused: {reason}")
    return False


def through_inductor(
    graph: GraphModule, example_inputs: Sequence[Any], settings: Settings, compiler: Any = None
) -> Any:
    """`compiler`, if given, gets each functional graph in place of us and of Inductor."""
    # AOTAutograd's cache would skip the cutting of regions. Inductor's own cache comes after it.
    uncached = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    with torch_compat.inductor_config.patch(settings.inductor):
        table = _decompositions()
    compiler = compiler or functools.partial(_compile, settings, _has_own_gradients(graph))
    with torch_compat.aot_config.patch(uncached):
        return torch_compat.compile_fx(graph, example_inputs, compiler, settings.inductor, table)


def _has_own_gradients(graph: GraphModule) -> bool:
    """Whether the user's code may be in the backward graph, as by a `Function` or a custom op."""
    spaces = (getattr(node.target, "namespace", None) for node in graph.graph.nodes)
    return any(space not in (None, "aten") for space in spaces)


def _decompositions() -> dict[Any, Any]:
    """Return Inductor's decompositions, less those of the ops that regions need whole."""
    table = {
        op: decompose
        for op, decompose in torch_compat.inductor_decompositions().items()
        if getattr(op, "overloadpacket", op) not in (*ops.INDEXING, aten.logsumexp)
        if not ops.is_claimed(op)
    }
    for op, twin in _WITH_TENSORS.items():
        table[op] = functools.partial(_with_tensors, twin, table.get(op))
    return table | {aten.scatter.value: _scatter_number}


def _with_tensors(twin: Any, otherwise: Any, x: torch.Tensor, *args: Any) -> Any:
    """Turn a float that varies into a product, since for other uses Inductor recompiles."""
    if x.is_floating_point() and any(isinstance(arg, torch.SymFloat) for arg in args):
        is_number = [isinstance(arg, torch.SymFloat | float) for arg in args]
        return twin(x, *(x.new_ones(()) * a if n else a for a, n in zip(args, is_number)))
    return otherwise(x, *args) if otherwise else NotImplemented


def _scatter_number(x: torch.Tensor, dim: int, index: torch.Tensor, value: Any) -> Any:
    """Hide a user's scatter into a constant from the pattern of Inductor's that drops its check."""
    if get_current_meta().get("original_aten", aten.scatter.value) is not aten.scatter.value:
        return NotImplemented
    varies = isinstance(value, torch.SymFloat)
    element = (x.new_ones(()) * value).to(x.dtype) if varies else x.new_full((), value)
    return x.scatter(dim, index, element.expand(index.shape))


def _compile(
    settings: Settings, has_own_gradients: bool, module: GraphModule, inputs: Any, **options: Any
) -> Any:
    """Cut the regions out of a forward or a backward graph, and have Inductor compile the rest."""
    is_backward = options.get("is_backward", False)
    options.pop("get_decomp_fn", None)  # Our table has done its work, and would disable the cache.
    if not is_backward:
        prepare_forward(module)
    device, plans = Placement.of(module.graph, settings).device, list[Plan]()
    is_captured = cuda_graphs.is_used(options, device)
    rewritten = _rewritten(module, settings, is_captured, plans)
    programs = [*dict.fromkeys(program for planned in plans for program in planned.programs)]
    # A derivative's indices have passed the forward graph's checks, so the host need not wait.
    is_safe = (is_backward and not has_own_gradients) or all(map(cuda_graphs.cannot_fail, plans))
    wait: Callable[[], bool] | None = None
    if is_safe and device.type == "cuda":
        wait = lambda: False  # noqa: E731
    elif is_captured and len(plans) == 1:
        wait = cuda_graphs.add_signal(rewritten.graph, plans[0])
    rewritten.recompile()
    try:
        compiled = torch_compat.compile_fx_inner(rewritten, inputs, **options)
    except torch_compat.InductorFailure as error:
        _do_without(ops.first_line(error))
        return CompiledGraph(settings, module)
    if programs and device.type != "cpu":
        compiled.current_callable = checked(compiled.current_callable, programs, wait)
    return compiled


def _rewritten(
    module: GraphModule, settings: Settings, is_captured: bool, plans: list[Plan]
) -> GraphModule:
    """Return the graph with custom ops, and add its plan and its nested graphs' to `plans`."""
    planned = plan_and_warn(module, settings, uses_inductor=True)
    plans.append(planned)
    device = planned.placement.device

    def add_call(graph: Graph, region: Region, args: list[Node]) -> list[Node]:
        function = planned.functions.get(region)
        tensors = [x for node in (*region.inputs, *region.ops) for x in ops.tensors_of(node)]
        # A CUDA graph can hold neither a copy from the host nor a wait for a size.
        is_capturable = is_captured and cuda_graphs.can_capture(function)
        is_capturable &= region.has_input_on(device)
        is_capturable &= all(x.device == device and not free_unbacked_symbols(x) for x in tensors)
        run = function and (function.enqueue if is_capturable else function.chain)
        options = planned.placement.target, settings.compile_options, bool(run)
        call = region_call(region, run, device)
        return custom_ops.add_call(graph, region, args, call, options, is_capturable)

    graph = with_calls(planned, add_call)
    _decompose_the_rest(graph)
    rewritten = GraphModule(planned.module, graph)
    rewritten.meta.update(module.meta)
    for node in rewritten.graph.find_nodes(op="get_attr"):
        nested = getattr(rewritten, node.target, None)
        if not isinstance(nested, GraphModule):
            continue
        if all(getattr(user.target, "__name__", None) in _CONTROL_FLOW for user in node.users):
            setattr(rewritten, node.target, _rewritten(nested, settings, is_captured, plans))
        else:
            _decompose_the_rest(nested.graph)
            nested.recompile()
    return rewritten


def _decompose_the_rest(graph: Graph) -> None:
    """Apply the decompositions that were held back, to the ops that no region has taken."""
    table = torch_compat.inductor_decompositions()
    for node in list(graph.nodes):
        if node.target in table and ops.packet(node) in (*ops.INDEXING, aten.logsumexp):
            operands = node.all_input_nodes

            def call(*values: Any, node: Node = node) -> Any:
                known = dict(zip(node.all_input_nodes, values))
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                return node.target(*args, **kwargs)  # type: ignore[operator]

            with ops.tensors_of(node)[0].fake_mode:  # type: ignore[attr-defined]
                traced = torch_compat.trace_decomposed(call, [*map(value_of, operands)]).graph
            with graph.inserting_before(node):
                known = dict(zip(traced.find_nodes(op="placeholder"), operands))
                node.replace_all_uses_with(graph.graph_copy(traced, known))
            graph.erase_node(node)
