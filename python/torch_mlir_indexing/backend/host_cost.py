"""Makes PyTorch's share of a graph cheap for the host, which bounds a step of small kernels.

A functional graph has twice the ops of its source, most of them views, and `torch.ops` takes a few
microseconds longer for each than PyTorch's own bindings do.
"""

from typing import Any

import torch
from torch._C._dynamo.guards import _reinterpret_tensor  # type: ignore[attr-defined]
from torch.fx import Node

from . import layouts, ops
from .ops import aten, packet, value_of

_MAX_KEPT_BYTES = 1 << 18
_PRODUCTS = (aten.mm, aten.bmm, aten.addmm)
# Their bindings take the operands of every overload as they stand.
_METHODS = (
    "view permute transpose t select unsqueeze expand mm bmm addmm add sub mul neg relu rsqrt "
    "eq ne lt le gt ge add_ sub_ mul_ neg_ relu_ rsqrt_ addmm_"
)
_BINDINGS: dict[Any, Any] = {
    **{getattr(aten, name): getattr(torch._C.TensorBase, name) for name in _METHODS.split()},
    **{getattr(aten, name): getattr(torch._C._nn, name) for name in ("silu", "silu_")},
    aten._unsafe_view: torch._C.TensorBase.view,
}


def binding_of(target: Any, node: Node) -> Any:
    """The quickest way to call `target` with the operands of `node`."""
    found = _BINDINGS.get(getattr(target, "overloadpacket", None))
    if found and node.args and isinstance(node.args[0], Node) and ops.is_tensor(node.args[0]):
        return found
    return target


def is_constant(node: Node) -> bool:
    """A small fill or range, which can be made once."""
    if packet(node) not in (*ops.FILLS, aten.arange) or node.all_input_nodes:
        return False
    return "empty" not in packet(node).__name__ and value_of(node).nbytes <= _MAX_KEPT_BYTES


def has_known_strides(node: Node) -> bool:
    """The strides of other results are only what PyTorch's shape rules predict."""
    return packet(node) in _PRODUCTS


def one_view(node: Node, trusted: set[Node]) -> tuple[Any, Node, tuple[Any, ...]] | None:
    """A function, a tensor and further operands that make a chain of views in one step."""
    base = node
    while packet(base) in ops.VIEWS and packet(base) is not aten.detach:
        base = ops.first_operand(base)
    if base is node or base not in trusted:
        return None
    view, whole = value_of(node), value_of(base)
    if view.dtype is not whole.dtype or view.is_complex() or whole.layout is not torch.strided:
        return None
    numbers = [*view.shape, *view.stride(), view.storage_offset(), whole.storage_offset()]
    *layout, start, origin = fixed = [*map(layouts.fixed, numbers)]
    if None in fixed or start is None or origin is None:
        return None
    sizes, strides = tuple(layout[: view.ndim]), tuple(layout[view.ndim :])
    return _reinterpret_tensor, base, (sizes, strides, start - origin)
