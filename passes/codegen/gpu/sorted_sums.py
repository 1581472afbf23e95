"""Accumulates by sorting on a GPU: no atomics, any dtype, and the same bits on every run.

The updates are sorted by the slice that they go to. Where most slices get some, each slice is a
segment with threads of its own. Otherwise the threads go by the updates.
"""

from dataclasses import replace

from ...analysis.expression import Address, Expression, Number
from ...analysis.poly import polys, volume
from ...dialect.combine import Combine
from ...dialect.ops import Compute, read_producer
from ...ir import Scalar, Size
from ...ir.control import when
from ..common.loops import branches
from ..common.segments import Segments
from ..common.updates import Updates
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..memory import Pack
from ..space import Reader
from .grouping import Grouping
from .segments import reduce_segments
from .sorted_runs import reduce_runs


def sorted_sums(host: Host, checking: Updates) -> None:
    updates, fill = checking.unchecked(), _fill_of(host, checking)
    count, slices = updates.batch.count.on_host(), updates.key_count.on_host()
    is_dense = updates.combine is not Combine.REPLACE and (
        count * 2 >= slices if fill else count >= slices * 2
    )
    grouping = Grouping(checking, is_dense)
    fill = fill if is_dense is True else None
    if fill:  # The kernel makes the target, and nothing else fills it.
        host.written[updates.op.target.value] = updates.op.target.blank().value
    runs = _Slices(updates, grouping, fill)
    for dense in branches(host, is_dense):
        if dense:
            reduce_segments(host, runs)
        else:
            reduce_runs(host, updates, runs, grouping.keys)


def _fill_of(host: Host, updates: Updates) -> Expression | None:
    """Return the constant that a new target is filled with, if the kernel can do the filling."""
    op, slices = updates.op, updates.slice.count
    made = read_producer(op.target.value, Compute)
    is_whole = updates.key_count * slices == volume(polys(op.target.shape))
    if made is None or not is_whole or op.is_strided or host.condition is not True:
        return None
    if op.access.plan.slice_rank != len(updates.slice_dims):
        return None
    value = Fuser(host).express(made.values, [Address()] * made.values.rank)
    return replace(value, dtype=updates.dtype) if isinstance(value, Number) else None


class _Slices(Segments):
    def __init__(self, updates: Updates, grouping: Grouping, fill: Expression | None) -> None:
        self._updates, self._grouping, self._fill = updates, grouping, fill
        self.values, self.combine = updates.values, updates.combine
        self.items, self.count = grouping.keys.shape[0], updates.key_count.on_host()
        self.destination, self.slice = updates.destination, updates.slice
        self.extents = [volume(updates.shape), *self.slice.extents]

    def start(self) -> Scalar:
        return self._updates.identity()

    def bounds(self, kernel: Kernel, segment: Scalar) -> tuple[Scalar, Scalar]:
        assert self._grouping.starts
        starts = kernel.read(self._grouping.starts)
        return starts[segment].to(kernel.word), starts[segment + 1].to(kernel.word)

    def is_one_run(self, kernel: Kernel, first: Scalar, last: Scalar) -> Scalar:
        keys = kernel.read(self._grouping.keys)
        return keys[first].eq(keys[last])

    def coordinates(self, kernel: Kernel, item: Scalar) -> dict[int, Size]:
        origin = kernel.read(self._grouping.order)[item].to(kernel.word)
        return self._updates.batch.coordinates(kernel, origin)

    def store(self, at: Reader, segment: Scalar, span: tuple[Scalar, Scalar], total: Pack) -> None:
        kernel, updates, (start, stop) = at.kernel, self._updates, span
        buffer = kernel.write(self.destination, at.lanes)
        if self._fill:
            steps = tuple(s for s in self.destination.address.steps if s[0] in updates.slice_dims)
            address = segment * kernel.size(self.slice.count) + at.address(Address(steps=steps))
            buffer.store(address, Pack.map(self._onto_fill, at(self._fill), total), at.lanes)
            return
        with when((start < stop) & kernel.is_running()):
            first = at.moved(self.coordinates(kernel, start), at.lanes)
            address = first.address(self.destination.address)
            new = Pack.map(updates.finish, buffer.load(address, at.lanes), total)
            buffer.store(address, new, at.lanes)

    def _onto_fill(self, fill: Scalar, total: Scalar) -> Scalar:
        """Add a total to the fill. The sign of a zero is set on the bits, since an empty slice's
        total is -0.0, and NVIDIA's Vulkan driver takes `0.0 + total` for `total`.
        """
        result = self._updates.finish(fill, total)
        if self.combine is not Combine.ADD or not result.dtype.is_float:
            return result
        bits = result.bits()
        return (bits << 1).eq(0).select(bits & fill.bits(), bits).bits_as(result.dtype)
