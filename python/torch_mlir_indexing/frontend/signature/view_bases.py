"""Makes a second form of a function, for arguments that are laid out as its examples are.

It takes each strided or unaligned argument as its *base*, the contiguous and aligned tensor that it
is a view of, and makes the view itself. Our kernels fold views into their addresses.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from ...manifest import ALIGNMENT, Base, Input
from .boundary import Boundary

aten = torch.ops.aten

_TO_THE_END = 2**63 - 1


def base_of(example: Any, spec: Input) -> Base | None:
    """Describe the example as slices and a permutation of a base, if it needs one and has one."""
    if not isinstance(example, torch.Tensor) or example.layout is not torch.strided:
        return None
    if example.is_complex() or not example.numel() or example.ndim != len(spec.shape):
        return None
    sizes, strides, offset = example.shape, example.stride(), int(example.storage_offset())
    is_static = [isinstance(size, int) for size in spec.shape]
    per_line = ALIGNMENT // example.element_size()
    if example.is_contiguous() and offset % per_line == 0:
        return None
    long = [dim for dim, size in enumerate(sizes) if size > 1 and strides[dim]]
    short = [dim for dim in range(example.ndim) if dim not in long]
    if any(not is_static[dim] or (spec.is_written and sizes[dim] > 1) for dim in short):
        return None
    rank = example.ndim
    base = Base(list(range(rank)), [1] * rank, [0] * rank, [1] * rank)
    outward, unit, gaps = sorted(long, key=strides.__getitem__), 1, 0
    for place, dim, outer in zip(reversed(long), outward, [*outward[1:], None]):
        step = strides[dim] // unit
        needed = (sizes[dim] - 1) * step + 1
        if outer is None:
            # The base reaches back to an aligned address, if a whole number of steps gets there.
            starts = range(min(per_line, offset // unit + 1))
            start = next((n for n in starts if (offset - n * unit) % per_line == 0), 0)
            room = start + needed
        else:
            room, rest = divmod(strides[outer], unit)
            if rest or room < needed or (room > sizes[dim] and not is_static[dim]):
                return None
            start = offset // unit % room if offset // unit % room + needed <= room else 0
        base.order[place], base.starts[place], base.steps[place] = dim, start, step
        base.sizes[place] = None if room == start + needed else room
        gaps += room > sizes[dim]
        offset, unit = offset - start * unit, unit * room
    base.lead = offset % per_line
    end = (offset + unit) * example.element_size()
    dynamic = is_static.count(False)
    # Only a plain chain of slices is sure to become one write, which leaves the gaps alone.
    may_write_gaps = spec.is_written and ((gaps and base.lead) or (gaps > 1 and dynamic))
    if end > example.untyped_storage().nbytes() or may_write_gaps or (base.lead and dynamic > 1):
        return None
    return base


def take_bases(graph: Graph, boundary: Boundary, examples: Sequence[Any]) -> Boundary | None:
    """Rewrite `graph` as the second form, and note that in the signature, if it needs one."""
    signature = boundary.signature
    for spec, example in zip(signature.inputs, examples):
        spec.base = base_of(example, spec) if spec.kind == "tensor" else None
    if not signature.has_bases:
        return None
    passed = zip((spec for spec in signature.inputs if spec.kind != "constant"), boundary.arguments)
    views = {node: _View(graph, node, spec.base) for spec, node in passed if spec.base}
    seen = {node: each.view for node, each in views.items()}
    second = Boundary(signature.on_bases(), literals=boundary.literals)
    second.arguments = [views[x].argument if x in views else x for x in boundary.arguments]
    second.results = [seen.get(node, node) for node in boundary.results]
    for node, final in boundary.writes.items():
        if node in views:
            second.writes[views[node].argument] = views[node].put_back(seen.get(final, final))
        else:
            second.writes[node] = seen.get(final, final)
    return second


class _View:
    """Replaces an argument by a view of its base, and can write the view back to that base."""

    def __init__(self, graph: Graph, node: Node, base: Base) -> None:
        self._graph, self._base, self._like = graph, base, node.meta["val"]
        sizes = list(self._like.shape)
        shape = base.shape(sizes)
        with graph.inserting_before(node):
            self.argument = graph.placeholder(f"{node.name}_base")
        self._describe(self.argument, [base.lead + math.prod(shape)] if base.lead else shape)
        self._undo: list[tuple[Any, Node, tuple[Any, ...]]] = []
        self.view = self.argument
        with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
            if base.lead:
                self._slice([math.prod(shape)], 0, base.lead, _TO_THE_END, 1)
                self._undo.append((aten.view.default, self.view, ([-1],)))
                fixed = [size if isinstance(size, int) else -1 for size in shape]
                self.view = self._call(shape, aten.view.default, self.view, fixed)
            for place, dim in enumerate(base.order):
                start, step, room = base.starts[place], base.steps[place], base.sizes[place]
                if start or step > 1 or room not in (None, 1):
                    end = _TO_THE_END if room is None else start + (sizes[dim] - 1) * step + 1
                    shape = [*shape[:place], sizes[dim], *shape[place + 1 :]]
                    self._slice(shape, place, start, end, step)
            if base.order != sorted(base.order):
                self._undo.append((aten.permute.default, self.view, (base.order,)))
                back = [base.order.index(dim) for dim in range(len(sizes))]
                shape = [shape[place] for place in back]
                self.view = self._call(shape, aten.permute.default, self.view, back)
            spread = [size if room == 1 else -1 for size, room in zip(sizes, base.sizes)]
            if any(size > 1 for size in spread):
                self.view = self._call(sizes, aten.expand.default, self.view, spread)
        node.replace_all_uses_with(self.view)

    def put_back(self, contents: Node) -> Node:
        with self._graph.inserting_before(self._graph.output_node()):
            for op, outer, operands in reversed(self._undo):
                tensors = (outer, contents) if op is aten.slice_scatter.default else (contents,)
                contents = self._call(outer.meta["val"].shape, op, *tensors, *operands)
        return contents

    def _slice(self, shape: Sequence[Any], *operands: int) -> None:
        self._undo.append((aten.slice_scatter.default, self.view, operands))
        self.view = self._call(shape, aten.slice.Tensor, self.view, *operands)

    def _call(self, shape: Sequence[Any], op: Any, *operands: Any) -> Node:
        return self._describe(self._graph.call_function(op, operands), shape)

    def _describe(self, node: Node, shape: Sequence[Any]) -> Node:
        with self._like.fake_mode:
            node.meta["val"] = self._like.new_empty(shape)
        return node
