"""Sizes and strides of fake tensors. Nothing here adds a guard to the graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.proxy import GraphAppendingTracer

from ..torch_compat import PythonReferenceAnalysis, sympy_interp

_UNKNOWN_SIZE = 8


def are_same(ones: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two lists of sizes are equal in every call."""
    pairs = zip(ones, others)
    return len(ones) == len(others) and all(statically_known_true(a == b) for a, b in pairs)


def example_of(size: Any) -> int:
    """Return the size at trace time, or a made-up one if it depends on the data."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, _UNKNOWN_SIZE)))


def fixed(size: Any) -> int | None:
    """Return the size if it is static, and None if it is dynamic."""
    is_symbolic = isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    return None if is_symbolic else example_of(size)


def symbols_of(graph: Graph) -> dict[Any, Node]:
    """Return the graph's inputs that are dynamic sizes, by their symbols."""
    values = {node: node.meta.get("val") for node in graph.find_nodes(op="placeholder")}
    return {x.node.expr: node for node, x in values.items() if isinstance(x, torch.SymInt)}


def compute_size(graph: Graph, size: Any, node_of: Callable[[Any], Node]) -> Any:
    """Return a static size as it is, and add nodes that compute a dynamic one from its symbols."""
    if (number := fixed(size)) is not None:
        return number
    tracer, symbols = GraphAppendingTracer(graph), sorted(size.node.expr.free_symbols, key=str)
    known = {symbol: Proxy(node_of(symbol), tracer) for symbol in symbols}
    return sympy_interp(PythonReferenceAnalysis, known, size.node.expr).node


def dense_order(tensor: torch.Tensor) -> list[int] | None:
    """Return the permutation that makes the tensor contiguous, or None if there is none."""
    sizes, strides = ([*map(example_of, x)] for x in (tensor.shape, tensor.stride()))
    long = iter(sorted((d for d, n in enumerate(sizes) if n != 1), key=lambda d: -strides[d]))
    order = [dim if size == 1 or 0 in sizes else next(long) for dim, size in enumerate(sizes)]
    steps = [math.prod(sizes[later] for later in order[n + 1 :]) for n in range(len(order))]
    is_dense = 0 in sizes or all(sizes[d] == 1 or strides[d] == n for d, n in zip(order, steps))
    return order if is_dense else None


def permutation_of(value: Any) -> list[int] | None:
    """Return `dense_order`, unless the value is no tensor or is already contiguous."""
    order = dense_order(value) if isinstance(value, torch.Tensor) else None
    return order if order and order != sorted(order) else None


def as_passed(tensor: torch.Tensor) -> torch.Tensor:
    """Return a meta tensor with the strides and offset that a region's program will be given."""
    length = example_of(tensor.untyped_storage().nbytes()) // tensor.element_size()
    sizes, strides = ([*map(example_of, x)] for x in (tensor.shape, tensor.stride()))
    offset = example_of(tensor.storage_offset())
    # A size that depends on the data has a made-up example, which may not fit the storage's.
    length = max(length, offset + 1 + sum((n - 1) * step for n, step in zip(sizes, strides)))
    view = torch.empty(length, dtype=tensor.dtype, device="meta").as_strided(sizes, strides, offset)
    return view.permute(dense_order(tensor) or list(range(tensor.ndim)))


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def have_same_layout(one: torch.Tensor, other: torch.Tensor) -> bool:
    order = dense_order(one)
    return are_same(one.shape, other.shape) and order is not None and order == dense_order(other)
