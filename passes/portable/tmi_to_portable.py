"""The pass `tmi-to-portable`: lowers to `tm_tensor` and linalg, which any back end takes."""

from ..dialect import ops
from ..dialect.access import counter_for
from ..dialect.combine import Combine
from ..dialect.hints import Hint, marked
from ..dialect.remarks import drop_remarks
from ..errors import Declined
from ..ir import Block, Operation, Scalar, Tensor, Value, builder, linalg
from ..ir.bindings import made_by, nested, operations
from ..ir.control import require
from ..ir.dtypes import I32, I64
from ..ir.scalar import as_scalar
from ..options import Options
from ..plan import Along, Lookup, Plan
from ..upstream import private_copies
from ..upstream.hidden_zeros import keep_strided_reads_scalar
from . import levels, rows, to_scatter

_SIZES = ("tensor.dim", "arith.constant", "arith.addi", "arith.subi", "arith.muli", "arith.divui")


def lower_tmi(root: Operation, options: Options) -> None:
    tmi_to_portable(root, guards=options.guards)
    drop_remarks(root)


def tmi_to_portable(root: Operation, *, guards: bool = True) -> None:
    lowering = _Lowering(guards)
    builder.load_dialects()
    if guards:
        private_copies.copy_unchanged_parts(root)
    blocks = [op.block for op in nested(root) if ops.is_a(op, ops.Op)]
    for block in [b for n, b in enumerate(blocks) if not n or b != blocks[n - 1]]:
        lowering.lower_block(block)
    for count in lowering.counts:
        builder.erase_with_inputs(count, *_SIZES)
    if guards:
        private_copies.copy_shifted_parts(root)
        private_copies.copy_old_contents(root)


class _Lowering:
    def __init__(self, guards: bool) -> None:
        self._guards = guards
        self.counts: list[Operation] = []  # They stay until their `tmi.compact`s are gone.
        self._running: dict[Value, Tensor] = {}  # Each mask's prefix sums, by its packed form.

    def lower_block(self, block: Block) -> None:
        found = [op for op in operations(block) if ops.is_a(op, ops.Op) and op not in self.counts]
        for operation in builder.visit(found):
            for old, new in zip(operation.results, self._lower(operation)):
                old.replace_all_uses_with(new.value)
            if ops.is_a(operation, ops.Count):
                self.counts.append(operation)
            else:
                builder.erase_with_inputs(operation, *_SIZES)
        if found and self._guards:  # Only now are all readers known.
            private_copies.copy_what_is_shared(block)
            keep_strided_reads_scalar(block)

    def _lower(self, operation: Operation) -> list[Tensor]:
        op = ops.read(operation, ops.Op)
        if isinstance(op, ops.Gather | ops.Scatter | ops.Verify):
            for check in filter(None, op.checks()):
                self._check(ops.Verify(op.origin, check))
        match op:
            case ops.Verify():
                return []
            case ops.Compute(_, values):
                is_computed = made_by(values.value, "linalg.generic")
                return [marked(values, Hint.COMPUTE, op) if is_computed else values]
            case ops.Gather():
                return [to_scatter.gather(op, self._guards)]
            case ops.Reduce(_, values, combine, parts=None):
                total = levels.reduce(values, combine, values.dtype, op.reduced)
                return [marked(total, Hint.REDUCE, op)]
            case ops.Count(_, mask):
                dtype = counter_for(mask.count())
                self._running[operation.results[1]] = levels.prefix_sums(mask.flatten(), dtype)
                total = levels.reduce(mask, Combine.ADD, dtype, range(mask.rank))
                wide = linalg.elementwise(lambda n: n.to(I64), I64, marked(total, Hint.PARTIAL))
                return [marked(wide, Hint.COUNT, op)]
            case ops.Scatter(view=None):
                return [to_scatter.scatter(op, self._guards)]
            case ops.Assign(_, target, None, values, Tensor() as mask):
                blended = linalg.elementwise(Scalar.blend, target.dtype, mask, values, target)
                return [marked(blended, Hint.SELECT, op)]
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
        message = f"{operation.name} has no portable form once buffers are placed"
        raise Declined(message, operation.location)

    def _compact(self, op: ops.Compact) -> Tensor:
        count = ops.read_producer(op.packed.value, ops.Count)
        if count is None:
            raise Declined("tmi.compact takes the results of a tmi.count")
        mask, dtype = count.mask.flatten(), counter_for(count.mask.count())
        (room,), target = op.target.shape, op.target

        def slot(is_set: Scalar, running: Scalar) -> Scalar:
            spare = as_scalar(room, dtype)
            return is_set.select((running - 1).min(spare), spare)

        slots = linalg.elementwise(slot, dtype, mask, self._running[op.packed.value])
        table, values = marked(slots, Hint.SLOTS, op).split([[*mask.shape, 1]]), op.values.flatten()
        values = private_copies.copy_if_single_part(values, op.values) if self._guards else values
        padded = to_scatter.padded(Plan(mask.shape, (Lookup((Along(0),)),)), target, self._guards)
        written = to_scatter.tm_scatter(padded, table, values, Combine.REPLACE, False)
        return marked(written.corner(target.shape), Hint.UNPADDED)

    def _check(self, op: ops.Verify) -> None:
        """Flag each element that fails the check, and assert that no flag is set."""
        check, tensor = op.check, op.check.tensor
        bounds = check.low, check.high, check.limit, check.active
        if check.active == 0:
            return

        def is_outside(number: Scalar, *scalars: Scalar) -> Scalar:
            given = iter(scalars)
            passed = [next(given) if isinstance(size, Scalar) else size for size in bounds]
            low, high, _, active = (as_scalar(size, I64) for size in passed)
            outside = (number.to(I64) < low) | (number.to(I64) >= high)
            return (outside & (isinstance(check.active, int) or active.ne(0))).to(I32)

        axes, flags = linalg.identity(tensor.rank), Tensor.empty(tensor.shape, I32)
        sizes = [size for size in bounds if isinstance(size, Scalar)]
        flags = linalg.generic(tensor.shape, [(tensor, axes)], (flags, axes), is_outside, sizes)
        marked(flags, Hint.OUTSIDE, op)
        failed = levels.reduce(flags, Combine.MAXIMUM, I32, range(flags.rank))
        message = check.fault.fixed_message(check.limit if isinstance(check.limit, int) else None)
        assertion = require(marked(failed, Hint.PARTIAL).element() <= 0, message)
        assertion.attributes[Hint.CHECK] = builder.to_attribute(None)
