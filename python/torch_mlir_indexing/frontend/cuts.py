"""Slices of a dynamic dimension whose length the trace fixed, as it never thinks of 0 or 1.

`x[0]` and `x[:2]` are compiled for that length, and would reach outside a shorter tensor.
"""

from typing import Any

import torch
from torch.fx import Graph, Node

from ..manifest import Cut
from .shapes import expression_of

aten = torch.ops.aten


def fixed_cuts(graph: Graph) -> list[Cut]:
    found: list[Cut] = []
    for node in graph.nodes:
        if (cut := _cut(node)) and cut not in found:
            found.append(cut)
    return found


def _cut(node: Node) -> Cut | None:
    if node.target not in (aten.select.int, aten.slice.Tensor, aten.slice_scatter.default):
        return None
    given = dict(zip((argument.name for argument in node.target._schema.arguments), node.args))
    values: Any = {
        name: value.meta["val"] if isinstance(value, Node) else value
        for name, value in (given | dict(node.kwargs)).items()
    }
    dim = values.get("dim", 0)
    size = expression_of(values["self"].shape[dim])
    if node.target is aten.select.int:
        limits, length = [values["index"]], 1
    else:
        limits = [values.get("start"), values.get("end"), values.get("step", 1)]
        length = expression_of(values.get("src", node.meta["val"]).shape[dim])
    bounds = [*map(expression_of, limits)]
    is_known = all(new is not None or old is None for old, new in zip(limits, bounds))
    is_fixed = isinstance(size, str | list) and isinstance(length, int) and length > 0
    return [size, length, *bounds] if is_fixed and is_known else None
