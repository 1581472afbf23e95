"""Reduces segments on a GPU, with a thread for each segment and vector of its slice.

So that a long segment stays parallel, two earlier kernels total the blocks of 32 and of 2,048 items
that lie within one segment. The thread takes those totals, and the items at either end.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

from ...analysis.expression import Load
from ...analysis.poly import Poly, ceil_div
from ...dialect.combine import Combine, accumulator_of
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ..common.loops import UNROLL
from ..common.segments import Segments
from ..kernel import Host
from ..machine import GROUP_SIZE
from ..memory import Pack
from ..space import Reader, Space

_BLOCKS = (32, 2048)
_UPPER_UNROLL = 8
_Entry = Callable[[Scalar], Scalar]
_Load = Callable[[Scalar], Pack]


class Threads:
    """Builds kernels that have a thread for each vector of a number of slices."""

    def __init__(
        self, host: Host, space: Space, destination: Load, most_lanes: int, extents: list[Poly]
    ) -> None:
        self.host, self.slice, self._extents = host, space, extents
        lanes = space.lanes(host, destination, most=most_lanes)
        self.lanes = lanes if destination.value in space.vector_tensors(lanes) else 1

    def has_work(self) -> Scalar:
        return self.kernel.is_running()

    @contextmanager
    def building(self, name: str, count: Size) -> Iterator[Scalar]:
        """Yield the number of a thread's slice. Meanwhile `kernel` and `column` are its own."""
        threads = count * (self.slice.count.on_host() // self.lanes)
        with self.host.kernel(name, ceil_div(threads, GROUP_SIZE), *self._extents) as kernel:
            self.kernel, thread = kernel, kernel.group * GROUP_SIZE + kernel.thread
            with when((thread < kernel.size(threads)) & self.has_work()):
                number, vector = divmod(thread, kernel.size(self.slice.count) // self.lanes)
                self.column = vector * self.lanes
                yield number

    def addresses(self, number: Scalar, step: int = 1) -> list[Scalar]:
        """Return where the thread's lanes are in the `number`-th slice of a scratch tensor."""
        first = number * self.kernel.size(self.slice.count) + self.column
        return [first + lane for lane in range(0, self.lanes, step)]


def reduce_segments(host: Host, segments: Segments) -> None:
    job = _Job(host, segments)
    for block in () if segments.is_short else _BLOCKS:
        if (is_needed := segments.items >= block) is not False:
            with host.only_if(is_needed):
                job.total_blocks(block)
    job.total_segments()


class _Job(Threads):
    def __init__(self, host: Host, segments: Segments) -> None:
        super().__init__(host, segments.slice, segments.destination, 8, segments.extents)
        self.segments = segments
        # Each level's totals, by the items that one of them stands for. First come the items.
        self._levels: dict[int, Tensor | None] = {1: None}

    def has_work(self) -> Scalar:
        return self.kernel.number(self.segments.count) > 0

    def total_blocks(self, block: int) -> None:
        segments, below = self.segments, max(self._levels)
        count, each = segments.items // block, block // below
        length, dtype = count * self.slice.count.on_host(), segments.destination.dtype
        totals = self._levels[block] = Tensor.empty([length], accumulator_of(dtype))
        with self.building("sum_blocks", count) as number:
            at = self.slice.reader(self.kernel, self.column, self.lanes)
            with when(segments.is_one_run(self.kernel, number * block, number * block + block - 1)):
                total = Pack([segments.start()] * self.lanes)
                self._add(at, below, total, number.like(each), lambda n: number * each + n)
                for address, value in zip(self.addresses(number), total):
                    self.kernel.write(totals)[address] = value

    def total_segments(self) -> None:
        def entry(first: Scalar, gap: Size, skipped: Size, n: Scalar) -> Scalar:
            return (first + n < gap).select(first + n, first + n + skipped)

        with self.building("sum_segments", self.segments.count) as segment:
            at = self.slice.reader(self.kernel, self.column, self.lanes)
            span = start, stop = self.segments.bounds(self.kernel, segment)
            total = Pack([self.segments.start()] * self.lanes)
            for block, above in pairwise([*self._levels, 0]):
                # The entries from `start` to `stop`, but for those that the level above has.
                ratio = above // block or 1
                inner_start, inner_stop = ceil_div(start, ratio), stop // ratio
                skipped = (inner_stop.max(inner_start) - inner_start) * ratio if above else 0
                own = partial(entry, start, inner_start * ratio, skipped)
                self._add(at, block, total, stop - start - skipped, own)
                start, stop = inner_stop.like(inner_start), inner_stop.max(inner_start)
            self.segments.store(at, segment, span, total)

    def _add(self, at: Reader, block: int, total: Pack, count: Scalar, entry: _Entry) -> None:
        """Add `count` entries of a level to `total`."""
        segments, kernel, totals = self.segments, self.kernel, self._levels[block]

        def load(n: Scalar) -> Pack:
            if totals:
                return Pack(kernel.read(totals)[address] for address in self.addresses(entry(n)))
            return at.moved(segments.coordinates(kernel, entry(n)), self.lanes)(segments.values)

        unroll = _UPPER_UNROLL if totals else UNROLL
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
