"""The kernel that fills a new tensor with reads, searches, reductions and elementwise work."""

from dataclasses import replace

from ..analysis.expression import Expression, here, row_major
from ..analysis.poly import polys
from ..analysis.views import Elementwise, Place, viewed
from ..dialect import ops
from ..ir.bindings import Block, Operation, Value, operations
from ..ir.scalar import Size
from ..ir.tensor import Tensor
from .common.move import Destination, move
from .common.reductions import ReductionJob, reductions_in
from .fusion import Fuser, can_fuse
from .kernel import Host
from .selection import kernels_for

_NAMES = {ops.Gather: "gather", ops.Search: "search"}


def work_after_lazy_ops(block: Block) -> set[Value]:
    """Return the results of elementwise ops that might fuse a read, search or reduction."""
    found, reached = set(), set()
    for operation in operations(block):
        if ops.is_a(operation, ops.Lazy):
            reached.add(operation.result)
        elif len(operation.results) == 1 and not reached.isdisjoint(operation.operands):
            generic = Elementwise.of(operation)
            if generic and not generic.is_view and can_fuse(generic):
                found.add(operation.result)
            if operation.result in found or viewed(operation.result) is not None:
                reached.add(operation.result)
    return found


def fill_lazy(host: Host, operation: Operation, op: ops.Lazy, is_aligned: bool) -> Tensor:
    (like,) = op.results()
    parts = op.parts if isinstance(op, ops.Reduce) else None
    shape = polys(like.shape[parts is not None :])
    fuser = Fuser(host, shape)
    fuser.may_reduce = parts is None
    values = fuser.lazy(operation, op, here(shape))
    assert values is not None
    return _fill(host, _NAMES.get(type(op), "map"), fuser, values, like, is_aligned, parts)


def fill_elementwise(host: Host, operation: Operation, is_aligned: bool) -> Tensor | None:
    """Make a kernel for an elementwise op that fuses one of ours. Otherwise return None."""
    like, generic = host.views.tensor(operation.result), Elementwise.of(operation)
    if like.is_empty or generic is None:
        return None
    shape = polys(like.shape)
    fuser = Fuser(host, shape)
    values = fuser.elementwise(generic, Place(like.value, shape, here(shape)))
    for first in fuser.fused_ops(values)[:1]:
        op = ops.read(host.views.builder, first, ops.Lazy)
        host.origin = op.origin if op else host.origin
        return _fill(host, "map", fuser, values, like, is_aligned)
    return None


def _fill(
    host: Host,
    name: str,
    fuser: Fuser,
    values: Expression,
    like: Tensor,
    is_aligned: bool,
    parts: Size | None = None,
) -> Tensor:
    host.catalog.checked.update(fuser.checked_by(values))
    shape = polys(like.shape[parts is not None :])
    whole = Destination(replace(like, value=None), row_major(here(shape), shape), is_aligned)
    if not reductions_in(values):
        return move(host, name, shape, values, whole)
    assert fuser.shape is not None
    job = ReductionJob(host, fuser.shape, fuser.rows, values, whole, parts or 1)
    return kernels_for(host).reduce_rows(host, job)
