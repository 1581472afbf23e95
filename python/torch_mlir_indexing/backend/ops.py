"""What kind of op a node of a functional graph is."""

import operator
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from ..passes.patterns import PATTERNS

aten = torch.ops.aten

ON_HOST = "tmi_on_host"  # In a node's `meta`: PyTorch repeats a write that the device has made.


def _packets(names: str) -> frozenset[Any]:
    return frozenset(getattr(aten, name) for name in names.split())


RESHAPES = _packets("view _unsafe_view")
# The views that our kernels fold into their addresses.
VIEWS = RESHAPES | _packets(
    "alias detach expand permute select slice squeeze t transpose unsqueeze"
)
# Functionalization turns a write through a view into one of these.
VIEW_WRITES = _packets("slice_scatter select_scatter")
# The element of a tensor that is the same everywhere: a number, or the operand that gives it.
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
# The elementwise ops that we take along with an indexing op. All others stay with PyTorch.
ELEMENTWISE = _packets(
    "add sub rsub mul div neg abs floor_divide remainder minimum maximum clamp clamp_min clamp_max "
    "eq ne lt le gt ge logical_and logical_or logical_not bitwise_and bitwise_or bitwise_not "
    "where relu leaky_relu exp _to_copy clone copy"
)


def packet(node: Node) -> Any:
    return node.target.overloadpacket if isinstance(node.target, OpOverload) else None


def value_of(node: Node) -> Any:
    """The fake tensor, or the symbolic number."""
    return node.meta.get("val")


def is_tensor(node: Node) -> bool:
    return isinstance(value_of(node), torch.Tensor)


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = value_of(node)
    values = value if isinstance(value, tuple | list) else [value]
    return [item for item in values if isinstance(item, torch.Tensor)]


def operand(node: Node, name: str) -> Any:
    assert isinstance(node.target, OpOverload)
    names = [argument.name for argument in node.target._schema.arguments]
    return (dict(zip(names, node.args)) | dict(node.kwargs)).get(name)


def first_operand(node: Node) -> Node:
    assert isinstance(node.args[0], Node)
    return node.args[0]


def is_indexing(node: Node) -> bool:
    """Whether a pattern lowers it, and not merely to mend an elementwise op."""
    if not isinstance(node.target, OpOverload) or node.target._schema.is_mutable:
        return False
    found = PATTERNS.get(f"torch.{node.target}".removesuffix(".default"))
    is_elementwise = torch.Tag.pointwise in node.target.tags or packet(node) in ELEMENTWISE
    return found is not None and not (found.optional and is_elementwise)


def in_place_twin(node: Node) -> Any:
    """The op that leaves this one's result in its first operand, if there is one."""
    if not isinstance(node.target, OpOverload) or node.target.namespace != "aten":
        return None
    twins = getattr(aten, f"{packet(node).__name__}_", None)
    twin = getattr(twins, node.target._overloadname, None)
    if twin is None or torch.Tag.inplace_view in twin.tags:
        return None
    own, its = ([a.name for a in op._schema.arguments] for op in (node.target, twin))
    return twin if own == its else None


def is_update(node: Node) -> bool:
    """Whether the result is the first operand, with a part of it changed."""
    if packet(node) not in VIEW_WRITES and not (is_indexing(node) and in_place_twin(node)):
        return False
    return is_tensor(node) and value_of(node).dtype is value_of(first_operand(node)).dtype


def is_input_write(node: Node) -> bool:
    """AOTAutograd ends a graph with one of these for each input that the source writes."""
    return node.target is aten.copy_.default and first_operand(node).op == "placeholder"


def has_effect(node: Node) -> bool:
    """Such nodes keep their order: a write, a check, a draw of random numbers, a nested graph."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if not isinstance(node.target, OpOverload):
        return bool(tensors_of(node)) or node.is_impure()
    is_check = not node.target._schema.returns
    return is_check or node.is_impure() or torch.Tag.nondeterministic_seeded in node.target.tags


def line_of(node: Node) -> tuple[str, int] | None:
    """The innermost file and line of the source."""
    for text in reversed((node.stack_trace or "").splitlines()):
        name, found, rest = text.strip().removeprefix('File "').partition('", line ')
        if found and (number := rest.partition(",")[0]).isdigit():
            return name, int(number)
    return None
