"""Hooks that guard the portable form against IREE's faults. The base class adds no guards."""

from collections.abc import Sequence

from ..dialect.hints import Hint, marked
from ..ir import linalg
from ..ir.bindings import Block, made_by
from ..ir.builder import Builder
from ..ir.dtypes import DType
from ..ir.scalar import Scalar
from ..ir.tensor import Tensor
from ..plan import Lookup, Plan
from ..upstream.inlined_producers import hard_to_inline
from ..upstream.private_copies import (
    copy_what_is_shared,
    distinct_number,
    is_old_contents,
    private_copy,
)
from ..upstream.provenance import (
    FRESH,
    is_argument,
    is_computed_constant,
    is_part,
    is_stored,
    unconverted,
)
from ..upstream.strided_gathers import keep_strided_reads_scalar
from ..upstream.unused_results import also_reading


class Guards:
    def table(self, plan: Plan[Scalar], source: Tensor, *, in_branch: bool) -> Tensor:
        """Guard the tensor that a gather reads."""
        return source

    def looks_like_widening(self, inputs: Sequence[Tensor], result: DType) -> bool:
        """Return whether a gather is to read its indices in its body, and not as inputs."""
        return False

    def inputs(
        self, indices: Tensor, updates: Tensor, values: Tensor, is_ordered: bool
    ) -> tuple[Tensor, Tensor]:
        """Guard the tensors that a scatter reads. `updates` is `values`, reshaped."""
        return indices, updates

    def target(self, target: Tensor) -> Tensor:
        """Guard the tensor that a scatter writes."""
        return target

    def scratch(self, tensor: Tensor) -> Tensor:
        """Guard a tensor that a sort rearranges."""
        return tensor

    def sorted(self, keys: Tensor, positions: Tensor) -> list[Tensor]:
        """Guard the results of a sort."""
        return [keys, positions]

    def searched(self, tensor: Tensor) -> Tensor:
        """Guard a tensor that is read inside a loop."""
        return tensor

    def wants_padding(self, target: Tensor) -> bool:
        return False

    def padded(self, plan: Plan[Scalar], target: Tensor, spare: int = 0) -> Tensor:
        """Pad each indexed dimension of `target` with one position, which holds `spare`."""
        shape = [size + isinstance(axis, Lookup) for size, axis in zip(target.shape, plan.axes)]
        room = linalg.full(target.builder, shape, spare, target.dtype)
        # A copy of no contents would be a kernel that does nothing, which SPIR-V cannot make.
        is_blank = made_by(target.value, "tensor.empty")
        return marked(room if is_blank else room.with_part(target), Hint.PADDED)

    def finish(self, builder: Builder, block: Block) -> None:
        """Guard a block after it is lowered, since only then are all readers known."""


class IreeGuards(Guards):
    def table(self, plan: Plan[Scalar], source: Tensor, *, in_branch: bool) -> Tensor:
        # As in `x.copy_(x[i])`: IREE would gather straight into the buffer that it reads.
        table = self.padded(plan, source) if is_old_contents(source.value) else source
        # IREE fuses nothing into a read inside a branch.
        return hard_to_inline(table) if in_branch and not is_stored(source.value) else table

    def looks_like_widening(self, inputs: Sequence[Tensor], result: DType) -> bool:
        """Return whether IREE would take the gather for a cast, and make it on the stack."""
        return any(tensor.dtype.bits < result.bits for tensor in inputs)

    def inputs(
        self, indices: Tensor, updates: Tensor, values: Tensor, is_ordered: bool
    ) -> tuple[Tensor, Tensor]:
        if is_ordered:
            guarded = hard_to_inline(indices)
            return guarded, updates if is_argument(values.value) else hard_to_inline(updates)
        if values.count() == 1 and is_part(values.value):
            return indices, private_copy(updates)  # IREE crashes as it reshapes such a slice.
        return indices, updates

    def target(self, target: Tensor) -> Tensor:
        is_own = is_old_contents(target.value) or made_by(unconverted(target.value), *FRESH)
        return target if is_own else private_copy(target)

    def scratch(self, tensor: Tensor) -> Tensor:
        return hard_to_inline(tensor)

    def sorted(self, keys: Tensor, positions: Tensor) -> list[Tensor]:
        return [also_reading(keys, positions), also_reading(positions, keys)]

    def searched(self, tensor: Tensor) -> Tensor:
        return tensor if is_argument(tensor.value) else hard_to_inline(tensor)

    def wants_padding(self, target: Tensor) -> bool:
        return is_computed_constant(target.value)

    def padded(self, plan: Plan[Scalar], target: Tensor, spare: int = 0) -> Tensor:
        if made_by(unconverted(target.value), "tm_tensor.scatter"):
            target = private_copy(target)  # Or IREE runs that scatter on the stack.
        return super().padded(plan, target, distinct_number(target.builder))

    def finish(self, builder: Builder, block: Block) -> None:
        copy_what_is_shared(builder, block)
        keep_strided_reads_scalar(builder, block)
