"""The pass `tmi-raise-portable`: raises scatters and the rest of the portable form to `tmi` ops."""

from dataclasses import replace
from functools import partial

from ..analysis.views import RESHAPES, Slice, without_reshapes
from ..dialect import ops
from ..dialect.access import TRUSTED, Access, Index, Rule
from ..dialect.combine import Combine
from ..dialect.hints import Hint, Note, check_at, hinted_producer, note_at
from ..dialect.remarks import Remark, Remarks, editing_remarks
from ..emit.emitter import CountedMask, Emitter
from ..errors import Fault, source_line
from ..ir import Operation, Tensor, Value, builder, linalg
from ..ir.bindings import Location, body, made_by, nested, producer, through, users
from ..ir.dtypes import BY_BUILTIN, unsigned
from ..ir.tensor import Shape, dtype_of
from ..options import Options
from ..plan import Lookup, Plan, show
from .foreign import SCATTERS, SORTS, access_by_columns, combiner_of, order_of

_WHOLE = (Hint.GATHER, Hint.SELECT, Hint.REDUCE, Hint.COUNT, Hint.SEARCH, Hint.SEGMENTS)


def raise_portable(root: Operation, options: Options) -> None:
    """Raise every op in `root`. `options` apply only to the scatters of other front ends."""
    builder.load_dialects()
    for guard in builder.visit(op for op in nested(root) if Hint.GUARD in op.attributes):
        source = next(iter([*inputs_of(guard), *reads_of(guard)]), None)
        if source is not None and source.type.rank == guard.result.type.rank:
            builder.replace_op(guard, _cast(source, guard.result))
    with editing_remarks(root) as remarks:
        raising = _Raising(options, remarks)
        for operation in builder.visit(nested(root, opaque="linalg.generic")):
            raising.visit(operation)
    if raising.has_raised:
        builder.erase_unused(root)


def _tensor(value: Value, is_unsigned: bool = False) -> Tensor:
    return Tensor.of(value, unsigned(dtype_of(value).bits) if is_unsigned else None)


def _cast(value: Value, like: Value) -> Value:
    return value if value.type == like.type else builder.value("tensor.cast", [value], like.type)


