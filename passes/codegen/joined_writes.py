"""Joins consecutive writes of one form, as to the caches of several layers, in one kernel."""

from ..analysis.expression import loads
from ..analysis.poly import polys
from ..dialect import ops
from ..dialect.combine import Combine
from ..ir import Operation
from ..ir.bindings import users
from .common.updates import Updates
from .kernel import Host

_MAX_WRITES, _MAX_DYNAMIC_WRITES = 8, 2  # Each dynamic size is one of Metal's 64 constants.
_MAX_TENSORS = 14  # With the status, Metal's 16 bindings.
_PURE = ("arith.", "tensor.", "linalg.", "flow.tensor.reshape", "hal.tensor.import")


def writes_to_join(host: Host, last: Operation, earlier: list[Operation]) -> list[Operation]:
    """Return the earlier writes that can be delayed to join `last`, and `last`, in program order.

    Only the first may have a check, since a failure must not undo the writes before it.
    """
    joined, final = [last], ops.read(last, ops.Scatter)
    if final is None or _form(final) is None or any(final.checks()):
        return joined
    is_static = all(isinstance(size, int) for size in (*final.shape, *final.access.plan.shape))
    most = _MAX_WRITES if is_static else _MAX_DYNAMIC_WRITES
    for operation in reversed(earlier):
        write, lazy = ops.read(operation, ops.Scatter), ops.read(operation, ops.Compute)
        if operation.name.startswith(_PURE) or (lazy and not lazy.pinned):
            continue
        if write is None or _form(write) != _form(final):
            break
        later = users(operation.result)
        can_wait = all(op.block == last.block and last.is_before_in_block(op) for op in later)
        if not can_wait or not _are_independent(host, [operation, *joined]):
            break
        joined.insert(0, operation)
        if any(write.checks()) or len(joined) == most:
            break
    return joined


def _form(write: ops.Scatter | None) -> object:
    """Return what joined writes must have in common, or None for one that is never joined."""
    if write is None or write.combine is not Combine.REPLACE or write.deterministic:
        return None
    if write.is_temporary or write.access.may_miss(write.shape):
        return None
    return polys(write.access.plan.shape), write.access.plan.axes, write.target.dtype


def _are_independent(host: Host, writes: list[Operation]) -> bool:
    """Return whether no write reads what another writes, and one kernel can bind all tensors."""
    read, written = set(), {write.operands[0] for write in writes}
    for op in filter(None, (ops.read(w, ops.Scatter) for w in writes)):
        updates = Updates(host, op, True, checking=False)
        roots = updates.values, *updates.destination.children()
        read |= {load.value for load in loads(*roots)}
    return not read & written and len(read | written) <= _MAX_TENSORS
