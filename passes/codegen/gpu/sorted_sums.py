"""Accumulates by sorting on a GPU: no atomics, any dtype, and the same bits on every run.

The updates are sorted by the slice that they go to. Where most slices get some, each slice is a
segment with threads of its own. Otherwise the threads go by the updates.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ...analysis.expression import Address, Expression, Number
from ...analysis.poly import ceil_div, polys, volume
from ...dialect.combine import Combine
from ...dialect.ops import Compute, read_producer
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ..common.loops import UNROLL, branches
from ..common.segments import Segments
from ..common.updates import Updates
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..memory import Pack
from ..space import Reader
from .grouping import MAX_KEYS, Grouping
from .segments import Threads, reduce_segments

_BLOCK = 32
_BLOCKS = (_BLOCK, 1024, None)  # The top level has one block, however long.
# Few threads work on an upper level, so each takes short vectors and has many loads in flight.
_UPPER_LANES, _UPPER_UNROLL = 2, 32
_WALKED_WIDTH = 8  # The fewest vectors in a slice for which a thread walks a whole block.


def sorted_sums(host: Host, checking: Updates) -> None:
    updates, fill = checking.unchecked(), _fill_of(host, checking)
    count, keys = updates.batch.count.on_host(), updates.key_count.on_host()
    are_many = count * 2 >= keys if fill else count >= keys * 2
    is_dense = updates.combine is not Combine.REPLACE and are_many
    grouping = Grouping(checking, is_dense)
    fill = fill if is_dense is True else None
    if fill:  # The kernel makes the target, and nothing else fills it.
        host.written[updates.op.target.value] = updates.op.target.blank().value
    slices = _Slices(updates, grouping, fill)
    for dense in branches(host, is_dense):
        if dense:
            reduce_segments(host, slices)
        else:
            _reduce_runs(host, slices)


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
        self.updates, self._grouping, self._fill = updates, grouping, fill
        self.keys, self.values, self.combine = grouping.keys, updates.values, updates.combine
        self.items, self.count = grouping.keys.shape[0], updates.key_count.on_host()
        self.destination, self.slice = updates.destination, updates.slice
        self.extents = [volume(updates.shape), *self.slice.extents]

    def start(self) -> Scalar:
        return self.updates.identity()

    def bounds(self, kernel: Kernel, segment: Scalar) -> tuple[Scalar, Scalar]:
        assert self._grouping.starts
        starts = kernel.read(self._grouping.starts)
        return starts[segment].to(kernel.word), starts[segment + 1].to(kernel.word)

    def is_one_run(self, kernel: Kernel, first: Scalar, last: Scalar) -> Scalar:
        keys = kernel.read(self.keys)
        return keys[first].eq(keys[last])

    def coordinates(self, kernel: Kernel, item: Scalar) -> dict[int, Size]:
        origin = kernel.read(self._grouping.order)[item].to(kernel.word)
        return self.updates.batch.coordinates(kernel, origin)

    def store(self, at: Reader, segment: Scalar, span: tuple[Scalar, Scalar], total: Pack) -> None:
        kernel, updates, (start, stop) = at.kernel, self.updates, span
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
        result = self.updates.finish(fill, total)
        if self.combine is not Combine.ADD or not result.dtype.is_float:
            return result
        bits = result.bits()
        return (bits << 1).eq(0).select(bits & fill.bits(), bits).bits_as(result.dtype)


def _reduce_runs(host: Host, slices: _Slices) -> None:
    """Accumulate where few of the target's slices get any updates.

    The updates are cut into blocks of 32. A run of equal keys is added to the target by the block
    that it begins in. A block's part of an earlier run is left as one sum for the next level, which
    does the same with blocks of 1,024 sums. So skewed indices stay parallel.
    """
    updates, (runs, upper) = slices.updates, (_Runs(slices, lanes) for lanes in (8, _UPPER_LANES))
    if updates.combine is Combine.REPLACE:
        return runs.write_last()
    below, stride, total = None, 1, slices.items
    for block in _BLOCKS:
        level = _Level(below, stride, ceil_div(total, stride))
        if block and not (isinstance(total, int) and total <= stride * block):
            length = ceil_div(level.items, block) * updates.slice.count.on_host()
            level = replace(level, block=block, sums=Tensor.empty([length], updates.accumulator))
        with host.only_if(below is None or total > stride):
            upper.by_leaders(level) if below else runs.first_level(level)
        if level.block is None:
            break
        below, stride = level.sums, stride * level.block


@dataclass(frozen=True)
class _Level:
    """One level of the reduction, over the sorted updates or the sums of the level below."""

    below: Tensor | None
    stride: int  # The sorted updates that an item stands for.
    items: Size
    block: int | None = None  # None at the top.
    sums: Tensor | None = None  # One for each block.


class _Runs(Threads):
    def __init__(self, slices: _Slices, most_lanes: int) -> None:
        super().__init__(slices.updates.host, slices, most_lanes, Kernel.is_running)
        self._updates, self._keys, self._old = slices.updates, slices.keys, slices.destination
        self.sum_lanes = min(self.lanes, 16 // self._updates.accumulator.bytes)  # Up to 16 bytes.

    def write_last(self) -> None:
        with self.building("last_wins", self.segments.items) as place:
            is_last = self._ends_run(place, self.kernel.number(self.segments.items))
            with when(is_last & self._is_kept(self._key_at(place))):
                reader = self.reader(place)
                values, address = reader(self._updates.values), reader.address(self._old.address)
                self.kernel.write(self._old, self.lanes).store(address, values, self.lanes)

    def first_level(self, level: _Level) -> None:
        vectors = self.slice.count.on_host() // self.lanes
        is_wide = level.sums is not None and vectors >= _WALKED_WIDTH
        fills_gpu = level.items * vectors >= self.host.machine.tuning.walked_vectors
        is_walked = is_wide is not False and is_wide & fills_gpu
        for walks in branches(self.host, is_walked):
            self._by_walking(level) if walks else self.by_leaders(level)

    def by_leaders(self, level: _Level) -> None:
        """Reduce with a thread for each item. A run's first thread in a block adds up the rest."""
        updates, stride = self._updates, level.stride
        with self.building("carry_runs" if level.below else "sum_runs", level.items) as item:
            block = first = self.kernel.number(0)
            end = self.kernel.number(level.items)
            if level.block:
                block = item // level.block
                first = block * level.block
                end = (first + level.block).min(end)
            key = self._key_at(item * stride)
            continues = key.eq(self._key_before(item * stride))
            leads = item.eq(first) | ~continues
            if level.below:  # Only a block that continues a run has left a sum.
                follows = key.eq(self._key_before((item.max(1) - 1) * stride))
                leads = continues & (item.eq(first) | ~follows)
            with when(leads & self._is_kept(key)):
                reader = self.reader(item * stride)
                address = reader.address(self._old.address)
                is_inherited = item.eq(first) & continues
                buffer = self.kernel.write(self._old, self.lanes)
                old = buffer.load_if(~is_inherited, address)
                total, stop = self.nothing(), self._end_of_run(level, item, key, end)
                unroll = _UPPER_UNROLL if level.below else UNROLL
                self.add_range(total, partial(self.load, level.below), item, stop, unroll)
                if level.sums:
                    with when(is_inherited):
                        self.store(level.sums, block, total)
                with when(~is_inherited):
                    buffer.store(address, Pack.map(updates.finish, old, total), self.lanes)

    def _end_of_run(self, level: _Level, item: Scalar, key: Scalar, end: Scalar) -> Scalar:
        longest = level.block or (level.items if isinstance(level.items, int) else 1 << 16)
        steps, last = (longest - 1).bit_length(), [item]
        for step in for_range(end.like(0), steps, 1, last):
            further = (last[0] + (end.like(1) << steps - 1 - step)).min(end - 1)
            belongs = self._key_at(further * level.stride).eq(key)
            last[0] = belongs.select(further, last[0])
        return last[0] + 1

    def _by_walking(self, level: _Level) -> None:
        """Reduce with a thread for each block. All have equal work, and several loads in flight."""
        updates, sums = self._updates, level.sums
        assert sums
        with self.building("walk_runs", ceil_div(level.items, _BLOCK)) as block:
            kernel, first = self.kernel, block * _BLOCK
            end = (first + _BLOCK).min(kernel.size(level.items))
            before, total = self._key_before(first), self.nothing()
            buffer = kernel.write(self._old, self.lanes)

            def prepare(number: Scalar) -> Callable[[], None]:
                """Emit the loads now, and return a function that adds this item to the total."""
                item = number.min(end - 1)
                key, reader = self._key_at(item), self.reader(item)
                ends_run = (number < end) & self._ends_run(item, end)
                writes = ends_run & key.ne(before) & self._is_kept(key)
                value, address = reader(updates.values), reader.address(self._old.address)
                old = buffer.load_if(writes, address)

                def commit() -> None:
                    self.add(total, value, number < end)
                    with when(writes):
                        buffer.store(address, Pack.map(updates.finish, old, total), self.lanes)
                    with when(ends_run & key.eq(before)):
                        self.store(sums, block, total)
                    total[:] = Pack.map(ends_run.select, self.nothing(), total)

                return commit

            for start in for_range(first, end, UNROLL, total):
                for commit in [prepare(start + n) for n in range(UNROLL)]:
                    commit()

    def _key_at(self, place: Scalar) -> Scalar:
        return self.kernel.read(self._keys)[place]

    def _key_before(self, place: Scalar) -> Scalar:
        return (place > 0).select(self._key_at(place.max(1) - 1), MAX_KEYS)

    def _ends_run(self, item: Scalar, end: Scalar) -> Scalar:
        following = (item + 1).min(end - 1)
        differs = self._key_at(following).ne(self._key_at(item))
        return following.eq(item) | differs

    def _is_kept(self, key: Scalar) -> Scalar | bool:
        updates, kernel = self._updates, self.kernel
        return not updates.valid or key.to(kernel.word) < kernel.size(updates.key_count)