class _Raising:
    def __init__(self, options: Options, remarks: Remarks) -> None:
        self._options, self._remarks = options, remarks
        self._latest: tuple[ops.Origin, Location, ops.Origin] | None = None
        self._checks: dict[tuple[Fault, Value], Operation] = {}  # Raised since the last access.
        self._counted: dict[Value, CountedMask] = {}
        self.has_raised = False

    def visit(self, operation: Operation) -> None:
        name, marks = operation.name, operation.attributes
        if name in SCATTERS and len(operation.results) == 1:
            self._scatter(operation)
        elif name == "cf.assert" and Hint.CHECK in marks:
            self._check(operation)
        elif name in ("tm_tensor.sort", "tm_tensor.scan") and {Hint.SORT, Hint.SCAN} & {*marks}:
            self._rows(operation, Hint.SORT if Hint.SORT in marks else Hint.SCAN)
        elif name in SORTS and operation.results:
            self._foreign_sort(operation)
        elif name == "linalg.generic":
            for hint in _WHOLE:
                if hint in marks and any(operation.result.uses):
                    self._replace_op(operation, *self._generic(operation, hint))
            if Hint.COMPUTE in marks and any(operation.result.uses):
                self._compute(operation)

    def _emitter(self, old: ops.Origin, operation: Operation, *tensors: Tensor) -> Emitter:
        """Return an emitter. Consecutive pieces of one op share one remark."""
        if old.remark is None:
            return Emitter(self._options, old)
        shapes = ", ".join(f"{t.dtype.in_torch_dialect}{show(t.shape)}" for t in tensors)
        if self._latest is None or self._latest[:2] != (old, operation.location):
            remark = Remark(old.op, source_line(operation.location), shapes)
            self._latest = old, operation.location, self._remarks.add(remark)
        self._remarks.of(self._latest[2]).shapes = shapes
        return Emitter(self._options, self._latest[2])

    def _replace_op(self, operation: Operation, *results: Tensor) -> None:
        for old, new in zip(operation.results, results):
            old.replace_all_uses_with(_cast(new.value, old))
            self.has_raised = True

    def _check(self, assertion: Operation) -> None:
        condition = made_by(assertion.operands[0], "arith.cmpi")
        read = condition and made_by(condition.operands[0], "tensor.extract")
        flags = before_partials(read.operands[0], *RESHAPES) if read else None
        generic = hinted_producer(flags, Hint.OUTSIDE) if flags is not None else None
        if generic is None or (source := source_of(generic)) is None:
            return
        op = check_at(generic, _tensor(source))
        origin = self._emitter(op.origin, assertion, op.check.tensor).origin
        checked = op.check.fault, without_reshapes(source)
        self._checks[checked] = ops.create(replace(op, origin=origin))
        assertion.erase()
        self.has_raised = True

    def _absorb_checks(self, name: str, access: Access) -> None:
        """Erase the separate checks of an access's indices, since the access makes them itself."""
        for dim, _, index in access.lookups:
            checked = Fault.bad_index(name, dim), without_reshapes(index.tensor.value)
            if index.rule.needs_check and checked in self._checks:
                self._checks[checked].erase()
        self._checks.clear()

    def _generic(self, generic: Operation, hint: Hint) -> list[Tensor]:
        """Raise a `linalg.generic` and return its result, or nothing if folding has changed it."""
        note = note_at(generic, hint)
        inputs, reads = inputs_of(generic), reads_of(generic)
        emitter = partial(self._emitter, note.origin, generic)
        tensor = partial(_tensor, is_unsigned=note.is_unsigned)
        match hint, [*inputs, *reads]:
            case Hint.GATHER, [*_, table] if reads and table.type.rank == len(note.axes):
                shape = _tensor(generic.operands[-1]).shape
                if access := access_of(note, shape, inputs, reads[:-1]):
                    source, indices = unpadded(table), [i.tensor for i in access.indices]
                    self._absorb_checks(note.origin.op, access)
                    return [emitter(source, *indices).gather(access, source)]
            case Hint.SELECT, _ if len(inputs) == 3:
                mask, values, target = map(_tensor, inputs)
                return [emitter(target, mask).select(mask, values, target)]
            case Hint.REDUCE, [last] if (first := reduced_by(generic, last, note.dims)) is not None:
                emit = emitter(values := tensor(first))
                return emit.place(ops.Reduce(emit.origin, values, note.combine, note.dims))
            case Hint.COUNT, [last] if (first := before_partials(last, *RESHAPES)) is not None:
                self._counted[first] = emitter(mask := tensor(first)).count(mask)
                return [self._counted[first].total]
            case Hint.SEARCH, [first, last] if first.type.shape == generic.result.type.shape:
                values, edges = tensor(first), tensor(last)
                return [emitter(edges, values).search(edges, values, right=note.right)]
            case Hint.SEGMENTS, [_, _, table] if len(reads) == 1:
                values, (starts, ends) = tensor(table), map(_tensor, inputs)
                return [emitter(values, starts).reduce_segments(values, starts, ends, note.combine)]
        return []

    def _compute(self, generic: Operation) -> None:
        values = _tensor(generic.operands[-1]).with_value(generic.result)
        emit = self._emitter(note_at(generic, Hint.COMPUTE).origin, generic, values)
        with builder.replacing(generic.result) as replace_with:
            replace_with(emit.compute(values).value)
        del generic.attributes[Hint.COMPUTE]

    def _rows(self, operation: Operation, hint: Hint) -> None:
        """Raise a sort or a scan of our own."""
        note, dim = note_at(operation, hint), operation.attributes["dimension"].value
        rows = _tensor(operation.operands[0], note.is_unsigned)
        emit = self._emitter(note.origin, operation, rows)
        if hint is Hint.SORT:
            self._replace_op(operation, *emit.sort(rows, dim, note.order))
        else:
            self._replace_op(operation, emit.scan(rows, dim, note.combine))

    def _foreign_sort(self, operation: Operation) -> None:
        """Raise another front end's sort: sort its first operand, and gather the others."""
        if (found := order_of(operation)) is None:
            return
        first, *others = list(operation.operands)[: len(operation.results)]
        keys, dim = _tensor(first, found[1]), operation.attributes["dimension"].value
        self._latest = None
        emit = self._emitter(ops.Origin("sort", 0), operation, keys)
        ordered, places = emit.sort(keys, dim, found[0])
        access = Access(emit.plan.pointwise(keys.shape, dim, keys.shape), (Index(places, TRUSTED),))
        moved = [emit.gather(access, _tensor(x).with_shape(keys.shape)) for x in others]
        self._replace_op(operation, ordered, *moved)

    def _foreign(self, scatter: Operation) -> Emitter:
        self._latest = None
        updates, table, *_, original = map(_tensor, scatter.operands)
        return self._emitter(ops.Origin("scatter", 0), scatter, original, table, updates)

    def _scatter(self, scatter: Operation) -> None:
        if str(scatter.result.type.element_type) not in BY_BUILTIN:
            return
        _, table, *_, original = scatter.operands
        combiner = combiner_of(scatter)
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
            last, whole = scatter, replace(_tensor(original), dtype=dtype)
            is_ours = Hint.TABLE in marks or Hint.SLOTS in marks
            rule = TRUSTED if is_ours else Rule(wraps=False, bounds=self._options.bounds)
            access, values = access_by_columns(scatter, rule)
            # Where indices may repeat, the op takes its updates in order, so the last one wins.
            in_order = combine is Combine.REPLACE and not scatter.attributes["unique_indices"].value
            values = replace(values, dtype=dtype)
            written = self._foreign(scatter).scatter(access, whole, values, combine, in_order)
        self._replace_op(last, written)

    def _unpadded_write(self, scatter: Operation) -> tuple[Operation, Tensor]:
        """Return the op that gives the write's result, and its target, both without padding."""
        original, readers = list(scatter.operands)[-1], users(scatter.result)
        padding = hinted_producer(original, Hint.PADDED)
        if padding is None or len(readers) != 1 or Hint.UNPADDED not in readers[0].attributes:
            return scatter, _tensor(original)
        tensor = unpadded(original)
        if padding.name == "linalg.fill":
            sizes = [size.on_host() for size in Slice.of(readers[0]).sizes]
            tensor = Tensor.empty(sizes, tensor.dtype)
        return readers[0], tensor

    def _planned(
        self, scatter: Operation, table: Operation, target: Tensor, combine: Combine
    ) -> Tensor | None:
        note = note_at(table, Hint.TABLE)
        if hinted_producer(target.value, Hint.PADDED) or target.rank != len(note.axes):
            return None
        batch = _tensor(list(table.operands)[-1]).shape[:-1]
        shape = (*batch, *target.shape[len(scatter.attributes["dimension_map"]) :])
        access = access_of(note, shape, inputs_of(table), reads_of(table))
        if access is None:
            return None
        values = replace(reshaped(scatter.operands[0], shape), dtype=target.dtype)
        self._absorb_checks(note.origin.op, access)
        indices = [index.tensor for index in access.indices]
        emit = self._emitter(note.origin, scatter, target, *indices, values)
        return emit.scatter(access, target, values, combine, note.deterministic)

    def _compact(self, scatter: Operation, slots: Operation, target: Tensor) -> Tensor | None:
        if len(inputs := inputs_of(slots)) != 2:
            return None
        mask, values = without_reshapes(inputs[0]), without_reshapes(scatter.operands[0])
        origin = note_at(slots, Hint.SLOTS).origin
        emit = self._emitter(origin, slots, _tensor(values), _tensor(mask))
        counted = self._counted.get(mask)
        if counted is None or producer(counted.total.value).block != scatter.block:
            counted = emit.count(_tensor(mask))
        return emit.compact_into(counted, _tensor(values), target)


