"""The portable form: `tm_tensor.scatter` and linalg, which any torch-mlir back end takes."""

from collections.abc import Sequence
from itertools import starmap

from ..emit.combine import Combine
from ..emit.emitter import Access, Check, Emitter, Tally
from ..emit.index import Index, Rule, counter_for
from ..ir import linalg
from ..ir.bindings import Value, made_by
from ..ir.control import choose, require
from ..ir.dtypes import I32, I64, INDEX, DType
from ..ir.scalar import Scalar, as_scalar, constant
from ..ir.tensor import Tensor
from ..mutation import READ
from ..options import Bounds
from ..plan import Along, Lookup, Plan
from ..upstream.inlined_producers import hard_to_inline
from ..upstream.origins import FRESH, is_argument, is_computed_constant, is_part, is_stored, origin
from ..upstream.private_copies import is_overwritten, private_copy, salt


class PortableEmitter(Emitter):
    def scatter(self, access: Access, target: Tensor, values: Tensor, combine: Combine) -> Tensor:
        written = super().scatter(access, target, values, combine)
        # If a slice comes back as it was, IREE copies it onto itself, which its runtime refuses.
        return private_copy(target) if written is target and is_part(target.value) else written

    def _gather(self, access: Access, source: Tensor) -> Tensor:
        self.check_indices(access, source)
        # As in `x.copy_(x[i])`: IREE would gather straight into the buffer that it reads.
        table = self._padded(access.plan, source) if _is_old_contents(source.value) else source
        if self._may_miss_any(access, source) and not is_stored(source.value):
            table = hard_to_inline(table)  # IREE fuses nothing into a read inside a branch.

        def element(*indices: Scalar) -> Scalar:
            coordinates, present = self._coordinates(access, source, indices, INDEX)
            if present is None:
                return table.element(coordinates)
            zero = constant(self.builder, 0, source.dtype)
            return choose(present, lambda: [table.element(coordinates)], [zero])[0]

        shape, inputs = access.plan.shape, _index_inputs(access)
        if all(index.dtype.bits >= source.dtype.bits for index, _ in inputs):
            return linalg.generate(self.builder, shape, source.dtype, inputs, element)
        # With narrow inputs it would count as a widening, and be made on its reader's stack.
        return linalg.generate(
            self.builder, shape, source.dtype, [], lambda: element(*starmap(linalg.read, inputs))
        )

    def _scatter(self, access: Access, target: Tensor, values: Tensor, combine: Combine) -> Tensor:
        self.check_indices(access, target)
        plan = access.plan
        depth = target.rank - plan.slice_rank
        batch_rank = len(plan.shape) - plan.slice_rank
        indices = self._index_table(access, target, batch_rank, depth)
        updates = _with_one_batch_dim(values, batch_rank)
        # Racing plain writes leave one of the values, which is all that PyTorch promises.
        unordered = combine is Combine.REPLACE and not self.options.deterministic
        if not unordered:
            indices = hard_to_inline(indices)
            updates = updates if is_argument(values.value) else hard_to_inline(updates)
        elif values.count() == 1 and is_part(values.value):
            updates = private_copy(updates)  # IREE crashes as it reshapes such a slice.
        count, *slice_shape = updates.shape
        updates = updates.split([[count, *[1] * depth], *([size] for size in slice_shape)])

        # Updates that miss go to a spare position past the end of each indexed dimension.
        is_padded = self._may_miss_any(access, target) or is_computed_constant(target.value)
        if is_padded:
            original = self._padded(plan, target)
        elif _is_old_contents(target.value) or made_by(origin(target.value), *FRESH):
            original = target
        else:
            original = private_copy(target)
        scatter = self.builder.segmented(
            "tm_tensor.scatter",
            [[updates.value, indices.value], [original.value]],
            [original.value.type],
            {
                # IREE ignores any other map than the identity.
                "dimension_map": self.builder.integers(range(depth)),
                "unique_indices": self.builder.ir.BoolAttr.get(unordered),
            },
            regions=1,
        )
        element = self.builder.scalar_type(target.dtype)
        with self.builder.region(scatter, [element] * 2) as block:
            new, old = (Scalar(self.builder, value, target.dtype) for value in block.arguments)
            self.builder.op("tm_tensor.yield", [combine.apply(old, new).value])
        written = original.holding(scatter.result)
        return written.corner(target.shape) if is_padded else written

    def _select(self, mask: Tensor, values: Tensor, target: Tensor) -> Tensor:
        return linalg.elementwise(Scalar.blend, target.dtype, mask, values, target)

    def _reduce(self, tensor: Tensor, combine: Combine, start: Tensor) -> Tensor:
        return linalg.fold(combine.apply, tensor, start)

    def _compact(self, tally: Tally, values: Tensor, target: Tensor) -> Tensor:
        def slot(is_set: Scalar, count: Scalar) -> Scalar:
            return is_set.select(count - 1, -1)

        mask, (running,) = tally.mask.flatten(), tally.progress
        slots = linalg.elementwise(slot, running.dtype, mask, running)
        plan = Plan(mask.shape, (Lookup((Along(0),)),))
        access = Access(plan, (Index(slots, Rule(wraps=False, bounds=Bounds.DROP)),))
        return self._scatter(access, target, values.flatten(), Combine.REPLACE)

    def _tally(self, mask: Tensor) -> Tally:
        dtype = counter_for(mask.count())
        ones = linalg.converted(mask.flatten(), dtype)
        sums, last = self.full(ones.shape, 0, dtype), self.full([], 0, dtype)
        scan = self.builder.segmented(
            "tm_tensor.scan",
            [[ones.value], [sums.value, last.value]],
            [sums.value.type, last.value.type],
            {"dimension": self.builder.integer(0), "inclusive": self.builder.ir.BoolAttr.get(True)},
            regions=1,
        )
        with self.builder.region(scan, [self.builder.scalar_type(dtype)] * 2) as block:
            left, right = (Scalar(self.builder, value, dtype) for value in block.arguments)
            self.builder.op("tm_tensor.yield", [(left + right).value])
        running = sums.holding(scan.results[0])
        return Tally(mask, self.reduce(ones, Combine.ADD), (running,))

    def _check(self, check: Check) -> None:
        low, high = (as_scalar(self.builder, bound, I64) for bound in (check.low, check.high))

        def step(element: Scalar, failed: Scalar) -> Scalar:
            number = element.to(I64)
            return failed | ((number < low) | (number >= high)).to(I32)

        holds = linalg.fold(step, check.tensor, self.full([], 0, I32)).element().eq(0)
        if isinstance(check.active, Scalar):
            holds |= check.active.eq(0)
        limit = check.limit if isinstance(check.limit, int) else None
        require(holds, check.fault.fixed_message(limit))

    def _coordinates(
        self,
        access: Access,
        tensor: Tensor,
        indices: Sequence[Scalar],
        dtype: DType,
        depth: int = 0,
    ) -> tuple[list[Scalar], Scalar | None]:
        """Inside a body: where the access points in `tensor`, and whether anything is there."""
        given = iter(zip(access.indices, indices))
        coordinates, present = [], None
        for axis, size in list(zip(access.plan.axes, tensor.shape))[: depth or None]:
            if isinstance(axis, Lookup):
                index, number = next(given)
                at, valid = index.rule.coordinate(number, as_scalar(self.builder, size, I64), dtype)
                if self.may_miss(index, size):
                    present = valid if present is None else present & valid
            else:
                at = as_scalar(self.builder, linalg.coordinate(self.builder, axis, size), dtype)
            coordinates.append(at)
        return coordinates, present

    def _index_table(self, access: Access, target: Tensor, batch_rank: int, depth: int) -> Tensor:
        """One row of `depth` coordinates for each slice that is written."""
        narrow = all(isinstance(size, int) and size < 2**31 - 1 for size in target.shape[:depth])
        dtype = I32 if narrow else I64
        first = access.plan.lookups[0][0]

        def element(*indices: Scalar) -> Scalar:
            coordinates, present = self._coordinates(access, target, indices, dtype, depth)
            if present is not None:
                past_end = as_scalar(self.builder, target.shape[first], dtype)
                coordinates[first] = present.select(coordinates[first], past_end)
            chosen = coordinates[0]
            for column, at in enumerate(coordinates[1:], 1):
                chosen = linalg.position(self.builder, batch_rank).eq(column).select(at, chosen)
            return chosen

        shape = (*access.plan.shape[:batch_rank], depth)
        table = linalg.generate(self.builder, shape, dtype, _index_inputs(access), element)
        return _with_one_batch_dim(table, batch_rank)

    def _may_miss_any(self, access: Access, target: Tensor) -> bool:
        pairs = zip(access.indices, access.plan.lookups)
        return any(self.may_miss(index, target.shape[dim]) for index, (dim, _) in pairs)

    def _padded(self, plan: Plan[Scalar], target: Tensor) -> Tensor:
        shape = [size + isinstance(axis, Lookup) for size, axis in zip(target.shape, plan.axes)]
        if made_by(origin(target.value), "tm_tensor.scatter"):
            target = private_copy(target)  # Or IREE runs that scatter on the stack.
        room = self.full(shape, salt(self.builder), target.dtype)
        # A copy of no contents would be a kernel that does nothing, which SPIR-V cannot make.
        return room if made_by(target.value, "tensor.empty") else room.with_corner(target)


def _is_old_contents(value: Value) -> bool:
    """Whether these are the contents of an argument that the function overwrites."""
    read = made_by(origin(value), READ)
    return read is not None and is_overwritten(read)


def _index_inputs(access: Access) -> list[linalg.Input]:
    pairs = zip(access.indices, access.plan.lookups)
    return [(index.tensor, lookup.axes) for index, (_, lookup) in pairs]


def _with_one_batch_dim(tensor: Tensor, batch_rank: int) -> Tensor:
    if batch_rank:
        return tensor.merge([batch_rank, *[1] * (tensor.rank - batch_rank)])
    if not tensor.rank:
        return tensor.at_least_1d()
    first, *rest = tensor.shape
    return tensor.split([[1, first], *([size] for size in rest)])
