"""Classifies the nodes of a functional graph by their ops.

A node is *free* if it costs nothing to repeat: a view, a fill, a range or a size. It belongs to no
region. Each region that needs it makes its own copy, and so does PyTorch.
"""

import operator
import warnings
from typing import Any

import torch
from torch.fx import Node

from ..fx_nodes import node_arg, packet, place_of, tensors_of, value_of
from ..passes.patterns.registry import claimed
from ..torch_compat import OpOverload
from . import layouts

aten, prims = torch.ops.aten, torch.ops.prims
# The functional form of a custom op that writes its arguments.
FUNCTIONALIZED = torch.ops.higher_order.auto_functionalized_v2
# Keys of `node.meta`. The second marks a write of the device's that PyTorch repeats.
FREE, ON_HOST = "tmi_free", "tmi_on_host"
_warned: set[str] = set()


def packets(names: str) -> frozenset[Any]:
    return frozenset(getattr(aten, name) for name in names.split())


# These give their first operand with a part changed, and each has a form that works in place.
WRITES = packets(
    "index_put _index_put_impl index_copy index_add index_reduce index_fill put scatter cumsum "
    "scatter_add scatter_reduce masked_scatter masked_fill embedding_renorm"
)
# Regions grow from these ops.
INDEXING = (WRITES - {aten.masked_fill}) | packets(
    "index index_select gather take embedding masked_select nonzero nonzero_static _embedding_bag "
    "_embedding_bag_forward_only _embedding_bag_backward embedding_dense_backward bincount histc "
    "_embedding_bag_per_sample_weights_backward sort topk kthvalue searchsorted bucketize isin "
    "repeat_interleave segment_reduce _unique _unique2 unique_dim unique_consecutive"
)
# These check no index. Inductor fuses them well, so regions grow from them only without it.
UNCHECKED = packets("masked_fill argmax argmin _unsafe_index _unsafe_index_put")
# Inductor decomposes the ops with these words in their names into indexing ops, with indices that
# need no check.
_MAKE_INDICES = ("roll", "loss_backward", "loss2d_backward", "sampler", "2col", "unfold", "_pool")
RESHAPES = packets("view _unsafe_view")
# Our kernels fold these views into their addresses.
VIEWS = RESHAPES | packets("alias detach expand permute select slice squeeze t transpose unsqueeze")
# Functionalization turns a write through a view into one of these.
VIEW_WRITES = packets("slice_scatter select_scatter")
RANGES = frozenset([aten.arange, prims.iota])
FILLS = packets("full empty")  # The others are canonicalized to these.
# A region takes in the ops below; for a `programs` folder of the first format, only the first set.
SIMPLE_ELEMENTWISE = packets(
    "add sub rsub mul div neg abs floor_divide remainder minimum maximum clamp clamp_min clamp_max "
    "eq ne lt le gt ge logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not "
    "where relu leaky_relu exp _to_copy clone copy"
)
ELEMENTWISE = SIMPLE_ELEMENTWISE | {prims.convert_element_type}
ELEMENTWISE |= packets(
    "floor ceil trunc round fmod reciprocal sqrt rsqrt pow log sigmoid tanh sin cos repeat "
    "bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__"
)
REDUCTIONS = packets("sum mean prod amax amin argmax argmin logsumexp")


def size_of(node: Node) -> int:
    """Return the number of elements in the node's tensors at trace time."""
    return sum(layouts.example_of(x.numel()) for x in tensors_of(node))


def op_of(node: Node) -> Any:
    return node.args[0] if node.target is FUNCTIONALIZED else node.target


def is_free(node: Node) -> bool:
    return bool(node.meta.get(FREE))


def base_of(node: Node) -> Node:
    """Return the tensor at the start of a chain of free views."""
    return base_of(node_arg(node)) if is_free(node) and packet(node) in VIEWS else node


def sources_of(node: Node) -> list[Node]:
    """Return the operands of `node`, looking through free views and ranges."""
    operands = node.all_input_nodes if not is_free(node) or packet(node) in VIEWS | RANGES else []
    return [source for x in operands for source in (sources_of(x) if is_free(x) else [x])]


def is_claimed(op: Any) -> bool:
    """Whether a user has registered a pattern for this op."""
    return isinstance(op, OpOverload) and not claimed().isdisjoint([op.name(), op._schema.name])


def is_kept_whole(op: Any) -> bool:
    """Whether Inductor must not decompose this op before the regions are cut."""
    return getattr(op, "overloadpacket", op) in (*INDEXING, aten.logsumexp) or is_claimed(op)


def is_indexing(node: Node) -> bool:
    """Whether a region must run it. The reads that Inductor makes of `roll`, say, do not count."""
    if is_claimed(op_of(node)):
        return True
    written_as = str(node.meta.get("original_aten"))
    return packet(node) in INDEXING and not any(word in written_as for word in _MAKE_INDICES)


def updated_operand(node: Node) -> Node | None:
    """If the result is an operand with a part of it changed, return that operand."""
    if node.target is operator.getitem and node_arg(node).target is FUNCTIONALIZED:
        call: Any = node_arg(node)
        written = dict(enumerate(reversed(call.kwargs["_all_bases"]), 1))  # They are returned last.
        return written.get(len(value_of(call)) - node.args[1])  # type: ignore[operator, arg-type]
    old = node_arg(node) if packet(node) in WRITES | VIEW_WRITES else None
    return old if old and value_of(node).dtype is value_of(old).dtype else None


def is_input_write(node: Node) -> bool:
    """Whether it is the `copy_` with which AOTAutograd gives a written input its new contents."""
    return node.target is aten.copy_.default and node_arg(node).op == "placeholder"


def has_effect(node: Node) -> bool:
    """Whether it must keep its order: a write, a check, a random op or a nested graph."""
    if node.op != "call_function" or node.target in (operator.getitem, FUNCTIONALIZED):
        return False
    if not isinstance(node.target, OpOverload):
        return bool(tensors_of(node)) or node.is_impure()
    is_check = not node.target._schema.returns
    return is_check or node.is_impure() or torch.Tag.nondeterministic_seeded in node.target.tags


def first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0][:300]


def warn_once(message: str, node: Node | None = None) -> None:
    """Warn at the user's line for `node`, the first time that a process has this message."""
    if message not in _warned:
        _warned.add(message)
        file, line = (node and place_of(node)) or (__file__, 0)
        warnings.warn_explicit(message, UserWarning, file, line)
