"""Reduces rows on the CPU, with vectors along a row, or across rows that are interleaved."""

from collections.abc import Callable
from functools import partial

from ...analysis.expression import Reduction
from ...analysis.poly import ceil_div, volume
from ...dialect.combine import Combine, paired, unpaired
from ...ir.control import Scalars, loop
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..common.loops import along_row, for_each, groups_for
from ..common.move import weight_of
from ..common.reductions import ReductionJob, identity_of, term_of
from ..kernel import Host
from ..space import Reader, Space

_LANES_ALONG, _LANES_ACROSS = 16, 64  # Several registers, so that the additions overlap.


def reduce_rows(host: Host, job: ReductionJob) -> Tensor:
    across, along = job.across, job.along
    columns = lanes = 1
    if job.rows_are_interleaved and across.lanes(host, job.stored) > 1:
        columns = _widest(across, _LANES_ACROSS)
    elif along.lanes(host, job.stored if job.stores_rows else None) > 1:
        lanes = _widest(along, _LANES_ALONG)
        lanes = lanes if len(along.runs) == 1 or along.width.is_multiple_of(lanes) else 1
    blocks = ceil_div(host.size(across.width), columns)
    each_part = host.size(volume(size for _, size in across.runs[:-1])) * blocks
    units = each_part * job.parts
    tasks = groups_for(host, units, job.span * (columns * weight_of(along)))
    with host.kernel("reduce", tasks, *job.extents) as kernel:

        def visit(unit: Scalar) -> None:
            part: Size = 0
            if job.parts != 1:
                part, unit = kernel.divide(unit, kernel.size(each_part))
            number, block = kernel.divide(unit, kernel.size(blocks))
            rows = Reader(kernel, across, across.coordinates(kernel, number, rows=True))
            start, one = block * columns, partial(_reduce, job, part, lanes)
            if columns == 1:
                one(rows.moved({across.inner: start}, 1))
            else:
                along_row(
                    rows, start, (start + columns).min(kernel.size(across.width)), columns, one
                )

        for_each(kernel, units, tasks, visit)
    return kernel.result(job.destination.tensor)


def _widest(space: Space, most: int) -> int:
    """Return the widest vector that leaves at most a quarter of a row over."""
    width = space.width.static or _LANES_ALONG
    powers = (most >> shift for shift in range(most.bit_length()))
    return next(lanes for lanes in powers if width % lanes * 4 <= width and lanes <= width)


def _reduce(job: ReductionJob, part: Size, lanes: int, row: Reader) -> None:
    kernel = row.kernel
    start, stop = job.bounds(kernel, part)
    end = start + ((stop - start) & -lanes)  # The whole vectors end here.
    has_tail = lanes == 1 or not job.along.count.is_multiple_of(lanes)

    def reader(place: Scalar, width: int) -> Reader:
        if row.lanes > 1:
            return row.moved(job.along.coordinates(kernel, place), row.lanes)
        return job.at(row, place, width)

    def sweep(
        visit: Callable[[Reader, Scalars], Scalars],
        carried: Scalars,
        between: Callable[[Scalars], Scalars],
    ) -> Scalars:
        if lanes > 1:
            vectors = [x.splat(lanes) for x in carried]
            carried = between(
                loop(start, end, lanes, lambda n, x: visit(reader(n, lanes), x), vectors)
            )
        if has_tail:
            first = end if lanes > 1 else start
            carried = loop(first, stop, 1, lambda n, x: visit(reader(n, 1), x), carried)
        return carried

    def one_pass(level: list[Reduction]) -> list[Scalar]:
        def add(at: Reader, carried: Scalars) -> Scalars:
            totals = zip(level, _joined(level, carried))
            added = [
                reduction.combine.apply(total, term_of(at, reduction))
                for reduction, total in totals
            ]
            at.report()
            return _split(level, added)

        def of_lanes(carried: Scalars) -> Scalars:
            return _split(level, [*map(_of_lanes, level, _joined(level, carried))])

        starts = [identity_of(kernel, reduction).splat(row.lanes) for reduction in level]
        return _joined(level, sweep(add, _split(level, starts), of_lanes))

    def store(at: Reader, nothing_carried: Scalars) -> Scalars:
        job.store(at, 0)
        return nothing_carried

    job.run(row, one_pass)
    if job.stores_rows:
        sweep(store, [], list)
    else:
        job.store(row, part)


def _split(level: list[Reduction], totals: Scalars) -> list[Scalar]:
    """Unpack each pair for a loop to carry, so that the maximum never waits for the sum."""
    return [
        part
        for reduction, total in zip(level, totals)
        for part in (unpaired(total) if reduction.combine is Combine.SUM_EXP else [total])
    ]


def _joined(level: list[Reduction], carried: Scalars) -> list[Scalar]:
    parts = iter(carried)
    return [
        paired(next(parts), next(parts)) if reduction.combine is Combine.SUM_EXP else next(parts)
        for reduction in level
    ]


def _of_lanes(reduction: Reduction, vector: Scalar) -> Scalar:
    """Combine a vector's lanes, by halving it."""
    builder = vector.builder
    while vector.lanes > 1:
        half = vector.lanes // 2
        kind = builder.type(f"vector<{half}x{vector.dtype.builtin}>")
        masks = (builder.integers(range(first, first + half)) for first in (0, half))
        values = [builder.value("vector.shuffle", [vector.value] * 2, kind, mask=m) for m in masks]
        halves = [Scalar(builder, value, vector.dtype, half) for value in values]
        vector = reduction.combine.apply(*(x.lane(0) if half == 1 else x for x in halves))
    return vector
