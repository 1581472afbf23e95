"""Reduces segments on the CPU, each in order, with its totals in registers."""

from itertools import accumulate

from ...analysis.expression import Expression, Load, loads
from ...analysis.poly import ceil_div, larger
from ...ir import Scalar
from ...ir.control import for_range
from ..common.loops import for_each, groups_for
from ..common.segments import Segments
from ..kernel import Host
from ..machine import CACHE_LINE
from ..memory import Pack
from ..space import Reader

_BLOCK = 64  # Columns whose totals take half of AVX2's registers, in float32.
_AHEAD = 16  # Items between the one that is added and the one whose row is prefetched.


def reduce_segments(host: Host, segments: Segments) -> None:
    space = segments.slice
    passes = _passes(space.width.static, space.lanes(host, segments.destination))
    each = (ceil_div(segments.items, larger(segments.count, 1)) + 1) * space.count.on_host()
    tasks = groups_for(host, segments.count, each)
    with host.kernel("sum_segments", tasks, *segments.extents) as kernel:
        zero, width = kernel.number(0), kernel.number(space.width)
        for segment in for_each(kernel, segments.count):
            span = segments.bounds(kernel, segment)
            for number in for_range(zero, kernel.size(space.row_count)):
                row, stop = space.row(kernel, number), zero
                for vectors, spared in passes:  # Each takes blocks of columns while they fit.
                    *offsets, step = accumulate(vectors, initial=0)
                    start, stop = stop, stop + (width - spared - stop) // step * step
                    for column in for_range(start, stop, step):
                        places = ({space.inner: column + offset} for offset in offsets)
                        _reduce(segments, segment, span, list(map(row.moved, places, vectors)))


def _passes(width: int | None, lanes: int) -> list[tuple[list[int], int]]:
    """Plan the passes over a segment: each one's vector widths, and the columns that it leaves.

    Each pass waits for memory anew, so the columns past the last block go along with that block.
    """
    if lanes == 1:
        return [([1], 0)]
    if not width:
        return [([_BLOCK], 0), ([lanes], 0), ([1], 0)]
    last = min(width, _BLOCK + width % _BLOCK) if width % _BLOCK else 0
    powers = [1 << bit for bit in reversed(range(last.bit_length())) if last >> bit & 1]
    return [([_BLOCK], last)] * (width > last) + [(powers, 0)] * (last > 0)


def _reduce(
    segments: Segments, segment: Scalar, span: tuple[Scalar, Scalar], vectors: list[Reader]
) -> None:
    kernel = vectors[0].kernel
    totals = [segments.start().splat(at.lanes) for at in vectors]
    for item in for_range(*span, 1, totals):
        later = (item + _AHEAD).min(kernel.number(segments.items) - 1)
        for at in vectors:
            _prefetch(at.moved(segments.coordinates(kernel, later), at.lanes), segments.values)
        for n, at in enumerate(vectors):
            (term,) = at.moved(segments.coordinates(kernel, item), at.lanes)(segments.values)
            totals[n] = segments.combine.apply(totals[n], term.to(totals[n].dtype))
    for at, total in zip(vectors, totals):
        segments.store(at, segment, span, Pack([total]))


def _gathers(*roots: Expression) -> list[Load]:
    return [load for load in loads(*roots) if load.address.lookups]


def _prefetch(at: Reader, values: Expression) -> None:
    """Prefetch the rows that a later item gathers, since the processor cannot predict them.

    An index that is itself gathered is left alone: reading it may need a guard.
    """
    for load in _gathers(values):
        if at.is_vector(load) and not _gathers(*load.children()):
            table = at.kernel.read(load, at.lanes)
            start = at.address(load.address)
            for lane in range(0, at.lanes, CACHE_LINE // load.dtype.bytes):
                table.prefetch(start + lane)
