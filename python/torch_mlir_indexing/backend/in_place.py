"""Puts back the writes in place that functionalization took out.

A result takes over the memory of the operand that it updates, if nothing reads that operand later.
"""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from . import layouts, ops
from .host_cost import is_constant
from .ops import aten, packet, value_of
from .region import Region
from .schedule import Step, operands_of


class Reuse:
    """Fills in each region's `writes`, and finds the ops of PyTorch's that can run in place.

    `constants` are those that nothing overwrites or returns, and so can be kept from call to call.
    """

    def __init__(self, steps: list[Step]) -> None:
        self.in_place: set[Node] = set()
        self._moved: dict[Any, Any] = {}  # A result's memory, and the one that it took over.
        self._replaced: dict[Node, Node] = {}
        nodes = [step for step in steps if isinstance(step, Node)]
        given = (node for node in nodes if node.op in ("placeholder", "get_attr"))
        self._foreign = {memory for node in given for memory in self._memories(node)}
        self._last_read: dict[Any, int] = {}
        self._overwritten: dict[Any, int] = {}  # When an input gets its final contents.
        for time, step in enumerate(steps):
            self._note(time, step)
        results = {m for node in nodes[-1].all_input_nodes for m in self._memories(node)}
        self.constants = {
            node for node in nodes if is_constant(node) and results.isdisjoint(self._memories(node))
        }
        self._foreign.update(m for node in self.constants for m in self._memories(node))
        if any("as_strided" in str(node.target) for node in nodes):
            return  # It reaches outside its operand, and counts on where that starts.
        for time, step in enumerate(steps):
            if isinstance(step, Region):
                self._reuse_in_region(time, step)
            elif _can_run_in_place(step):
                old, *others = step.all_input_nodes
                is_once = sum(operand is old for operand in step.args) == 1
                is_alike = layouts.have_same_layout(value_of(step), value_of(old))
                if is_once and is_alike and self._take(time, step, old, others):
                    self.in_place.add(step)

    def is_done(self, write: Node) -> bool:
        """Whether an input already has its final contents, where this node would copy them."""
        target, contents = write.all_input_nodes[0], write.all_input_nodes[-1]
        is_alike = layouts.have_same_layout(value_of(target), value_of(contents))
        return self._replaced.get(contents) is target or (is_alike and self.overlaps(write))

    def overlaps(self, write: Node) -> bool:
        target, contents = write.all_input_nodes[0], write.all_input_nodes[-1]
        return self._memories(target) == self._memories(contents)

    def _memories(self, node: Node) -> list[Any]:
        found = map(layouts.memory_of, ops.tensors_of(node))
        return [self._moved.get(memory, memory) for memory in found]

    def _note(self, time: int, step: Step) -> None:
        read = [m for node in operands_of(step) for m in self._memories(node)]
        if isinstance(step, Node):
            if ops.is_input_write(step):
                self._overwritten[read.pop(0)] = time
            elif step.op == "output":  # An input that is returned has its final contents.
                read = [memory for memory in read if memory not in self._foreign]
            elif step.op == "call_function" and not _gives_own_memory(step):
                self._foreign.update(m for m in self._memories(step) if m not in read)
        self._last_read.update(dict.fromkeys(read, time))

    def _reuse_in_region(self, time: int, region: Region) -> None:
        inside = set(region.members)
        for result in filter(ops.is_tensor, region.results):
            old = result
            while old in inside and ops.is_update(old):
                old = ops.first_operand(old)
            source = region.free.base(old) if region.repeats(old) else old
            if source not in region.inputs or not self._fits(result, old):
                continue
            is_taken = any(region.free.base(o) is source for o in region.writes.values())
            others = [node for node in region.inputs if node is not source]
            if not is_taken and self._take(time, result, old, others):
                region.writes[result] = old

    def _fits(self, result: Node, old: Node) -> bool:
        new_value, old_value = value_of(result), value_of(old)
        if layouts.have_same_layout(new_value, old_value):
            return True
        # An input with gaps will do, unless a view counts on the result's own strides.
        is_viewed = any(
            not isinstance(user.target, OpOverload)
            or user.target.is_view
            or packet(user) in ops.VIEWS
            for user in result.users
        )
        is_same_size = layouts.are_same(new_value.shape, old_value.shape)
        return old.op == "placeholder" and is_same_size and not is_viewed

    def _take(self, time: int, new: Node, old: Node, others: list[Node]) -> bool:
        (memory,), (own,) = self._memories(old), self._memories(new)
        if memory is None or own is None or self._last_read.get(memory, time) > time:
            return False
        if any(memory in self._memories(other) for other in others):
            return False
        needed_until = self._last_read.get(own, time)
        if memory in self._foreign and needed_until > self._overwritten.get(memory, -1):
            return False
        self._moved[own], self._last_read[memory] = memory, needed_until
        self._replaced[new] = self._replaced.get(old, old)
        return True


def _gives_own_memory(node: Node) -> bool:
    """A custom op or a nested graph may return a tensor that it keeps."""
    source = node.all_input_nodes[0] if packet(node) is None and node.all_input_nodes else node
    is_aten = isinstance(source.target, OpOverload) and source.target.namespace == "aten"
    return is_aten and packet(source) is not aten._efficientzerotensor


def _can_run_in_place(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or not ops.is_tensor(node) or ops.has_effect(node):
        return False
    old = node.args[0] if node.args else None
    if not isinstance(old, Node) or not ops.is_tensor(old):
        return False
    before, after = value_of(old), value_of(node)
    is_plain = all(x.layout is torch.strided and not x.is_complex() for x in (before, after))
    if not is_plain or (before.dtype, before.device) != (after.dtype, after.device):
        return False
    is_safe = torch.Tag.pointwise in node.target.tags or packet(node) in (aten.addmm, aten.copy)
    return ops.is_update(node) or (is_safe and ops.in_place_twin(node) is not None)


def write_slice(target: torch.Tensor, values: torch.Tensor, *where: Any) -> torch.Tensor:
    aten.slice.Tensor(target, *where).copy_(values)
    return target


def write_row(target: torch.Tensor, values: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    target.select(dim, index).copy_(values)
    return target


def in_place_form(node: Node) -> Any:
    """The function that does the node's work in its first operand."""
    through_view = {aten.slice_scatter: write_slice, aten.select_scatter: write_row}
    return through_view.get(packet(node)) or ops.in_place_twin(node)
