"""Has Inductor compile a graph in which each of our regions is a custom op."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import resolve_unbacked_bindings
from torch.library import fallthrough_kernel, get_ctx, register_fake

from .. import torch_compat
from ..fx_nodes import is_tensor, library, tensors_of, value_of
from . import cuda_graphs, layouts, ops, planning
from .calls import OpByOp, checked, packed, region_call, with_calls
from .planning import Split
from .region import Region
from .settings import NO_INDUCTOR, Settings

# The nested graphs of these ops get regions too. Others, as in `flex_attention`, are one kernel.
_CONTROL_FLOW = ("cond", "while_loop", "invoke_subgraph")


def compile_with_inductor(
    settings: Settings, module: GraphModule, inputs: Any, **options: Any
) -> Any:
    """Cut the regions out of a forward or a backward graph, and have Inductor compile the rest."""
    options.pop("get_decomp_fn", None)  # Our table has done its work, and would disable the cache.
    device, splits = settings.device, [planning.plan(module, settings)]
    has_signal = cuda_graphs.needs_signal(splits[0], bool(options["cudagraphs"]))
    rewritten = _with_custom_ops(module, has_signal, splits)
    # A derivative's indices have passed the forward graph's checks, so the host need not wait.
    is_safe = options.get("is_backward") and not settings.has_custom_gradients
    wait = None
    if device.type == "cuda" and (is_safe or all(map(cuda_graphs.cannot_fail, splits))):
        wait = lambda: False  # noqa: E731
    elif has_signal and len(splits) == 1:
        wait = cuda_graphs.add_signal(rewritten.graph, splits[0])
        rewritten.recompile()
    try:
        compiled = torch_compat.compile_fx_inner(rewritten, inputs, **options)
    except torch_compat.InductorFailure as error:
        ops.warn_once(f"{NO_INDUCTOR}: {ops.first_line(error)}")
        return OpByOp(replace(settings, inductor=None), module)
    programs = [*dict.fromkeys(program for split in splits for program in split.programs)]
    if programs and device.type != "cpu":
        compiled.current_callable = checked(compiled.current_callable, programs, wait)
    return compiled


def _with_custom_ops(module: GraphModule, has_signal: bool, splits: list[Split]) -> GraphModule:
    """Return the graph for the last of `splits`, and add its nested graphs' splits to them."""
    graph = with_calls(splits[-1], partial(_add_call, splits[-1], has_signal))
    rewritten = GraphModule(module, graph)
    rewritten.meta.update(module.meta)
    _decompose_the_rest(rewritten)
    for node in rewritten.graph.find_nodes(op="get_attr"):
        if not isinstance(nested := getattr(rewritten, node.target, None), GraphModule):
            continue
        if all(getattr(user.target, "__name__", None) in _CONTROL_FLOW for user in node.users):
            splits.append(planning.plan(nested, splits[0].settings))
            setattr(rewritten, node.target, _with_custom_ops(nested, has_signal, splits))
        else:
            _decompose_the_rest(nested)
    return rewritten


def _decompose_the_rest(module: GraphModule) -> None:
    """Apply the decompositions that were held back, to the ops that no region has taken."""

    def call(node: Any, *values: Any) -> Any:
        known = dict(zip(node.all_input_nodes, values))
        args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
        return node.target(*args, **kwargs)

    graph, table = module.graph, torch_compat.inductor_decompositions()
    for node in [n for n in graph.nodes if n.target in table and ops.is_kept_whole(n.target)]:
        values = [*map(value_of, node.all_input_nodes)]
        with tensors_of(node)[0].fake_mode, graph.inserting_before(node):  # type: ignore[attr-defined]
            traced = torch_compat.trace_decomposed(partial(call, node), values).graph
            known = dict(zip(traced.find_nodes(op="placeholder"), node.all_input_nodes))
            node.replace_all_uses_with(graph.graph_copy(traced, known))
        graph.erase_node(node)
    module.recompile()


