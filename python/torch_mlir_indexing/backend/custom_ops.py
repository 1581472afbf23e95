"""Registers a region as a custom op, and adds its call to a graph that Inductor will compile."""

import hashlib
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import CallMethodKey, resolve_unbacked_bindings

from ..torch_compat import pytree
from . import layouts, ops
from .calls import Call
from .ops import value_of
from .region import Region

library = torch.library.Library("torch_mlir_indexing", "FRAGMENT")  # type: ignore[no-untyped-call]
_calls: dict[str, Call] = {}
_fakes: dict[str, Callable[[], Any]] = {}  # Each op's fake results, in the graph being compiled.


def add_call(
    graph: Graph, region: Region, args: list[Node], call: Call, options: Any, is_capturable: bool
) -> list[Node]:
    """Return nodes for the region's results, and then for the new contents of what it writes."""
    returned, new_sizes = [*map(value_of, region.returned)], _new_sizes(region)
    written = [region.inputs.index(node) for node in region.written]
    # The name depends on the region alone, so Inductor's cached code finds it in another process.
    tensors = [x for node in (*region.inputs, *region.returned) for x in ops.tensors_of(node)]
    about = region.key(options), is_capturable, [(x.shape, x.stride(), x.device) for x in tensors]
    name = f"region_{hashlib.sha256(repr(about).encode()).hexdigest()[:20]}"
    if name not in _fakes:
        _define(name, region, is_capturable)
    _calls[name] = call
    _fakes[name] = lambda: _packed(_fake_results(returned, new_sizes))
    op, count = getattr(torch.ops.torch_mlir_indexing, name).default, len(returned)

    if written:  # Inductor makes this functional form write in place, or else gives it a copy.
        named: dict[str, Any] = {f"a{n}": arg for n, arg in enumerate(args) if n not in written}
        named |= {f"_a{place}_base_index": n for n, place in enumerate(written)}
        named["_all_bases"] = [args[place] for place in written]
        node = graph.call_function(ops.FUNCTIONALIZED, (op,), named)
        places = [*range(count), *range(count or 1, (count or 1) + len(written))]
    else:
        node, places = graph.call_function(op, tuple(args)), [*range(count)] * (count > 1)
    node.meta.update(region=region, stack_trace=region.ops[0].stack_trace)
    node.meta["unbacked_bindings"] = {
        symbol: (*[pytree.SequenceKey(place)] * bool(places), CallMethodKey("size"), dim)
        for symbol, (place, dim) in new_sizes.items()
    }
    results = [graph.call_function(operator.getitem, (node, n)) for n in places] or [node]
    for result, original in zip(results, (*region.returned, *region.written)):
        result.meta["val"] = value_of(original)
    return results


def _define(name: str, region: Region, is_capturable: bool) -> None:
    def parameter(n: int, node: Node) -> str:
        number = "float" if isinstance(value_of(node), torch.SymFloat) else "SymInt"
        tensor = f"Tensor(w{n}!)" if node in region.written else "Tensor"
        return f"{tensor if ops.is_tensor(node) else number} a{n}"

    parameters = ", ".join(parameter(*pair) for pair in enumerate(region.inputs))
    tags = [torch.Tag.needs_fixed_stride_order, *[torch.Tag.cudagraph_unsafe] * (not is_capturable)]
    results = ", ".join(["Tensor"] * len(region.returned))
    library.define(f"{name}({parameters}) -> ({results})", tags=tags)  # type: ignore[no-untyped-call]
    library.impl(name, lambda *args: _packed(_calls[name](*args)), "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(
        f"{library.ns}::{name}", lambda *_, **__: _fakes[name](), lib=library
    )


def _packed(results: Any) -> Any:
    return results[0] if len(results) == 1 else tuple(results) or None


def _new_sizes(region: Region) -> dict[Any, tuple[int, Any]]:
    """Find the sizes that the region's data decide, each with a result and a dimension."""
    first = region.ops[0]
    shape_env = ops.tensors_of(first)[0].fake_mode.shape_env  # type: ignore[attr-defined]
    bound = resolve_unbacked_bindings(shape_env, first.meta.get("unbacked_bindings")) or {}
    return {
        size.node.expr: (place, pytree.SequenceKey(dim))
        for place, node in enumerate(region.returned)
        for dim, size in enumerate(value_of(node).shape)
        if isinstance(size, torch.SymInt) and size.node.expr in bound
    }


def _fake_results(values: list[torch.Tensor], new_sizes: dict[Any, Any]) -> list[torch.Tensor]:
    fresh = {symbol: torch.library.get_ctx().new_dynamic_size() for symbol in new_sizes}

    def like(x: torch.Tensor) -> torch.Tensor:
        shape = [fresh.get(n.node.expr, n) if isinstance(n, torch.SymInt) else n for n in x.shape]
        order = layouts.dense_order(x)
        if order is not None and not fresh:
            return torch.empty_strided(shape, x.stride(), dtype=x.dtype, device=x.device)
        return torch.empty_permuted(
            shape, order or [*range(x.ndim)], dtype=x.dtype, device=x.device
        )

    return [like(x) for x in values]