def inputs_of(generic: Operation) -> list[Value]:
    """Return the tensors that a `linalg.generic` takes as inputs, and uses."""
    count = generic.attributes["operandSegmentSizes"][0]
    pairs = zip(list(generic.operands)[:count], body(generic).arguments)
    return [value for value, inside in pairs if hasattr(value.type, "shape") and any(inside.uses)]


def reads_of(generic: Operation) -> list[Value]:
    """Return the tensors that a generic's body reads by coordinates, in order."""
    return [op.operands[0] for op in nested(generic) if op.name == "tensor.extract"]


def source_of(generic: Operation) -> Value | None:
    """Return the one tensor that a generic is made from, or None if folding has changed that."""
    sources = [*inputs_of(generic), *reads_of(generic)]
    return sources[0] if len(sources) == 1 else None


def before_partials(value: Value | None, *skipped: str) -> Value | None:
    """Return the tensor that the steps of a reduction began with, looking through these ops."""
    while value is not None and (step := hinted_producer(through(value, *skipped), Hint.PARTIAL)):
        value = source_of(step)
    return None if value is None else through(value, *skipped)


def reduced_by(generic: Operation, source: Value, dims: tuple[int, ...] | None) -> Value | None:
    """Return the tensor that a reduction began with, if it still has those dimensions."""
    source = before_partials(source, *(RESHAPES if dims is None else ()))
    # Another pass may have dropped dimensions of size 1.
    is_lost = source is None or (dims and source.type.rank != generic.result.type.rank + len(dims))
    return None if is_lost else source


def unpadded(value: Value) -> Tensor:
    """Return the tensor that `value` is the padded form of; or `value` itself."""
    padding = hinted_producer(value, Hint.PADDED)
    is_filled = padding is not None and padding.name == "tensor.insert_slice"
    return Tensor.of(padding.operands[0] if is_filled else value)


def reshaped(value: Value, shape: Shape) -> Tensor:
    """Reshape `value`, by undoing earlier reshapes where possible, since they stop fusion."""
    wanted = builder.static_sizes(shape)
    while value.type.shape != wanted and made_by(value, *RESHAPES):
        value = producer(value).operands[0]
    tensor = Tensor.of(value)
    return tensor.with_shape(shape) if value.type.shape == wanted else tensor.reshape(shape)


def access_of(note: Note, shape: Shape, inputs: list[Value], reads: list[Value]) -> Access | None:
    """Rebuild the access from these inputs and reads. Return None if folding has changed them."""
    looked_up = [axis for axis in note.axes if isinstance(axis, Lookup)]
    is_input = [bool(inputs) and linalg.is_affine(lookup.axes) for lookup in looked_up]
    if (len(inputs), len(reads)) != (is_input.count(True), is_input.count(False)):
        return None
    remaining = iter(reads), iter(inputs)
    values = [next(remaining[kind]) for kind in is_input]
    if any(value.type.rank != len(lookup.axes) for value, lookup in zip(values, looked_up)):
        return None
    indices = [Index(Tensor.of(v), rule) for v, rule in zip(values, note.indices)]
    return Access(Plan(shape, note.axes), tuple(indices))
