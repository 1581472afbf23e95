"""Chooses the tensors that regions update in place, such as caches.

A region's result replaces the operand that it updates if nothing reads that operand later.
"""

import functools
from typing import Any

from torch.fx import Node

from . import layouts, ops
from .ops import value_of
from .region import Region
from .schedule import Step, operands_of
from .settings import Placement

# The graph's input that holds the memory, if one does, and the storage. AOTAutograd has made sure
# that a written input overlaps no other, even if they share a storage.
Memory = tuple[Node | None, Any]


class Writes:
    """Fills in each region's `writes`."""

    def __init__(self, steps: list[Step], placement: Placement) -> None:
        self._steps, self._placement = steps, placement
        self._moved: dict[Memory, Memory] = {}  # From a result's memory to the one that it took.
        self._last_read: dict[Memory, int] = {}
        self._overwritten: dict[Memory, int] = {}  # When each written input is overwritten.
        self._holder = functools.cache(self._find_holder)
        for time, step in enumerate(steps):
            read = [memory for node in operands_of(step) for memory in self.memories(node)]
            if isinstance(step, Node) and ops.is_input_write(step):
                self._overwritten[read.pop(0)] = time
            elif step is steps[-1]:  # An input that is returned has its final contents.
                read = [memory for memory in read if not memory[0]]
            self._last_read.update(dict.fromkeys(read, time))
        # `as_strided` counts on where its operand starts in the storage.
        if not any("as_strided" in str(step.target) for step in steps if isinstance(step, Node)):
            for time, step in enumerate(steps):
                for result in step.results if isinstance(step, Region) else []:
                    self._try_in_place(time, step, result)  # type: ignore[arg-type]

    def memories(self, node: Node) -> list[Memory]:
        found = [(self._holder(node), layouts.memory_of(x)) for x in ops.tensors_of(node)]
        return [self._moved.get(memory, memory) for memory in found]

    def is_made_in_place(self, node: Node) -> bool:
        """Whether it is the last `copy_` to an input, from contents that lie in that input."""
        return ops.is_input_write(node) and self.memories(node) == self.memories(node.args[1])  # type: ignore[arg-type]

    def _find_holder(self, node: Node) -> Node | None:
        storages = {*map(layouts.memory_of, ops.tensors_of(node))}
        for operand in node.all_input_nodes:
            if not storages.isdisjoint(map(layouts.memory_of, ops.tensors_of(operand))):
                return self._holder(operand)
        return node if node.op == "placeholder" else None

    def _try_in_place(self, time: int, region: Region, result: Node) -> None:
        old, update = result, result
        while old in region.members and (operand := ops.updated_operand(old)):
            old, update = operand, old
        source = region.free.base(old) if region.repeats(old) else old
        if source not in region.inputs or source in region.written or not _fits(result, old):
            return
        (memory,), (own,) = self.memories(source), self.memories(result)
        others = [m for node in region.inputs if node is not source for m in self.memories(node)]
        if memory in others or self._last_read[memory] > time:
            return
        if memory[0]:
            is_allowed = self._last_read[own] <= self._overwritten.get(memory, -1)
            is_allowed &= self._placement.uses_inductor or not self._passes_a_read(time, update)
        else:  # Inductor checks for itself that an intermediate tensor may be overwritten.
            is_allowed = self._placement.uses_inductor or self._placement.has_simple_regions
        if is_allowed:
            self._moved[own], self._last_read[memory] = memory, self._last_read[own]
            region.writes[result] = old

    def _passes_a_read(self, time: int, update: Node) -> bool:
        """Whether a read of an input now follows the write. A later call may alias the two."""
        return any(
            node < update and any(ops.is_tensor(n) and self._holder(n) for n in operands_of(node))
            for step in self._steps[time + 1 :]
            for node in (step.members if isinstance(step, Region) else [step])
            if isinstance(step, Region) or not getattr(step.target, "is_view", False)
        )


def _fits(result: Node, old: Node) -> bool:
    """Whether the result's users can take it with the old tensor's strides."""
    if layouts.have_same_layout(value_of(result), value_of(old)):
        return True
    is_viewed = any(getattr(user.target, "is_view", True) for user in result.users)
    is_viewed |= any(ops.packet(user) in ops.VIEWS for user in result.users)
    return old.op == "placeholder" and not is_viewed
