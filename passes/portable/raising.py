"""The pass `tmi-raise-portable`: raises scatters and the rest of the portable form to `tmi` ops."""

from dataclasses import replace

from ..analysis.views import Slice, without_reshapes
from ..dialect import ops
from ..dialect.access import Access, Check
from ..dialect.combine import Combine
from ..dialect.hints import Combiner, Hint, Lookups, Ordering, Range, hinted_producer, record_at
from ..dialect.index import TRUSTED, Index
from ..dialect.remarks import Remark, Remarks, editing_remarks
from ..emit.emitter import CountedMask, Emitter
from ..errors import Fault, source_line
from ..ir.bindings import Location, Operation, Value, made_by, nested, producer, users
from ..ir.builder import Builder
from ..ir.cleanup import erase_unused, load_dialects
from ..ir.dtypes import BY_BUILTIN, unsigned
from ..ir.tensor import Tensor, dtype_of
from ..options import Bounds, Options
from ..plan import show
from .from_scatter import SCATTERS, access_by_columns, combiner_of
from .from_sort import SORTS, order_of
from .sources import access_of, before_partials, inputs_of, reads_of, reshaped, source_of, unpadded


def raise_portable(root: Operation, options: Options) -> None:
    """Raise every op in `root`. `options` apply only to the scatters of other front ends."""
    builder = Builder(root)
    with root.context, editing_remarks(root) as remarks:
        load_dialects(builder)
        for guard in [op for op in nested(root) if Hint.GUARD in op.attributes]:
            _remove_guard(builder, guard)
        raising = _Raising(builder, options, remarks)
        for operation in list(nested(root, opaque="linalg.generic")):
            with builder.before(operation):
                raising.visit(operation)
        if raising.replaced:
            for operation in raising.replaced:
                if not operation.results:
                    operation.erase()
            erase_unused(root)


def _remove_guard(builder: Builder, guard: Operation) -> None:
    source = next(iter([*inputs_of(guard), *reads_of(guard)]), None)
    if source is not None and source.type.rank == guard.result.type.rank:
        with builder.before(guard):
            _replace(builder, guard.result, source)
        guard.erase()


def _replace(builder: Builder, old: Value, new: Value) -> None:
    is_same = old.type == new.type
    old.replace_all_uses_with(new if is_same else builder.value("tensor.cast", [new], old.type))


