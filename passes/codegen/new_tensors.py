"""The kernel that fills a new tensor with reads, searches, reductions and elementwise work."""

from dataclasses import replace

from ..analysis.expression import Address, Expression, here, row_major
from ..analysis.poly import Sizes, polys
from ..analysis.views import Elementwise, Place, readers, sizes_as_typed, tensor_of, viewed
from ..dialect import ops
from ..ir.bindings import Block, Operation, Value, operations, producer
from ..ir.scalar import Size
from ..ir.tensor import Tensor
from .common.move import Destination, move
from .common.reductions import ReductionJob, reductions_in
from .common.segments import Ranges
from .fusion import Fuser, can_fuse
from .kernel import Host
from .selection import kernels_for

_NAMES = {ops.Gather: "gather", ops.Search: "search"}


def work_after_lazy_ops(block: Block) -> set[Value]:
    """Return the elementwise results and the concatenations that might fuse one of our ops."""
    found, reached = set[Value](), set[Value]()
    for operation in operations(block):
        if ops.is_a(operation, ops.Lazy) or ops.is_a(operation, ops.SegmentReduce):
            reached.add(operation.result)
        elif operation.name == "tensor.concat":
            found.update(operation.results if reached.issuperset(operation.operands) else ())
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
    whole = _new(like, shape, is_aligned)
    return _fill(host, _NAMES.get(type(op), "map"), fuser, values, shape, whole, parts)


def fill_elementwise(host: Host, operation: Operation, is_aligned: bool) -> Tensor | None:
    """Make a kernel for an elementwise op that fuses one of ours. Otherwise return None."""
    like, generic = tensor_of(operation.result), Elementwise.of(operation)
    if like.is_empty or generic is None:
        return None
    shape = polys(like.shape)
    fuser = Fuser(host, shape)
    values = fuser.elementwise(generic, Place(like.value, shape, here(shape)))
    if (origin := _origin(host, fuser, values)) is None:
        return None
    host.origin = origin
    return _fill(host, "map", fuser, values, shape, _new(like, shape, is_aligned))


def fill_concatenation(host: Host, operation: Operation, is_aligned: bool) -> Tensor | None:
    """Have the kernel that makes each part store it straight into the result."""
    dim = operation.attributes["dim"].value
    parts = [*map(tensor_of, operation.operands)]
    if any(part.is_empty or not isinstance(part.shape[dim], int) for part in parts):
        return None
    sizes = [*parts[0].shape]
    sizes[dim] = sum(part.shape[dim] for part in parts)
    result = replace(parts[0], value=None, shape=(*sizes_as_typed(operation.result, sizes),))
    start = Address()
    for part in parts:
        shape, made = polys(part.shape), producer(part.value)
        at = [address + start if n == dim else address for n, address in enumerate(here(shape))]
        into = Destination(result, row_major(at, polys(sizes)), is_aligned)
        op = ops.read(made, ops.Op)
        own = replace(host, origin=op.origin if op else host.origin, kernels=[])
        is_alone = readers(part.value) == [operation] and host.follows_last_write(made)
        if isinstance(op, ops.SegmentReduce) and is_alone:
            result = kernels_for(host).reduce_segments(own, Ranges(own, op, into))
        else:
            fuser = Fuser(own, shape)
            values = fuser.express(part, here(shape))
            own.origin = _origin(own, fuser, values) or own.origin
            result = _fill(own, "map", fuser, values, shape, into)
        host.catalog.remarks.of(own.origin).kernels[:0] = own.kernels
        start += Address(shape[dim])
    return result


def fill_segments(host: Host, op: ops.SegmentReduce, is_aligned: bool) -> Tensor:
    (like,) = op.results()
    whole = _new(like, polys(like.shape), is_aligned)
    return kernels_for(host).reduce_segments(host, Ranges(host, op, whole))


def _origin(host: Host, fuser: Fuser, values: Expression) -> ops.Origin | None:
    """Return the origin of the first op of ours that the expression fuses, if there is one."""
    fused = (ops.read(op, ops.Lazy) for op in fuser.fused_ops(values))
    return next((op.origin for op in fused if op), None)


def _new(like: Tensor, shape: Sizes, is_aligned: bool) -> Destination:
    return Destination(like.with_value(None), row_major(here(shape), shape), is_aligned)


def _fill(
    host: Host,
    name: str,
    fuser: Fuser,
    values: Expression,
    shape: Sizes,
    destination: Destination,
    parts: Size | None = None,
) -> Tensor:
    host.catalog.checked.update(fuser.checked_by(values))
    if not reductions_in(values):
        return move(host, name, shape, values, destination)
    assert fuser.shape is not None
    job = ReductionJob(host, fuser.shape, fuser.rows, values, destination, parts or 1)
    return kernels_for(host).reduce_rows(host, job)
