"""The pass `tmi-make-kernels`: turns `tmi` ops into kernels for one machine.

It takes a block's ops last first, so that a kernel absorbs its producers.
"""

from typing import Any

from ..analysis.expression import Load, element_of, here
from ..analysis.functions import blocks_with_ops, entry_points
from ..analysis.poly import polys
from ..analysis.views import address_in, erase_unread, overwritten_in, readers
from ..dialect import ops
from ..dialect.remarks import editing_remarks
from ..errors import declining_at
from ..ir import Block, Operation, Tensor, Value, builder
from ..ir.bindings import body, is_unused, operations
from ..ir.control import INDEX_ERRORS
from ..upstream.f64_demotion import refuse_demotion
from . import new_tensors, selection
from .common import compaction
from .common.check import verify
from .common.move import Store, move
from .common.segments import Ranges
from .common.sorting import sort
from .common.updates import Updates
from .entry import Status, add_status, check_in_wrapper, join_at_exit
from .fusion import Fuser
from .joined_writes import writes_to_join
from .kernel import BORROWED, Catalog, Host
from .machine import Machine

INDEX_BITS = "tmi.index_bits"
_FAULTS, _WORK = "tmi.faults", "tmi.work"
_DIALECTS = ("flow", "stream", "gpu", "memref", "vector", "math", "llvm", "iree_codegen", "hal")
_PURE = ("tensor.", "linalg.", "flow.tensor.reshape", "flow.tensor.tie_shape")
_NEAR = 1024  # Checks share a launch if they are at most this many ops apart.
_JOINED = "scatter, in an earlier write's launch"
_WAITS = "tmi.waits"  # A temporary mark on a branch or a loop whose kernels use the status.


def summary_of(module: Operation) -> tuple[list[str], list[str], int | None]:
    """Return what the runtime must know of the kernels.

    That is the functions that have them, the message for each number that a failed check can
    report, from 1 on, and the most elements that a kernel visits, if that is known.
    """
    faults, work = (builder.from_attribute(module.attributes[name]) for name in (_FAULTS, _WORK))
    return [*work], faults, None if None in work.values() else max(work.values(), default=None)


def make_kernels(module: Operation, machine: Machine) -> None:
    functions = entry_points(module)
    for dialect in _DIALECTS:
        module.context.get_dialect_descriptor(dialect)
    with editing_remarks(module) as remarks:
        catalog, work = Catalog(module, machine, remarks), {}
        for name, (_, function) in functions.items():
            catalog.work.clear()
            status = add_status(function)
            latest = _dispatch_block(catalog, body(function), status)
            join_at_exit(function, [latest.get(v, v) for v in (status.halt, status.report)])
            names = [op.name for op in operations(body(function))]
            is_ours = not any(name.startswith(("linalg", "iree_", "scf")) for name in names)
            most = max(filter(None, catalog.work), default=0)
            work[name] = most if is_ours and None not in catalog.work else None
        messages = [fault.fixed_message(limit) for fault, limit in catalog.faults]
        for wrapper, _ in functions.values():
            check_in_wrapper(wrapper, messages)
        patterns = [fault.pattern() for fault, _ in catalog.faults]
        builder.annotate(module, {_FAULTS: patterns, _WORK: work, INDEX_BITS: machine.index_bits})
        if listed := [p for p, (fault, _) in zip(patterns, catalog.faults) if fault.is_index_error]:
            module.attributes[INDEX_ERRORS] = builder.to_attribute(listed)
        if not machine.has_our_driver:
            refuse_demotion(module)
    builder.simplify(module)


def _dispatch_block(catalog: Catalog, block: Block, status: Status) -> dict[Value, Value]:
    """Replace the block's `tmi` ops with dispatches. Return the last form of what they borrow."""
    overwritten = overwritten_in(block)
    waiting = operations(block)
    groupings: dict[object, Any] = {}
    writes = [op for op in waiting if ops.is_a(op, ops.Write) or blocks_with_ops(op)]
    fusing = new_tensors.work_after_lazy_ops(block)
    while waiting:
        operation = waiting.pop()
        if writes and writes[-1] is operation:
            writes.pop()
        op = ops.read(operation, ops.Op)
        origin, last_write = op.origin if op else ops.Origin(), writes[-1] if writes else None
        host = Host(catalog, status, overwritten, origin, [operation], last_write, groupings)
        with builder.before(operation), declining_at(operation.location):
            results = _build_kernels(host, op, waiting) if op else None
            if not fusing.isdisjoint(operation.results) and readers(operation.result):
                results = new_tensors.fill_fusing(host, operation)
        if results is None:
            _leave_to_iree(host, operation)
            continue
        for old, new in zip([result for each in host.lowered for result in each.results], results):
            if new.value in host.written:
                old.replace_all_uses_with(host.written[new.value])
        catalog.remarks.of(host.origin).kernels[:0] = host.kernels
        for each in host.lowered:
            if each is not operation:
                waiting.remove(each)
                writes.remove(each)
            catalog.checked.discard(each)
            erase_unread(each)
    return _pass_on_borrowed(block, status)


