"""Classifies the nodes of a functional graph by their ops."""

import operator
from typing import Any

import torch
from torch.fx import Node

from ..passes.patterns.registry import claimed
from ..torch_compat import OpOverload
from . import layouts

aten, prims = torch.ops.aten, torch.ops.prims
# The functional form of a custom op that writes its arguments.
FUNCTIONALIZED = torch.ops.higher_order.auto_functionalized_v2
ON_HOST = "tmi_on_host"  # A key of `node.meta`: PyTorch repeats a write that the device has made.


def _packets(names: str) -> frozenset[Any]:
    return frozenset(getattr(aten, name) for name in names.split())


# Regions grow from these ops.
INDEXING = _packets(
    "index index_select gather take embedding index_put _index_put_impl index_copy index_add "
    "index_reduce index_fill put scatter scatter_add scatter_reduce masked_select masked_scatter "
    "nonzero nonzero_static _embedding_bag _embedding_bag_forward_only _embedding_bag_backward "
    "_embedding_bag_per_sample_weights_backward embedding_renorm embedding_dense_backward "
    "bincount histc sort topk kthvalue cumsum searchsorted bucketize isin repeat_interleave "
    "segment_reduce _unique _unique2 unique_dim unique_consecutive"
)
# These check no index. Inductor fuses them well, so regions grow from them only without it.
UNCHECKED = _packets("masked_fill argmax argmin _unsafe_index _unsafe_index_put")
# Inductor decomposes the ops with these words in their names into indexing ops, with indices that
# need no check.
_MAKE_INDICES = ("roll", "loss_backward", "loss2d_backward", "sampler", "2col", "unfold", "_pool")
RESHAPES = _packets("view _unsafe_view")
# Our kernels fold these views into their addresses.
VIEWS = RESHAPES | _packets(
    "alias detach expand permute select slice squeeze t transpose unsqueeze"
)
# Functionalization turns a write through a view into one of these.
VIEW_WRITES = _packets("slice_scatter select_scatter")
RANGES = frozenset([aten.arange, prims.iota])
# Each fill has its element here: a number, or the name of the operand that gives it.
FILLS: dict[Any, Any] = {
    **dict.fromkeys(_packets("zeros zeros_like new_zeros empty empty_like new_empty"), 0),
    **dict.fromkeys(_packets("ones ones_like new_ones"), 1),
    **dict.fromkeys(_packets("full full_like new_full"), "fill_value"),
    aten.scalar_tensor: "s",
}
# These take a 0-d tensor in place of a number.
TAKE_TENSORS = _packets(
    "add sub rsub mul div pow eq ne lt le gt ge clamp clamp_min clamp_max masked_fill index_fill"
)
# A region takes in the ops below; for a `programs` folder of the first format, only the first set.
SIMPLE_ELEMENTWISE = _packets(
    "add sub rsub mul div neg abs floor_divide remainder minimum maximum clamp clamp_min clamp_max "
    "eq ne lt le gt ge logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not "
    "where relu leaky_relu exp _to_copy clone copy"
)
ELEMENTWISE = SIMPLE_ELEMENTWISE | {prims.convert_element_type}
ELEMENTWISE |= _packets(
    "floor ceil trunc round fmod reciprocal sqrt rsqrt pow log sigmoid tanh sin cos repeat "
    "bitwise_xor bitwise_left_shift bitwise_right_shift __lshift__ __rshift__"
)
REDUCTIONS = _packets("sum mean prod amax amin argmax argmin logsumexp")


def packet(node: Node) -> Any:
    return node.target.overloadpacket if isinstance(node.target, OpOverload) else None


def value_of(node: Node) -> Any:
    """Return the node's fake tensor or symbolic number."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = value_of(node)
    values = value if isinstance(value, tuple | list) else [value]
    return [item for item in values if isinstance(item, torch.Tensor)]


def size_of(node: Node) -> int:
    """Return the number of elements in the node's tensors at trace time."""
    return sum(layouts.example_of(x.numel()) for x in tensors_of(node))


def operand(node: Node, name: str) -> Any:
    assert isinstance(node.target, OpOverload)
    names = [argument.name for argument in node.target._schema.arguments]
    return (dict(zip(names, node.args)) | dict(node.kwargs)).get(name)


def first_operand(node: Node) -> Node:
    assert isinstance(node.args[0], Node)
    return node.args[0]


def op_of(node: Node) -> Any:
    return node.args[0] if node.target is FUNCTIONALIZED else node.target


def is_claimed(op: Any) -> bool:
    """Whether a user has registered a pattern for this op."""
    return isinstance(op, OpOverload) and not claimed().isdisjoint([op.name(), op._schema.name])


def is_indexing(node: Node) -> bool:
    """Whether a region must run it. The reads that Inductor makes of `roll`, say, do not count."""
    if is_claimed(op_of(node)):
        return True
    written_as = str(node.meta.get("original_aten"))
    return packet(node) in INDEXING and not any(word in written_as for word in _MAKE_INDICES)


def in_place_twin(node: Node) -> Any:
    """Return the op that leaves this one's result in its first operand, if there is one."""
    if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
        return None
    twins = getattr(aten, f"{packet(node).__name__}_", None)
    twin = getattr(twins, node.target._overloadname, None)
    if twin is None or torch.Tag.inplace_view in twin.tags:
        return None
    own, its = ([a.name for a in op._schema.arguments] for op in (node.target, twin))
    return twin if own == its else None


def updated_operand(node: Node) -> Node | None:
    """If the result is an operand with a part of it changed, return that operand."""
    if node.target is operator.getitem and first_operand(node).target is FUNCTIONALIZED:
        call: Any = first_operand(node)
        written = dict(enumerate(reversed(call.kwargs["_all_bases"]), 1))  # They are returned last.
        return written.get(len(value_of(call)) - node.args[1])  # type: ignore[operator, arg-type]
    is_write = packet(node) in INDEXING | UNCHECKED and in_place_twin(node)
    if not (is_write or packet(node) in VIEW_WRITES) or not is_tensor(node):
        return None
    old = first_operand(node)
    return old if value_of(node).dtype is value_of(old).dtype else None


def is_input_write(node: Node) -> bool:
    """Whether it is the `copy_` with which AOTAutograd gives a written input its new contents."""
    return node.target is aten.copy_.default and first_operand(node).op == "placeholder"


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


def line_of(node: Node) -> tuple[str, int] | None:
    """Return the innermost file and line of the user's code that made the node."""
    for text in reversed((node.stack_trace or "").splitlines()):
        name, found, rest = text.strip().removeprefix('File "').partition('", line ')
        if found and (number := rest.partition(",")[0]).isdigit():
            return name, int(number)
    return None
