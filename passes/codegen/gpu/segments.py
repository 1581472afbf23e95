"""Reduces segments on a GPU, with a thread for each segment and vector of its slice.

So that a long segment stays parallel, two earlier kernels total the blocks of 32 and of 2,048 items
that lie within one segment. The thread takes those totals, and the items at either end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...analysis.expression import Load
from ...analysis.poly import Poly, ceil_div
from ...dialect.combine import Combine, accumulator_of
from ...ir.control import for_range, when
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..common.loops import UNROLL
from ..common.segments import Segments
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..memory import Pack
from ..space import Reader, Space

_BLOCKS = (32, 2048)
_UPPER_UNROLL = 8
_Entry = Callable[[Scalar], Scalar]
_Load = Callable[[Scalar], Pack]


@dataclass(frozen=True)
class _Level:
    block: int  # The items that one of its entries stands for.
    totals: Tensor | None  # None for the items themselves.


class Thread(NamedTuple):
    """One thread's work: a vector of the slice of an item, a block or a segment."""

    kernel: Kernel
    number: Scalar
    column: Scalar


class Threads:
    """Builds kernels that have a thread for each vector of a number of slices."""

    def __init__(
        self, host: Host, space: Space, destination: Load, most_lanes: int, extents: list[Poly]
    ) -> None:
        self._host, self._width, self._extents = host, space.count, extents
        lanes = space.lanes(host, destination, most=most_lanes)
        self.lanes = lanes if destination.value in space.vector_tensors(lanes) else 1

    @contextmanager
    def kernel(self, name: str, count: Size, runs: Callable[[Kernel], Scalar]) -> Iterator[Thread]:
        threads = count * (self._width.on_host() // self.lanes)
        with self._host.kernel(name, ceil_div(threads, GROUP_SIZE), *self._extents) as kernel:
            thread = kernel.group * GROUP_SIZE + kernel.thread
            with when((thread < kernel.size(threads)) & runs(kernel)):
                number, vector = divmod(thread, kernel.size(self._width) // self.lanes)
                yield Thread(kernel, number, vector * self.lanes)


def reduce_segments(host: Host, segments: Segments) -> None:
    job, levels = _Job(host, segments), [_Level(1, None)]
    for block in () if segments.is_short else _BLOCKS:
        if (is_needed := segments.items >= block) is not False:
            with host.only_if(is_needed):
                levels.append(job.total_blocks(levels[-1], block))
    job.total_segments(levels)


class _Job:
    def __init__(self, host: Host, segments: Segments) -> None:
        threads = Threads(host, segments.slice, segments.destination, 8, segments.extents)
        self.host, self.segments, self.lanes = host, segments, threads.lanes
        self._kernel = partial(threads.kernel, runs=lambda own: own.number(segments.count) > 0)

    def total_blocks(self, below: _Level, block: int) -> _Level:
        segments, count, each = self.segments, self.segments.items // block, block // below.block
        length = count * self.segments.slice.count.on_host()
        totals = Tensor.empty([length], accumulator_of(segments.destination.dtype))
        with self._kernel("sum_blocks", count) as (kernel, number, column):
            at = segments.slice.reader(kernel, column, self.lanes)
            with when(segments.is_one_run(kernel, number * block, number * block + block - 1)):
                total = Pack([segments.start()] * self.lanes)
                self._add(at, column, below, total, number.like(each), lambda n: number * each + n)
                first = number * kernel.size(segments.slice.count) + column
                for lane, value in enumerate(total):
                    kernel.write(totals)[first + lane] = value
        return _Level(block, totals)

    def total_segments(self, levels: list[_Level]) -> None:
        segments = self.segments

        def entry(first: Scalar, gap: Size, skipped: Size, n: Scalar) -> Scalar:
            return (first + n < gap).select(first + n, first + n + skipped)

        with self._kernel("sum_segments", segments.count) as (kernel, segment, column):
            at = segments.slice.reader(kernel, column, self.lanes)
            span = start, stop = segments.bounds(kernel, segment)
            total = Pack([segments.start()] * self.lanes)
            for level, above in zip(levels, [*levels[1:], None]):
                # The entries from `start` to `stop`, but for those that the level above has.
                ratio = above.block // level.block if above else 1
                inner_start, inner_stop = ceil_div(start, ratio), stop // ratio
                skipped = (inner_stop.max(inner_start) - inner_start) * ratio if above else 0
                own = partial(entry, start, inner_start * ratio, skipped)
                self._add(at, column, level, total, stop - start - skipped, own)
                start, stop = inner_stop.like(inner_start), inner_stop.max(inner_start)
            segments.store(at, segment, span, total)

    def _add(
        self, at: Reader, column: Scalar, level: _Level, total: Pack, count: Scalar, entry: _Entry
    ) -> None:
        """Add `count` entries of a level to `total`."""
        segments, kernel = self.segments, at.kernel

        def load(n: Scalar) -> Pack:
            number = entry(n)
            if level.totals is None:
                return at.moved(segments.coordinates(kernel, number), self.lanes)(segments.values)
            buffer = kernel.read(level.totals)
            first = number * kernel.size(segments.slice.count) + column
            return Pack(buffer[first + lane] for lane in range(self.lanes))

        unroll = _UPPER_UNROLL if level.totals else UNROLL
        add_range(segments.combine, total, load, count.like(0), count, unroll)


def add_range(
    combine: Combine, total: Pack, load: _Load, start: Scalar, end: Scalar, unroll: int
) -> None:
    """Add the items of a range to `total`, with `unroll` loads in flight."""
    for first in for_range(start, end, unroll, total):
        for n, value in enumerate([load((first + n).min(end - 1)) for n in range(unroll)]):
            total[:] = joined(combine, total, value, first + n < end)


def joined(combine: Combine, total: Pack, value: Pack, counts: Scalar) -> Pack:
    return Pack.map(
        lambda old, new: counts.select(combine.apply(old, new.to(old.dtype)), old), total, value
    )
