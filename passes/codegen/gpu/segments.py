"""Reduces segments on a GPU, with a thread for each segment and vector of its slice.

So that a long segment stays parallel, two earlier kernels total the blocks of 32 and of 2,048 items
that lie within one segment. The thread takes those totals, and the items at either end.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...analysis.poly import ceil_div
from ...dialect.combine import Combine, accumulator_of
from ...ir.control import Scalars, loop, when
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..common.loops import UNROLL
from ..common.segments import Segments
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..memory import Pack
from ..space import Reader

_BLOCKS = (32, 2048)
_UPPER_UNROLL = 8


@dataclass(frozen=True)
class _Level:
    block: int  # The items that one of its entries stands for.
    totals: Tensor | None  # None for the items themselves.


def reduce_segments(host: Host, segments: Segments) -> Tensor:
    space = segments.slice
    lanes = space.lanes(host, segments.destination, most=8)
    if segments.destination.tensor not in space.vector_tensors(lanes):
        lanes = 1
    job, levels = _Job(host, segments, lanes), [_Level(1, None)]
    for block in _BLOCKS:
        if (is_needed := segments.items >= block) is not False:
            with host.only_if(is_needed):
                levels.append(job.total_blocks(levels[-1], block))
    return job.total_segments(levels)


@dataclass(frozen=True)
class _Job:
    host: Host
    segments: Segments
    lanes: int

    def total_blocks(self, below: _Level, block: int) -> _Level:
        segments, count = self.segments, self.segments.items // block
        length = count * self.host.size(segments.slice.count)
        totals = self.host.scratch(length, accumulator_of(segments.target.dtype))

        def body(at: Reader, number: Scalar, column: Scalar) -> None:
            kernel, each = at.kernel, block // below.block
            with when(segments.is_one_run(kernel, number * block, number * block + block - 1)):
                nothing = Pack([segments.start(kernel)] * self.lanes)
                total = self._add(
                    at, column, below, nothing, number.like(each), lambda n: number * each + n
                )
                first = number * kernel.size(segments.slice.count) + column
                for lane, value in enumerate(total):
                    kernel.write(totals)[first + lane] = value

        return _Level(block, self._kernel("sum_blocks", count, body).result(totals))

    def total_segments(self, levels: list[_Level]) -> Tensor:
        segments = self.segments

        def body(at: Reader, segment: Scalar, column: Scalar) -> None:
            span = start, stop = segments.bounds(at.kernel, segment)
            total = Pack([segments.start(at.kernel)] * self.lanes)
            for level, above in zip(levels, [*levels[1:], None]):
                # The entries from `start` to `stop`, but for those that the level above has.
                ratio = above.block // level.block if above else 1
                inner_start, inner_stop = ceil_div(start, ratio), stop // ratio
                skipped = (inner_stop.max(inner_start) - inner_start) * ratio if above else 0

                def entry(
                    n: Scalar,
                    first: Scalar = start,
                    gap: Size = inner_start * ratio,
                    skipped: Size = skipped,
                ) -> Scalar:
                    return (first + n < gap).select(first + n, first + n + skipped)

                total = self._add(at, column, level, total, stop - start - skipped, entry)
                start, stop = inner_stop.like(inner_start), inner_stop.max(inner_start)
            segments.store(at, segment, span, total)

        return self._kernel("sum_segments", segments.count, body).result(segments.target)

    def _add(
        self,
        at: Reader,
        column: Scalar,
        level: _Level,
        total: Pack,
        count: Scalar,
        entry: Callable[[Scalar], Scalar],
    ) -> Pack:
        """Combine `total` with `count` entries of a level."""
        segments, kernel = self.segments, at.kernel
        unroll = _UPPER_UNROLL if level.totals else UNROLL

        def load(number: Scalar) -> Pack:
            if level.totals is None:
                return at.moved(segments.coordinates(kernel, number), self.lanes)(segments.values)
            buffer = kernel.read(level.totals.value, level.totals.dtype)
            first = number * kernel.size(segments.slice.count) + column
            return Pack(buffer[first + lane] for lane in range(self.lanes))

        def step(first: Scalar, carried: Scalars) -> Scalars:
            loaded = [load(entry((first + n).min(count - 1))) for n in range(unroll)]
            for n, value in enumerate(loaded):
                carried = joined(segments.combine, Pack(carried), value, first + n < count)
            return carried

        return Pack(loop(count.like(0), count, unroll, step, total))

    def _kernel(
        self, name: str, count: Size, body: Callable[[Reader, Scalar, Scalar], None]
    ) -> Kernel:
        host, space = self.host, self.segments.slice
        threads = count * (host.size(space.count) // self.lanes)
        with host.kernel(name, ceil_div(threads, GROUP_SIZE), *self.segments.extents) as kernel:
            thread = kernel.group * GROUP_SIZE + kernel.thread
            with when((thread < kernel.size(threads)) & (kernel.number(self.segments.count) > 0)):
                number, vector = kernel.divide(thread, kernel.size(space.count) // self.lanes)
                column = vector * self.lanes
                body(space.reader(kernel, column, self.lanes), number, column)
        return kernel


def joined(combine: Combine, total: Pack, value: Pack, counts: Scalar) -> Pack:
    return Pack.map(
        lambda old, new: counts.select(combine.apply(old, new.to(old.dtype)), old), total, value
    )