def _add_call(split: Split, has_signal: bool, graph: Graph, region: Region, args: Any) -> Any:
    """Return nodes for the region's results, and then for the new contents of what it writes."""
    function, settings, device = split.functions.get(region), split.settings, split.settings.device
    is_captured = has_signal and cuda_graphs.can_capture(region, function, device)
    # The name depends on the region alone, so Inductor's cached code finds it in another process.
    tensors = tensors_of(*region.inputs, *region.returned)
    about = settings.target, settings.compile_options, bool(function), is_captured
    key = region.key([about, *((x.shape, x.stride(), x.device) for x in tensors)])
    op, new_sizes = _custom_op(key, region, is_captured), _new_sizes(region)
    # Of layers that are alike, the host waits for the last. The signal stands in for early checks.
    is_last = not any(f == function for r, f in split.functions.items() if r.ops > region.ops)
    marks = cuda_graphs.early_limits(region) is None if has_signal else is_last
    run = function and partial(function.chain, marks=marks)
    op.run = region_call(region, run, device)
    op.fake = partial(_fake_results, [*map(value_of, region.returned)], new_sizes)

    count, written = len(region.returned), [*map(region.inputs.index, region.written)]
    if written:  # Inductor makes this functional form write in place, or else gives it a copy.
        named: dict[str, Any] = {f"a{n}": arg for n, arg in enumerate(args) if n not in written}
        named |= {f"_a{place}_base_index": n for n, place in enumerate(written)}
        named["_all_bases"] = [args[place] for place in written]
        node = graph.call_function(ops.FUNCTIONALIZED, (op,), named)
        places = [*range(count), *range(count or 1, (count or 1) + len(written))]
    else:
        node, places = graph.call_function(op, tuple(args)), [*range(count)] * (count > 1)
    node.stack_trace = region.ops[0].stack_trace
    node.meta["unbacked_bindings"] = new_sizes
    results = [graph.call_function(operator.getitem, (node, n)) for n in places] or [node]
    for result, original in zip(results, (*region.returned, *region.written)):
        result.meta["val"] = value_of(original)
    return results


def _custom_op(name: str, region: Region, is_captured: bool) -> Any:
    """Return the region's custom op, defined on first use. The caller sets `run` and `fake`."""

    def kind_of(n: int, node: Node) -> str:
        number = "float" if isinstance(value_of(node), torch.SymFloat) else "SymInt"
        tensor = f"Tensor(w{n}!)" if node in region.written else "Tensor"
        return tensor if is_tensor(node) else number

    if hasattr(namespace := torch.ops.torch_mlir_indexing, name):
        return getattr(namespace, name).default
    parameters = ", ".join(f"{kind_of(n, node)} a{n}" for n, node in enumerate(region.inputs))
    results = ", ".join(["Tensor"] * len(region.returned))
    tags = [] if is_captured else [torch.Tag.cudagraph_unsafe]
    library.define(f"{name}({parameters}) -> ({results})", tags=tags)
    op = getattr(namespace, name).default
    library.impl(name, lambda *args: op.run(*args), "CompositeExplicitAutograd")
    library.impl(name, fallthrough_kernel, "Autograd")
    register_fake(op, lambda *_, **__: packed(op.fake()))
    torch_compat.make_fallback(op, _store_once, warn=False)
    torch_compat.custom_codegens[f"torch.ops.{op}"] = torch_compat.CustomCodegen(_call_run)
    return op


def _store_once(node: Node, *args: Any, **kwargs: Any) -> Any:
    """Store a call's operands for all their readers. Inductor would make a copy for each call."""
    for arg in (*args, *kwargs.values()):
        if isinstance(arg, torch_compat.TensorBox):
            arg.realize()
    return torch_compat.constrain_to_fx_strides(node, *args, **kwargs)


def _call_run(kernel: Any, write_line: Callable[[str], None]) -> None:
    """Have Inductor's code call the op's `run`, since the dispatcher costs as much as a launch."""
    arguments = ", ".join(kernel.codegen_args())
    write_line(f"{kernel.get_name()} = {kernel.python_kernel_name}.run({arguments})")


def _new_sizes(region: Region) -> Any:
    """Find the sizes that the region's data decide, each with its place in the results."""
    first, results = region.ops[0], packed([*map(value_of, region.returned)])
    shape_env = tensors_of(first)[0].fake_mode.shape_env  # type: ignore[attr-defined]
    bound = resolve_unbacked_bindings(shape_env, first.meta.get("unbacked_bindings")) or {}
    options = {"shape_env": shape_env, "pending": {*bound}, "simplify": True}
    return bound and torch_compat.paths_of_symbols(results, (), **options)


def _fake_results(values: list[torch.Tensor], new_sizes: dict[Any, Any]) -> list[torch.Tensor]:
    fresh = {symbol: get_ctx().new_dynamic_size() for symbol in new_sizes}

    def like(x: Any) -> torch.Tensor:
        if (order := layouts.dense_order(x)) is not None and not fresh:
            return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
        shape = [fresh.get(n.node.expr, n) if isinstance(n, torch.SymInt) else n for n in x.shape]
        dims = order or list(range(x.ndim))
        return torch.empty_permuted(shape, dims, dtype=x.dtype, device=x.device)

    return [like(x) for x in values]
