"""Turns `as_strided` into `take` and `put`, with the strides that only the trace knows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ...errors import CompileError
from ...fx_nodes import arguments_of, line_of, packet, value_of
from ..graphs.aliasing import Aliases, share_storage

aten = torch.ops.aten


def has_strided_views(graph: Graph) -> bool:
    return any(packet(node) in (aten.as_strided, aten.unfold) for node in graph.nodes)


def prepare_strided_views(graph: Graph) -> None:
    """Rebase each `as_strided`, and check each `unfold`, while the graph has eager's strides."""
    aliases = Aliases(graph)
    for node in list(graph.nodes):
        if packet(node) is aten.as_strided:
            _address_the_base(graph, node, aliases)
        elif packet(node) is aten.unfold and aliases.is_written(node) and not _tiles(node):
            # Functionalization adds the windows up, into zeros.
            raise CompileError(
                f"{line_of(node)}unfold: cannot write through windows that overlap or leave "
                "gaps: write to the tensor itself, with an index"
            )


def _tiles(unfold: Node) -> bool:
    source, dim, size, step = map(value_of, unfold.args)
    length = source.shape[dim] if source.ndim else 1
    return statically_known_true(size == step) and statically_known_true(length % size == 0)


def _address_the_base(graph: Graph, node: Node, aliases: Aliases) -> None:
    """`as_strided` addresses the storage, so apply it to the tensor that is all of the storage."""
    given, view = arguments_of(node), node.meta["val"]
    base = node.all_input_nodes[0]
    for earlier in aliases.chain(base):
        if isinstance(earlier.meta["val"], Tensor) and share_storage(earlier, node):
            base = earlier
    whole = base.meta["val"]
    order = sorted(range(whole.ndim), key=lambda dim: -whole.stride(dim))
    offset = given["storage_offset"]
    if offset is None:
        offset = view.storage_offset()
    if whole.dtype is not view.dtype or isinstance(offset, torch.SymInt):
        raise CompileError(f"{line_of(node)}as_strided: cannot tell where this view starts")
    if not whole.is_contiguous():
        if aliases.is_written(base) or not whole.permute(order).is_contiguous():
            raise CompileError(f"{line_of(node)}as_strided: the tensor must be contiguous")
        with graph.inserting_before(node):
            base = graph.call_function(aten.permute.default, (base, order))
        base.meta.update(node.meta, val=whole.permute(order))
    node.args, node.kwargs = (base, given["size"], given["stride"], offset), {}


def _places(x: Tensor, size: Sequence[int], stride: Sequence[int], offset: Any = None) -> Tensor:
    """Return where each element of the view is in the flattened tensor."""
    if not x.is_contiguous():
        raise NotImplementedError("as_strided: the tensor must be contiguous")
    start: Any = 0 if offset is None else offset - x.storage_offset()
    end = start + sum((count - 1) * step for count, step in zip(size, stride))
    if 0 not in size and (start < 0 or end >= x.numel()):
        raise NotImplementedError("as_strided: the view reaches outside the tensor")
    places = torch.full([], start, dtype=torch.int64, device=x.device)
    for count, step in zip(size, stride):
        places = places[..., None] + torch.arange(count, device=x.device) * step
    return places


def read_strided(x: Tensor, *layout: Any) -> Any:
    return aten.take.default(x, _places(x, *layout))


def write_strided(x: Tensor, part: Tensor, *layout: Any) -> Any:
    return aten.put.default(x, _places(x, *layout), part.to(x.dtype))
