"""Reduces segments on a GPU, with a thread for each segment and vector of its slice.

So that a long segment stays parallel, two earlier kernels total the blocks of 32 and of 2,048 items
that lie within one segment. The thread takes those totals, and the items at either end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from ...analysis.poly import ceil_div
from ...dialect.combine import accumulator_of
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ..common.loops import UNROLL
from ..common.segments import Segments
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..memory import Pack
from ..space import Reader

_Test = Callable[[Kernel], Scalar]
_BLOCKS = (32, 2048)
_LANES, _UPPER_UNROLL = 8, 8


class Threads:
    """Builds kernels that have a thread for each vector of a number of the segments' slices."""

    def __init__(self, host: Host, segments: Segments, most_lanes: int, has_work: _Test) -> None:
        self.host, self.segments, self.slice = host, segments, segments.slice
        self._has_work = has_work
        lanes = self.slice.lanes(host, segments.destination, most=most_lanes)
        self.lanes = lanes if segments.destination.value in self.slice.vector_tensors(lanes) else 1
        self.sum_lanes = 1  # The width at which scratch tensors of sums are accessed.

    @contextmanager
    def building(self, name: str, count: Size) -> Iterator[Scalar]:
        """Yield the number of a thread's slice. Meanwhile `kernel` and `at` are its own."""
        threads = count * (self.slice.count.on_host() // self.lanes)
        with self.host.kernel(
            name, ceil_div(threads, GROUP_SIZE), *self.segments.extents
        ) as kernel:
            self.kernel, thread = kernel, kernel.group * GROUP_SIZE + kernel.thread
            with when((thread < kernel.size(threads)) & self._has_work(kernel)):
                number, vector = divmod(thread, kernel.size(self.slice.count) // self.lanes)
                self._column = vector * self.lanes
                self.at = self.slice.reader(kernel, self._column, self.lanes)
                yield number

    def nothing(self) -> Pack:
        return Pack([self.segments.start()] * self.lanes)

    def reader(self, item: Scalar) -> Reader:
        return self.at.moved(self.segments.coordinates(self.kernel, item), self.lanes)

    def load(self, sums: Tensor | None, number: Scalar) -> Pack:
        """Load the thread's lanes of the `number`-th of the sums, or else of that item's values."""
        if sums is None:
            return self.reader(number)(self.segments.values)
        buffer, lanes = self.kernel.read(sums, self.sum_lanes), self.sum_lanes
        return Pack(x for at in self._addresses(number) for x in buffer.load(at, lanes))

    def store(self, sums: Tensor, number: Scalar, total: Pack) -> None:
        buffer, lanes = self.kernel.write(sums, self.sum_lanes), self.sum_lanes
        for part, address in enumerate(self._addresses(number)):
            buffer.store(address, Pack(total[part * lanes : (part + 1) * lanes]), lanes)

    def _addresses(self, number: Scalar) -> list[Scalar]:
        first = number * self.kernel.size(self.slice.count) + self._column
        return [first + lane for lane in range(0, self.lanes, self.sum_lanes)]

    def add_range(
        self, total: Pack, load: Callable[[Scalar], Pack], start: Scalar, end: Scalar, unroll: int
    ) -> None:
        """Add the items of a range to `total`, with `unroll` loads in flight."""
        for first in for_range(start, end, unroll, total):
            for n, value in enumerate([load((first + n).min(end - 1)) for n in range(unroll)]):
                self.add(total, value, first + n < end)

    def add(self, total: Pack, value: Pack, counts: Scalar) -> None:
        for lane, old in enumerate(total):
            new = value[lane % len(value)].to(old.dtype)
            total[lane] = counts.select(self.segments.combine.apply(old, new), old)


def reduce_segments(host: Host, segments: Segments) -> None:
    threads = Threads(host, segments, _LANES, lambda kernel: kernel.number(segments.count) > 0)
    dtype = accumulator_of(segments.destination.dtype)
    # Each level's totals, by the items that one of them stands for. First come the items.
    levels: dict[int, Tensor | None] = {1: None}

    def add(total: Pack, block: int, count: Scalar, entry: Callable[[Scalar], Scalar]) -> None:
        """Add `count` entries of a level to `total`."""
        sums, unroll = levels[block], _UPPER_UNROLL if levels[block] else UNROLL
        threads.add_range(
            total, lambda n: threads.load(sums, entry(n)), count.like(0), count, unroll
        )

    def total_blocks(block: int, below: int) -> Tensor:
        count, each = segments.items // block, block // below
        totals = Tensor.empty([count * segments.slice.count.on_host()], dtype)
        with threads.building("sum_blocks", count) as number:
            first, total = number * block, threads.nothing()
            with when(segments.is_one_run(threads.kernel, first, first + block - 1)):
                add(total, below, number.like(each), lambda n: number * each + n)
                threads.store(totals, number, total)
        return totals

    for block in () if segments.is_short else _BLOCKS:
        if (is_needed := segments.items >= block) is not False:
            with host.only_if(is_needed):
                levels[block] = total_blocks(block, max(levels))
    with threads.building("sum_segments", segments.count) as segment:
        span = start, stop = segments.bounds(threads.kernel, segment)
        total = threads.nothing()
        for block, above in pairwise([*levels, 0]):
            # The entries from `start` to `stop`, but for those that the level above has.
            ratio = above // block or 1
            inner_start, inner_stop = ceil_div(start, ratio), stop // ratio
            skipped = (inner_stop.max(inner_start) - inner_start) * ratio if above else 0
            own = partial(_skipping, start, inner_start * ratio, skipped)
            add(total, block, stop - start - skipped, own)
            start, stop = inner_stop.like(inner_start), inner_stop.max(inner_start)
        segments.store(threads.at, segment, span, total)


def _skipping(first: Scalar, gap: Size, skipped: Size, n: Scalar) -> Scalar:
    """Return the `n`-th entry from `first` on, if `skipped` of them are left out at `gap`."""
    return (first + n < gap).select(first + n, first + n + skipped)
