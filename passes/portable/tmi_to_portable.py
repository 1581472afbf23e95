"""The pass `tmi-to-portable`: lowers to `tm_tensor` and linalg, which any back end takes."""

from ..dialect import ops
from ..dialect.access import counter_for
from ..dialect.combine import Combine
from ..dialect.hints import Hint, marked
from ..dialect.remarks import editing_remarks
from ..errors import Declined
from ..ir import Operation, Scalar, Tensor, Value, builder, linalg
from ..ir.bindings import made_by, nested
from ..ir.control import require
from ..ir.dtypes import I32, I64
from ..ir.scalar import as_scalar
from ..options import Options
from ..plan import Along, Lookup, Plan
from ..upstream import guarding
from . import levels, rows, to_scatter

_SIZES = ("tensor.dim", "arith.constant", "arith.addi", "arith.subi", "arith.muli", "arith.divui")


def lower_tmi(root: Operation, options: Options) -> None:
    tmi_to_portable(root, guards=options.guards)
    with editing_remarks(root) as remarks:
        remarks.clear()


def tmi_to_portable(root: Operation, *, guards: bool = True) -> None:
    builder.load_dialects()
    found = ops.among(nested(root))
    blocks = dict.fromkeys(operation.block for operation in found)
    running: dict[Value, Tensor] = {}  # Each mask's prefix sums, by its packed form.
    for operation in builder.visit(found):
        for old, new in zip(operation.results, _lower(operation, running, guards)):
            old.replace_all_uses_with(new.value)
    for operation in reversed(found):  # Until now, a `tmi.compact` could look at its `tmi.count`.
        builder.erase_with_inputs(operation, *_SIZES)
    if guards:
        for block in blocks:  # Only now are all readers known.
            guarding.copy_what_is_shared(block)
            guarding.keep_strided_reads_scalar(block)
        guarding.copy_shifted_parts(root)
        guarding.copy_old_contents(root)


def _lower(operation: Operation, running: dict[Value, Tensor], guards: bool) -> list[Tensor]:
    op = ops.read(operation, ops.Op)
    if isinstance(op, ops.Gather | ops.Scatter | ops.Verify):
        for check in filter(None, op.checks()):
            _check(ops.Verify(op.origin, check))
    match op:
        case ops.Verify():
            return []
        case ops.Compute(_, values):
            is_computed = made_by(values.value, "linalg.generic")
            return [marked(values, Hint.COMPUTE, op) if is_computed else values]
        case ops.Gather():
            return [to_scatter.gather(op, guards)]
        case ops.Reduce(_, values, combine, parts=None):
            total = levels.reduce(values, combine, values.dtype, op.reduced)
            return [marked(total, Hint.REDUCE, op)]
        case ops.Count(_, mask):
            dtype = counter_for(mask.count())
            running[operation.results[1]] = levels.prefix_sums(mask.flatten(), dtype)
            total = levels.reduce(mask, Combine.ADD, dtype, range(mask.rank))
            wide = linalg.elementwise(lambda n: n.to(I64), I64, marked(total, Hint.PARTIAL))
            return [marked(wide, Hint.COUNT, op)]
        case ops.Scatter(view=None):
            return [to_scatter.scatter(op, guards)]
        case ops.Assign(_, target, None, values, Tensor() as mask):
            blended = linalg.elementwise(Scalar.blend, target.dtype, mask, values, target)
            return [marked(blended, Hint.SELECT, op)]
        case ops.Sort():
            return rows.sort(op, guards)
        case ops.Scan():
            return [rows.scan(op)]
        case ops.Search():
            return [rows.search(op, guards)]
        case ops.SegmentReduce():
            return [rows.segment_reduce(op, guards)]
        case ops.Compact(view=None):
            return [_compact(op, running, guards)]
    message = f"{operation.name} has no portable form once buffers are placed"
    raise Declined(message, operation.location)


def _compact(op: ops.Compact, running: dict[Value, Tensor], guards: bool) -> Tensor:
    count = ops.read_producer(op.packed.value, ops.Count)
    if count is None:
        raise Declined("tmi.compact takes the results of a tmi.count")
    mask, dtype = count.mask.flatten(), counter_for(count.mask.count())
    (room,), target = op.target.shape, op.target

    def slot(is_set: Scalar, so_far: Scalar) -> Scalar:
        spare = as_scalar(room, dtype)
        return is_set.select((so_far - 1).min(spare), spare)

    slots = linalg.elementwise(slot, dtype, mask, running[op.packed.value])
    table, values = marked(slots, Hint.SLOTS, op).split([[*mask.shape, 1]]), op.values.flatten()
    values = guarding.copy_if_single_part(values, op.values) if guards else values
    padded = to_scatter.padded(Plan(mask.shape, (Lookup((Along(0),)),)), target, guards)
    written = to_scatter.tm_scatter(padded, table, values, Combine.REPLACE, False)
    return marked(written.corner(target.shape), Hint.UNPADDED)


def _check(op: ops.Verify) -> None:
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
