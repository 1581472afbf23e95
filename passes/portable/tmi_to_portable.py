"""The pass `tmi-to-portable`: lowers to `tm_tensor` and linalg, which any back end takes."""

from collections.abc import Iterable

from ..dialect import ops
from ..dialect.access import Check
from ..dialect.combine import Combine
from ..dialect.encoding import Encoder
from ..dialect.hints import Combiner, Hint, Range, mark, marked
from ..dialect.index import counter_for
from ..dialect.remarks import drop_remarks
from ..errors import Declined
from ..ir import linalg
from ..ir.bindings import Block, Operation, Value, made_by, nested, operations
from ..ir.builder import Builder
from ..ir.cleanup import erase_unused_sizes, load_dialects
from ..ir.control import require
from ..ir.dtypes import I32, I64
from ..ir.scalar import Scalar, as_scalar
from ..ir.tensor import Tensor
from ..options import Options
from ..plan import Along, Lookup, Plan
from ..upstream.private_copies import copy_old_contents, copy_shifted_parts, copy_unchanged_parts
from . import levels, rows, to_scatter
from .guards import Guards, IreeGuards


def lower_tmi(root: Operation, options: Options) -> None:
    tmi_to_portable(root, guards=options.guards)
    drop_remarks(root)


def tmi_to_portable(root: Operation, *, guards: bool = True) -> None:
    builder = Builder(root)
    lowering = _Lowering(builder, IreeGuards() if guards else Guards())
    with root.context:
        load_dialects(builder)
        if guards:
            copy_unchanged_parts(builder, root)
        blocks = [op.block for op in nested(root) if ops.is_a(op, ops.Op)]
        for block in [b for n, b in enumerate(blocks) if not n or b != blocks[n - 1]]:
            lowering.lower_block(block)
        lowering.erase_counts()
        if guards:
            copy_shifted_parts(builder, root)
            copy_old_contents(builder, root)


class _Lowering:
    def __init__(self, builder: Builder, guards: Guards) -> None:
        self._builder, self._guards = builder, guards
        self._counts: list[Operation] = []  # They stay until their `tmi.compact`s are gone.
        self._running: dict[Value, Tensor] = {}  # Each mask's prefix sums, by its packed form.

    def lower_block(self, block: Block) -> None:
        builder = self._builder
        found = [op for op in operations(block) if ops.is_a(op, ops.Op) and op not in self._counts]
        for operation in found:
            op = ops.read(builder, operation, ops.Op)
            with builder.before(operation):
                for old, new in zip(operation.results, self._lower(operation, op)):
                    old.replace_all_uses_with(new.value)
            if isinstance(op, ops.Count):
                self._counts.append(operation)
            else:
                erase_unused_sizes(operation)
        if found:
            self._guards.finish(builder, block)

    def erase_counts(self) -> None:
        for operation in self._counts:
            erase_unused_sizes(operation)

    def _lower(self, operation: Operation, op: ops.Op | None) -> list[Tensor]:
        assert op is not None
        match op:
            case ops.Verify(_, check):
                self._check(op.origin, [check])
                return []
            case ops.Compute(_, values):
                is_computed = made_by(values.value, "linalg.generic")
                return [marked(values, Hint.COMPUTE, op.origin) if is_computed else values]
            case ops.Gather():
                self._check(op.origin, op.checks())
                return [to_scatter.gather(op, self._guards)]
            case ops.Reduce(_, values, combine, dims, None):
                combiner = Combiner(op.origin, combine, values.dtype.is_unsigned, dims)
                total = levels.reduce(values, combine, values.dtype, dims)
                return [marked(total, Hint.REDUCE, combiner)]
            case ops.Count(_, mask):
                dtype = counter_for(mask.count())
                self._running[operation.results[1]] = levels.prefix_sums(mask.flatten(), dtype)
                total = levels.reduce(mask, Combine.ADD, dtype)
                wide = linalg.elementwise(lambda n: n.to(I64), I64, marked(total, Hint.PARTIAL))
                return [marked(wide, Hint.COUNT, op.origin)]
            case ops.Scatter(view=None):
                self._check(op.origin, op.checks())
                return [to_scatter.scatter(op, self._guards)]
            case ops.Assign(_, target, None, values, Tensor() as mask):
                blended = linalg.elementwise(Scalar.blend, target.dtype, mask, values, target)
                return [marked(blended, Hint.SELECT, op.origin)]
            case ops.Sort():
                return rows.sort(op, self._guards)
            case ops.Scan():
                return [rows.scan(op)]
            case ops.Search():
                return [rows.search(op, self._guards)]
            case ops.SegmentReduce():
                return [rows.segment_reduce(op, self._guards)]
            case ops.Compact(view=None):
                return [self._compact(op)]
        raise Declined(
            f"{op.name} has no portable form once buffers are placed", operation.location
        )

    def _compact(self, op: ops.Compact) -> Tensor:
        count = ops.read_producer(self._builder, op.packed.value, ops.Count)
        if count is None:
            raise Declined("tmi.compact takes the results of a tmi.count")
        mask, dtype = count.mask.flatten(), counter_for(count.mask.count())
        (room,), target = op.target.shape, op.target

        def slot(is_set: Scalar, running: Scalar) -> Scalar:
            spare = as_scalar(self._builder, room, dtype)
            return is_set.select((running - 1).min(spare), spare)

        slots = linalg.elementwise(slot, dtype, mask, self._running[op.packed.value])
        table = marked(slots, Hint.SLOTS, op.origin).split([[*mask.shape, 1]])
        table, values = self._guards.inputs(table, op.values.flatten(), op.values, False)
        padded = self._guards.padded(Plan(mask.shape, (Lookup((Along(0),)),)), target)
        written = to_scatter.tm_scatter(padded, table, values, Combine.REPLACE, False)
        return marked(written.corner(target.shape), Hint.UNPADDED)

    def _check(self, origin: ops.Origin, checks: Iterable[Check | None]) -> None:
        for check in checks:
            if check is not None and check.active != 0:
                failed = levels.reduce(self._outside(origin, check), Combine.MAXIMUM, I32)
                holds = marked(failed, Hint.PARTIAL).element() <= 0
                limit = check.limit if isinstance(check.limit, int) else None
                message = check.fault.fixed_message(limit)
                mark(self._builder, require(holds, message), Hint.CHECK)

    def _outside(self, origin: ops.Origin, check: Check) -> Tensor:
        """Return a tensor that is 1 for each element that fails the check."""
        builder, tensor = self._builder, check.tensor
        is_unsigned = tensor.dtype.is_unsigned
        bounds = Range(
            origin, check.low, check.high, check.fault, check.limit, check.active, is_unsigned
        )

        def element(number: Scalar, *scalars: Scalar) -> Scalar:
            given = iter(scalars)
            low, high, _, active = (
                as_scalar(builder, next(given) if isinstance(size, Scalar) else size, I64)
                for size in (check.low, check.high, check.limit, check.active)
            )
            outside = (number.to(I64) < low) | (number.to(I64) >= high)
            return (outside & (isinstance(check.active, int) or active.ne(0))).to(I32)

        everywhere, flags = linalg.identity(tensor.rank), Tensor.empty(builder, tensor.shape, I32)
        flags = linalg.generic(
            tensor.shape,
            [(tensor, everywhere)],
            (flags, everywhere),
            lambda *scalars: element(*scalars[:-1]),
            Encoder(builder, bounds).sizes,
        )
        return marked(flags, Hint.OUTSIDE, bounds)