def _leave_to_iree(host: Host, operation: Operation) -> None:
    """Erase an op of IREE's if it is unused. In a branch or a loop, dispatch the ops of ours."""
    is_pure = operation.name.startswith(_PURE) and operation.name != "tensor.dim"
    if is_pure and is_unused(operation) and hasattr(operation.results[0].type, "shape"):
        operation.erase()
    elif any([_dispatch_inner(host.catalog, b, host.status) for b in blocks_with_ops(operation)]):
        operation.attributes[_WAITS] = builder.to_attribute(None)


def _dispatch_inner(catalog: Catalog, block: Block, outer: Status) -> bool:
    """Dispatch a block of a branch or a loop. Return whether its kernels use the status.

    IREE may clone a tensor that a region passes on, and a failure would be lost in the clone. So
    the block imports the status anew, and the host waits before it and at its end.
    """
    with builder.before(operations(block)[0]):
        first = outer.imported_again()
    latest = _dispatch_block(catalog, block, first)
    if first.halt not in latest:
        first.erase()
        return False
    with builder.before(operations(block)[-1]):
        first.awaited(latest)
    return True


def _build_kernels(host: Host, op: ops.Op, earlier: list[Operation]) -> list[Tensor]:
    """Build the op's kernels, and return the tensors that they write for its results."""
    results = [t if isinstance(op, ops.Write) else t.blank() for t in op.results()]
    (operation,) = host.lowered
    wanted = [new if readers(old) else None for old, new in zip(operation.results, results)]
    is_read, is_aligned = any(wanted), new_tensors.stays_aligned(operation)
    match op:
        case ops.Verify() | ops.Gather() if not is_read:
            if operation not in host.catalog.checked:
                _verify_together(host, op, earlier)
            host.kernels += ["gather, fused into its user"] * isinstance(op, ops.Gather)
        case ops.Lazy() if is_read:
            new_tensors.fill_lazy(host, operation, op, *results)
        case ops.Assign(_, target):
            fuser, shape = Fuser(host), polys(op.shape)
            mask = fuser.express(op.mask, here(shape)) if op.mask else None
            values = fuser.express(op.values, here(shape))
            view = Load(target.dtype, address_in(op, here(shape)), target.value, is_aligned)
            move(host, "select" if mask else "assign", shape, Store(values, view, mask))
        case ops.Scatter():
            host.lowered = writes_to_join(host, operation, earlier)
            first, *others = filter(None, (ops.read(each, ops.Scatter) for each in host.lowered))
            results, host.origin = [each.target for each in (first, *others)], first.origin
            checking = Updates(host, first, is_aligned or bool(others), checking=True)
            joined = [Updates(host, each, True, checking=False) for each in others]
            selection.scatter(host, checking, *joined)
            for other in others:
                host.catalog.remarks.of(other.origin).kernels.insert(0, _JOINED)
        case ops.Sort() if is_read:
            sort(host, op, wanted, selection.select, selection.radix_pass)
        case ops.Scan() if is_read:
            selection.scan(host, op, *results)
        case ops.SegmentReduce() if is_read:
            whole = element_of(results[0], polys(results[0].shape), is_aligned)
            selection.reduce_segments(host, Ranges(host, op, whole))
        case ops.Count():
            compaction.count(host, op, *results)
        case ops.Compact():
            compaction.compact(host, op)
    return results


def _verify_together(host: Host, op: ops.Verify | ops.Gather, earlier: list[Operation]) -> None:
    """Make an op's checks, and in the same launch those of like ops since the last write."""

    def form(each: ops.Verify | ops.Gather) -> object:
        return [(check.fault, polys(check.tensor.shape)) for check in each.checks() if check]

    checks = [*op.checks()]
    for operation in reversed(earlier[-_NEAR:] if any(checks) else []):
        if operation.name == "tensor.extract" or not host.follows_last_write(operation):
            break  # The host must not use a size, nor a write begin, before an earlier check.
        other = ops.read(operation, type(op))
        if other and operation not in host.catalog.checked and form(other) == form(op):
            checks[:0] = other.checks()
            host.catalog.checked.add(operation)
    verify(host, checks)


def _pass_on_borrowed(block: Block, status: Status) -> dict[Value, Value]:
    """Thread each borrowed tensor from one dispatch to the next, so that IREE never clones it."""
    latest: dict[Value, Value] = {}
    for operation in operations(block):
        if BORROWED in operation.attributes:
            first = operation.attributes["operandSegmentSizes"][0]
            tied = zip(operation.attributes["tied_operands"], operation.results)
            for is_borrowed, (place, result) in zip(operation.attributes[BORROWED], tied):
                tensor = operation.operands[first + place.value]
                operation.operands[first + place.value] = latest.get(tensor, tensor)
                if is_borrowed:
                    latest[tensor] = result
            del operation.attributes[BORROWED]
        elif _WAITS in operation.attributes:
            with builder.before(operation):
                status.awaited(latest)
            del operation.attributes[_WAITS]
    return latest
