"""The kernel that fills a new tensor with reads, searches, reductions and elementwise work."""

from dataclasses import replace

from ..analysis import views
from ..analysis.expression import Address, Load, element_of, here, row_major
from ..analysis.poly import Sizes, polys
from ..dialect import ops
from ..ir import Block, Operation, Size, Tensor, Value
from ..ir.bindings import operations, producer
from .common.move import Store, move
from .common.reductions import ReductionJob, reductions_in
from .common.segments import Ranges
from .fusion import Fuser, can_fuse
from .kernel import Host
from .selection import reduce_rows, reduce_segments

_EMBEDDING = ("tensor.concat", "tensor.pad", "flow.tensor.update")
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
            generic = views.Elementwise.of(operation)
            if generic and not generic.is_view and can_fuse(generic):
                found.add(operation.result)
            if operation.result in found or views.viewed(operation.result) is not None:
                reached.add(operation.result)
    return found


def fill_lazy(host: Host, operation: Operation, op: ops.Lazy, result: Tensor) -> None:
    parts = op.parts if isinstance(op, ops.Reduce) else None
    shape = polys(result.shape[parts is not None :])
    fuser = Fuser(host, shape)
    fuser.may_reduce = parts is None
    values = fuser.lazy(operation, op, here(shape))
    assert values is not None
    whole = element_of(result, shape, stays_aligned(operation))
    _fill(host, _NAMES.get(type(op), "map"), fuser, shape, Store(values, whole), parts)


def fill_fusing(host: Host, operation: Operation) -> list[Tensor] | None:
    """Make kernels for an op of IREE's that fuses one of ours. Otherwise return None."""
    if operation.name == "tensor.concat":
        return _fill_concatenation(host, operation)
    like, generic = views.tensor_of(operation.result), views.Elementwise.of(operation)
    if like.is_empty or generic is None:
        return None
    shape = polys(like.shape)
    fuser = Fuser(host, shape)
    values = fuser.elementwise(generic, views.Place(like.value, shape, here(shape)))
    if (origin := fuser.origin_of(values)) is None:
        return None
    host.origin, result = origin, like.blank()
    whole = element_of(result, shape, stays_aligned(operation))
    _fill(host, "map", fuser, shape, Store(values, whole))
    return [result]


def _fill_concatenation(host: Host, operation: Operation) -> list[Tensor] | None:
    """Have the kernel that makes each part store it straight into the result."""
    dim = operation.attributes["dim"].value
    parts = [*map(views.tensor_of, operation.operands)]
    if any(part.is_empty or not isinstance(part.shape[dim], int) for part in parts):
        return None
    sizes = [*parts[0].shape]
    sizes[dim] = sum(part.shape[dim] for part in parts)
    result = Tensor.empty(views.sizes_as_typed(operation.result, sizes), parts[0].dtype)
    start, is_aligned = Address(), stays_aligned(operation)
    for part in parts:
        shape, made = polys(part.shape), producer(part.value)
        at = [address + start if n == dim else address for n, address in enumerate(here(shape))]
        into = Load(result.dtype, row_major(at, polys(sizes)), result.value, is_aligned)
        op = ops.read(made, ops.Op)
        own = replace(host, origin=op.origin if op else host.origin, kernels=[])
        is_alone = views.readers(part.value) == [operation] and host.follows_last_write(made)
        if isinstance(op, ops.SegmentReduce) and is_alone:
            reduce_segments(own, Ranges(own, op, into))
        else:
            fuser = Fuser(own, shape)
            values = fuser.express(part, here(shape))
            own.origin = fuser.origin_of(values) or own.origin
            _fill(own, "map", fuser, shape, Store(values, into))
        host.catalog.remarks.of(own.origin).kernels[:0] = own.kernels
        start += Address(shape[dim])
    return [result]


def _fill(
    host: Host, name: str, fuser: Fuser, shape: Sizes, store: Store, parts: Size | None = None
) -> None:
    host.catalog.checked.update(fuser.checked_by(store.values))
    if not reductions_in(store.values):
        return move(host, name, shape, store)
    assert fuser.shape is not None
    reduce_rows(host, ReductionJob(fuser.shape, fuser.rows, store, parts or 1))


def stays_aligned(operation: Operation) -> bool:
    """Return whether the op's results start aligned. IREE may put one anywhere in a larger one."""
    return not any(
        reader.name in _EMBEDDING
        or (reader.name == "tensor.insert_slice" and reader.operands[0] == view)
        for reader, view in views.consumers(*operation.results)
    )
