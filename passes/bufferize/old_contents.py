"""Keeps a write in place from overwriting contents that other ops still need."""

from functools import cmp_to_key

from ..analysis import views
from ..analysis.expression import Address
from ..analysis.poly import ONE
from ..codegen.fusion import can_fuse
from ..dialect import ops
from ..dialect.remarks import Remarks
from ..ir import Block, Operation, Value, builder
from ..ir.bindings import made_by, producer

_MAX_STEPS = 3  # Elementwise ops that are sure to be fused into the write.


def _has_strides(view: Value) -> bool:
    """Return whether a kernel can read the view's elements from the tensor that it views."""
    anywhere = views.Place(view, (ONE,) * view.type.rank, [Address()] * view.type.rank)
    return not made_by(view, *views.RESHAPES) or views.step_back(anywhere) is not None


class OldContents:
    def __init__(self, block: Block, remarks: Remarks) -> None:
        self._block, self._remarks = block, remarks

    def consumers(self, root: Value) -> list[tuple[Operation, Value]]:
        """Return each op that reads `root`, with the view that it reads, in program order."""
        by_order = cmp_to_key(lambda one, other: -1 if self._precedes(one, other) else 1)
        return sorted(views.consumers(root), key=lambda pair: by_order(pair[0]))

    def _top(self, operation: Operation) -> Operation:
        while operation.block != self._block:
            operation = operation.parent
        return operation

    def _precedes(self, one: Operation, other: Operation) -> bool:
        return bool(self._top(one).is_before_in_block(self._top(other)))

    def protect(self, write: Operation) -> None:
        """Make every reader of the old contents run before the write, in a kernel of ours."""
        root = write.operands[0]
        if made_by(root, "tensor.empty", "util.global.load"):
            return
        self._copy_before_reshaping(root, root)
        for reader, view in self.consumers(root):
            is_earlier = self._precedes(reader, write)
            generic = views.Elementwise.of(reader) if reader.block == self._block else None
            if is_earlier and ops.is_a(reader, ops.Op) and reader.block == self._block:
                ops.pin(reader)
            elif is_earlier and generic and can_fuse(generic):
                if reduction := self._reduction_of(generic, write):
                    ops.pin(reduction)
                elif not self._only_feeds_elementwise(reader, view, write):
                    self._copy_after(reader.result)
            else:
                self._snapshot(reader, view, write)

    def _copy_before_reshaping(self, root: Value, view: Value) -> None:
        """Copy a view with no strides, such as `x[:2].flatten()`. IREE would clone all of `x`."""
        following = views.views_of(view)
        if views.without_reshapes(view) != root and not all(map(_has_strides, following)):
            return self._copy_after(view)
        for each in reversed(following):
            self._copy_before_reshaping(root, each)

    def _reduction_of(self, generic: views.Elementwise, write: Operation) -> Operation | None:
        """Return the reduction that fuses this op and runs before the write, if there is one."""
        following = views.readers(generic.operation.result)
        if len(following) != 1 or not ops.is_a(following[0], ops.Reduce):
            return None
        is_earlier = following[0].block == self._block and self._precedes(following[0], write)
        return following[0] if is_earlier and len(generic.inputs) <= 2 else None

    def _only_feeds_elementwise(self, reader: Operation, view: Value, write: Operation) -> bool:
        """Return whether threads read only what they then overwrite, as in `x[x < 0] = 0`."""
        assign = ops.read(write, ops.Assign)
        if assign is None or assign.is_strided or views.without_reshapes(view) != write.operands[0]:
            return False
        for _ in range(_MAX_STEPS):
            generic = views.Elementwise.of(reader)
            is_fused = generic and generic.reads_elementwise(view) and can_fuse(generic)
            if not is_fused or len(following := views.readers(reader.result)) != 1:
                return False
            if following[0] == write:
                return True
            view, reader = reader.result, following[0]
        return False

    def _copy(self, value: Value) -> Value:
        copy = ops.Compute(ops.Origin(), views.tensor_of(value), pinned=True)
        return ops.place(copy)[0].value

    def _copy_after(self, value: Value) -> None:
        with builder.replacing(value) as replace_with:
            replace_with(self._copy(value))

    def _snapshot(self, reader: Operation, view: Value, write: Operation) -> None:
        """Give the reader a copy of the smallest view that is defined ahead of it and the write."""
        before = self._top(reader) if self._precedes(reader, write) else write
        while view != write.operands[0] and not self._precedes(producer(view), before):
            reader, view = producer(view), views.viewed(view)
        operands = enumerate(reader.operands)
        if places := [n for n, v in operands if v == view and (reader, n) != (write, 0)]:
            with builder.before(before):
                copy = self._copy(view)
            for place in places:
                reader.operands[place] = copy
            if op := ops.read(write, ops.Write):
                remark = self._remarks.of(op.origin)
                remark.storage += ", after a copy of old contents that are still needed"