class _Raising:
    def __init__(self, builder: Builder, options: Options, remarks: Remarks) -> None:
        self._builder, self._options, self._remarks = builder, options, remarks
        self._latest: tuple[ops.Origin, Location, ops.Origin] | None = None
        self._checks: list[tuple[Operation, Check]] = []  # Raised since the last access.
        self._counted: dict[Value, CountedMask] = {}
        self.replaced: list[Operation] = []

    def visit(self, operation: Operation) -> None:
        marks = operation.attributes
        if operation.name in SCATTERS and len(operation.results) == 1:
            self._scatter(operation)
        elif operation.name == "cf.assert" and Hint.CHECK in marks:
            self._check(operation)
        elif operation.name == "tm_tensor.sort" and Hint.SORT in marks:
            self._sort(operation)
        elif operation.name in SORTS and operation.results:
            self._foreign_sort(operation)
        elif operation.name == "tm_tensor.scan" and Hint.SCAN in marks:
            self._scan(operation)
        elif operation.name == "linalg.generic":
            for hint, step in (
                (Hint.GATHER, self._gather),
                (Hint.SELECT, self._select),
                (Hint.REDUCE, self._reduce),
                (Hint.COUNT, self._count),
                (Hint.SEARCH, self._search),
                (Hint.SEGMENTS, self._segments),
                (Hint.COMPUTE, self._compute),
            ):
                if hint in marks and any(operation.result.uses):
                    step(operation)

    def _emitter(self, old: ops.Origin, operation: Operation, *tensors: Tensor) -> Emitter:
        """Return an emitter. Consecutive pieces of one op share one remark."""
        if old.remark is None:
            return Emitter(self._builder, self._options, old)
        shapes = ", ".join(f"{t.dtype.in_torch_dialect}{show(t.shape)}" for t in tensors)
        if self._latest is None or self._latest[:2] != (old, operation.location):
            remark = Remark(old.op, source_line(operation.location), shapes)
            self._latest = old, operation.location, self._remarks.add(remark)
        self._remarks.of(self._latest[2]).shapes = shapes
        return Emitter(self._builder, self._options, self._latest[2])

    def _named(self, operation: Operation, hint: Hint, *tensors: Tensor) -> Emitter:
        origin = record_at(self._builder, operation, hint, ops.Origin)
        return self._emitter(origin, operation, *tensors)

    def _foreign(self, scatter: Operation) -> Emitter:
        self._latest = None
        updates, table, *_, original = map(self._tensor, scatter.operands)
        return self._emitter(ops.Origin("scatter", 0), scatter, original, table, updates)

    def _replace_op(self, operation: Operation, *results: Tensor) -> None:
        for old, new in zip(operation.results, results):
            _replace(self._builder, old, new.value)
        self.replaced.append(operation)

    def _check(self, assertion: Operation) -> None:
        builder, condition = self._builder, made_by(assertion.operands[0], "arith.cmpi")
        read = condition and made_by(condition.operands[0], "tensor.extract")
        flags = before_partials(read.operands[0]) if read else None
        generic = hinted_producer(flags, Hint.OUTSIDE) if flags is not None else None
        if generic is None or (source := source_of(generic)) is None:
            return
        bounds = record_at(builder, generic, Hint.OUTSIDE, Range)
        tensor = self._tensor(source, bounds.is_unsigned)
        check = Check(tensor, bounds.low, bounds.high, bounds.fault, bounds.limit, bounds.active)
        origin = self._emitter(bounds.origin, assertion, tensor).origin
        with builder.recording() as made:
            ops.place(builder, ops.Verify(origin, check))
        self._checks.append((made[-1], check))
        self.replaced.append(assertion)

    def _absorb_checks(self, name: str, access: Access) -> None:
        """Erase the separate checks of an access's indices, since the access makes them itself."""
        for (dim, _), index in zip(access.plan.lookups, access.indices):
            wanted = Fault.bad_index(name, dim), without_reshapes(index.tensor.value)
            for number, (operation, check) in reversed(list(enumerate(self._checks))):
                is_same = (check.fault, without_reshapes(check.tensor.value)) == wanted
                if is_same and index.rule.needs_check:
                    del self._checks[number]
                    operation.erase()
                    break
        self._checks.clear()

    def _gather(self, generic: Operation) -> None:
        builder, reads = self._builder, reads_of(generic)
        lookups = record_at(builder, generic, Hint.GATHER, Lookups)
        if not reads or reads[-1].type.rank != len(lookups.axes):
            return
        shape = self._tensor(list(generic.operands)[-1]).shape
        if access := access_of(builder, lookups, shape, inputs_of(generic), reads[:-1]):
            source = unpadded(builder, reads[-1])
            self._absorb_checks(lookups.origin.op, access)
            emit = self._emitter(
                lookups.origin, generic, source, *(i.tensor for i in access.indices)
            )
            self._replace_op(generic, emit.gather(access, source))

    def _select(self, generic: Operation) -> None:
        if len(inputs := inputs_of(generic)) == 3:
            mask, values, target = map(self._tensor, inputs)
            emit = self._named(generic, Hint.SELECT, target, mask)
            self._replace_op(generic, emit.select(mask, values, target))

    def _reduce(self, generic: Operation) -> None:
        combiner = record_at(self._builder, generic, Hint.REDUCE, Combiner)
        dims, source = combiner.dims, source_of(generic)
        if dims is None:
            source = before_partials(source)
        while source is not None and (step := hinted_producer(source, Hint.PARTIAL)):
            source = source_of(step)
        # Another pass may have dropped dimensions of size 1.
        if source is not None and (
            not dims or source.type.rank == generic.result.type.rank + len(dims)
        ):
            values = self._tensor(source, combiner.is_unsigned)
            emit = self._emitter(combiner.origin, generic, values)
            self._replace_op(
                generic, *emit.place(ops.Reduce(emit.origin, values, combiner.combine, dims))
            )

    def _sort(self, operation: Operation) -> None:
        found = record_at(self._builder, operation, Hint.SORT, Ordering)
        keys = self._tensor(operation.operands[0], found.is_unsigned)
        emit, dim = self._emitter(found.origin, operation, keys), operation.attributes["dimension"]
        self._replace_op(operation, *emit.sort(keys, dim.value, found.order))

    def _foreign_sort(self, operation: Operation) -> None:
        """Raise another front end's sort: sort its first operand, and gather the others."""
        if (found := order_of(operation)) is None:
            return
        first, *others = list(operation.operands)[: len(operation.results)]
        keys, dim = self._tensor(first, found[1]), operation.attributes["dimension"].value
        self._latest = None
        emit = self._emitter(ops.Origin("sort", 0), operation, keys)
        ordered, places = emit.sort(keys, dim, found[0])
        access = Access(emit.plan.pointwise(keys.shape, dim, keys.shape), (Index(places, TRUSTED),))
        moved = [emit.gather(access, self._tensor(x).with_shape(keys.shape)) for x in others]
        self._replace_op(operation, ordered, *moved)

    def _scan(self, operation: Operation) -> None:
        found = record_at(self._builder, operation, Hint.SCAN, Combiner)
        values = self._tensor(operation.operands[0], found.is_unsigned)
        emit = self._emitter(found.origin, operation, values)
        dim = operation.attributes["dimension"]
        self._replace_op(operation, emit.scan(values, dim.value, found.combine))

    def _search(self, generic: Operation) -> None:
        found = record_at(self._builder, generic, Hint.SEARCH, Ordering)
        if len(operands := [*inputs_of(generic), *reads_of(generic)]) == 2:
            values, edges = (self._tensor(value, found.is_unsigned) for value in operands)
            if values.value.type.shape == generic.result.type.shape:
                emit = self._emitter(found.origin, generic, edges, values)
                self._replace_op(generic, emit.search(edges, values, right=found.right))

    def _segments(self, generic: Operation) -> None:
        found = record_at(self._builder, generic, Hint.SEGMENTS, Combiner)
        if len(reads := reads_of(generic)) == 1 and len(bounds := inputs_of(generic)) == 2:
            values = self._tensor(reads[0], found.is_unsigned)
            starts, ends = map(self._tensor, bounds)
            emit = self._emitter(found.origin, generic, values, starts)
            self._replace_op(generic, emit.reduce_segments(values, starts, ends, found.combine))

    def _count(self, generic: Operation) -> None:
        if (mask := before_partials(source_of(generic))) is not None:
            emit = self._named(generic, Hint.COUNT, self._tensor(mask))
            self._counted[mask] = emit.count(self._tensor(mask))
            self._replace_op(generic, self._counted[mask].total)

    def _compute(self, generic: Operation) -> None:
        uses = [(use.owner, use.operand_number) for use in generic.result.uses]
        like = self._tensor(list(generic.operands)[-1])
        with self._builder.after(generic):
            emit = self._named(generic, Hint.COMPUTE, like)
            computed = emit.compute(like.with_value(generic.result))
        for user, place in uses:
            user.operands[place] = computed.value
        del generic.attributes[Hint.COMPUTE]

    def _scatter(self, scatter: Operation) -> None:
        builder = self._builder
        if str(scatter.result.type.element_type) not in BY_BUILTIN:
            return
        _, table, *_, original = scatter.operands
        combiner = combiner_of(builder, scatter)
        if combiner is None:
            remark = self._remarks.of(self._foreign(scatter).origin)
            remark.kernels = ["IREE's own, as its region is not a sum, product or extreme"]
            return
        (combine, dtype), made = combiner, producer(without_reshapes(table))
        last, target = self._unpadded_write(scatter)
        target, marks = replace(target, dtype=dtype), made.attributes if made else ()
        written = None
        if Hint.SLOTS in marks and last != scatter:
            written = self._compact(scatter, made, target)
        elif Hint.TABLE in marks:
            written = self._planned(scatter, made, target, combine)
        if written is None:
            last, whole = scatter, replace(self._tensor(original), dtype=dtype)
            written = self._by_columns(scatter, whole, combine)
        self._replace_op(last, written)

    def _unpadded_write(self, scatter: Operation) -> tuple[Operation, Tensor]:
        """Return the op that gives the write's result, and its target, both without padding."""
        original, readers = list(scatter.operands)[-1], users(scatter.result)
        padding = hinted_producer(original, Hint.PADDED)
        if padding is None or len(readers) != 1 or Hint.UNPADDED not in readers[0].attributes:
            return scatter, self._tensor(original)
        tensor = unpadded(self._builder, original)
        if padding.name == "linalg.fill":
            sizes = [size.on_host(self._builder) for size in Slice.of(readers[0]).sizes]
            tensor = Tensor.empty(self._builder, sizes, tensor.dtype)
        return readers[0], tensor

    def _planned(
        self, scatter: Operation, table: Operation, target: Tensor, combine: Combine
    ) -> Tensor | None:
        builder = self._builder
        lookups = record_at(builder, table, Hint.TABLE, Lookups)
        if hinted_producer(target.value, Hint.PADDED) or target.rank != len(lookups.axes):
            return None
        batch = self._tensor(list(table.operands)[-1]).shape[:-1]
        shape = (*batch, *target.shape[len(scatter.attributes["dimension_map"]) :])
        access = access_of(builder, lookups, shape, inputs_of(table), reads_of(table))
        if access is None:
            return None
        values = replace(reshaped(builder, scatter.operands[0], shape), dtype=target.dtype)
        self._absorb_checks(lookups.origin.op, access)
        indices = [index.tensor for index in access.indices]
        emit = self._emitter(lookups.origin, scatter, target, *indices, values)
        return emit.scatter(access, target, values, combine, lookups.deterministic)

    def _compact(self, scatter: Operation, slots: Operation, target: Tensor) -> Tensor | None:
        if len(inputs := inputs_of(slots)) != 2:
            return None
        mask, values = without_reshapes(inputs[0]), without_reshapes(scatter.operands[0])
        emit = self._named(slots, Hint.SLOTS, self._tensor(values), self._tensor(mask))
        counted = self._counted.get(mask)
        if counted is None or producer(counted.total.value).block != scatter.block:
            counted = emit.count(self._tensor(mask))
        return emit.compact_into(counted, self._tensor(values), target)

    def _by_columns(self, scatter: Operation, target: Tensor, combine: Combine) -> Tensor:
        table = producer(without_reshapes(scatter.operands[1]))
        is_ours = table is not None and {Hint.TABLE, Hint.SLOTS} & {*table.attributes}
        bounds = Bounds.UNCHECKED if is_ours else self._options.bounds
        access, values = access_by_columns(self._builder, scatter, bounds)
        emit = self._foreign(scatter)
        # Where indices may repeat, the op takes its updates in order, so the last one wins.
        is_ordered = not scatter.attributes["unique_indices"].value and combine is Combine.REPLACE
        values = replace(values, dtype=target.dtype)
        return emit.scatter(access, target, values, combine, is_ordered)

    def _tensor(self, value: Value, is_unsigned: bool = False) -> Tensor:
        return Tensor.of(
            self._builder, value, unsigned(dtype_of(value).bits) if is_unsigned else None
        )
