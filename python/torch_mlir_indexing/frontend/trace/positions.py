"""Traces views at a position that a tensor holds: `x[i]` with a 0-d `i`, `x[i.item()]`, `narrow`.

ATen has no such view. So it is traced as a *marked slice* at the start of the dimension, whose
arguments hold a serial number. Once the graph is functional, `resolve_positions` turns marked
slices into `index` and `index_put`, which obey `bounds`.
"""

from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import has_side_effect

from ...fx_nodes import arguments_of, define_op

aten = torch.ops.aten

_FIRST_STEP = 7_340_033  # The mark for one element. No real slice of one has such a step.
_FIRST_START = -(1 << 61)  # The mark for several elements. As a start, it is clamped to 0.

# Keeps the indices of a marked slice in the graph, where nothing else uses them.
_NOTE = has_side_effect(
    define_op("note(Tensor indices, int mark) -> ()", lambda *_: None, lambda *_: None)
)


def is_read_from_a_tensor(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and bool(free_unbacked_symbols(number))


class Positions:
    """Makes the marked slices of one trace."""

    def __init__(self) -> None:
        self._serial = 0
        self._items: dict[Any, Tensor] = {}

    def remember(self, number: Any, source: Tensor) -> None:
        """Note that `number` is `source.item()`, so that a call need not wait to read it."""
        if isinstance(number, torch.SymInt):
            self._items[number.node.expr] = source.long().reshape([]).clone()

    def as_tensor(self, position: Any, device: torch.device) -> Tensor:
        if isinstance(position, Tensor):
            return position.long().reshape([])
        offset, rest = position.node.expr.as_coeff_Add()
        if rest in self._items:
            return self._items[rest] + int(offset) if offset else self._items[rest]
        return torch.full([], position, dtype=torch.int64, device=device)

    def select(self, x: Tensor, dim: int, position: Tensor) -> Any:
        self._serial += 1
        step = _FIRST_STEP + self._serial
        _NOTE(position.long().view(1).clone(), step)
        return aten.slice.Tensor(x, dim, 0, 1, step).squeeze(dim)

    def narrow(self, x: Tensor, dim: int, start: Tensor, length: int, *, as_slice: bool) -> Any:
        """Trace `narrow`, or a slice, which from a negative start cannot reach the end."""
        self._serial += 1
        mark, size = _FIRST_START - self._serial, x.shape[dim]
        indices = start + torch.arange(length, device=x.device)
        beyond = indices + int(as_slice)
        _NOTE(torch.where((start < 0) & (beyond >= 0), beyond + size, indices), mark)
        is_dynamic = isinstance(size, torch.SymInt)
        with size.node.shape_env.suppress_guards() if is_dynamic else nullcontext():  # type: ignore[attr-defined]
            return aten.slice.Tensor(x, dim, mark, length)


def resolve_positions(traced: Graph, graph: Graph) -> None:
    """Turn the marked slices in `graph`, the functional form of `traced`, into index ops."""
    before, after = (len(g.find_nodes(op="call_function", target=_NOTE)) for g in (traced, graph))
    assert after >= before, "functionalization dropped the position of a view"
    noted: dict[int, Node] = {}
    for node in list(graph.nodes):
        if node.target is _NOTE:
            noted[arguments_of(node)["mark"]] = node.all_input_nodes[0]
            graph.erase_node(node)
        elif node.target in (aten.slice.Tensor, aten.slice_scatter.default):
            given = arguments_of(node)
            numbers = [given[key] for key in ("start", "step") if type(given[key]) is int]
            if mark := next((number for number in numbers if number in noted), 0):
                where = [None] * given["dim"] + [noted[mark]]
                values = [given["src"]] if "src" in given else []
                node.target = aten.index_put.default if values else aten.index.Tensor
                node.args, node.kwargs = (given["self"], where, *values), {}
