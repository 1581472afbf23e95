"""Reduces rows on the CPU, with vectors along a row, or across rows that are interleaved."""

from collections.abc import Iterator

from ...analysis.expression import Reduction
from ...analysis.poly import ceil_div
from ...dialect.combine import Combine, paired, unpaired
from ...ir import Scalar, Size, builder
from ...ir.control import Scalars, for_range
from ..common.loops import along_row, for_each, groups_for
from ..common.move import weight_of
from ..common.reductions import ReductionJob, term_of
from ..kernel import Host
from ..space import Reader, Space

_LANES_ALONG, _LANES_ACROSS = 16, 64  # Several registers, so that the additions overlap.


def reduce_rows(host: Host, job: ReductionJob) -> None:
    across, along = job.across, job.along
    columns = lanes = 1
    if job.rows_are_interleaved and across.lanes(host, job.stored) > 1:
        columns = _widest(across, _LANES_ACROSS)
    elif along.lanes(host, job.stored if job.stores_rows else None) > 1:
        lanes = _widest(along, _LANES_ALONG)
        lanes = lanes if len(along.runs) == 1 or along.width.is_multiple_of(lanes) else 1
    blocks = ceil_div(across.width.on_host(), columns)
    each_part = across.row_count.on_host() * blocks
    units = each_part * job.parts
    tasks = groups_for(host, units, job.span * (columns * weight_of(along)))
    with host.kernel("reduce", tasks, *job.extents) as kernel:
        for unit in for_each(kernel, units):
            part, unit = job.part_of(kernel, unit, each_part)
            number, block = divmod(unit, kernel.size(blocks))
            rows, start = across.row(kernel, number), block * columns
            if columns == 1:
                _reduce(job, part, lanes, rows.moved({across.inner: start}, 1))
            else:
                stop = (start + columns).min(kernel.size(across.width))
                for row in along_row(rows, start, stop, columns):
                    _reduce(job, part, lanes, row)


def _widest(space: Space, most: int) -> int:
    """Return the widest vector that leaves at most a quarter of a row over."""
    width = space.width.static or _LANES_ALONG
    powers = (most >> shift for shift in range(most.bit_length()))
    return next(lanes for lanes in powers if width % lanes * 4 <= width and lanes <= width)


def _reduce(job: ReductionJob, part: Size, lanes: int, row: Reader) -> None:
    start, stop = job.bounds(row.kernel, part)
    end = start + ((stop - start) & -lanes)  # The whole vectors end here.
    has_tail = lanes == 1 or not job.along.count.is_multiple_of(lanes)

    def sweep(level: list[Reduction], carried: list[Scalar]) -> Iterator[Reader]:
        """Loop over the row in vectors, combine the lanes of the totals, and loop over the rest."""
        if lanes > 1:
            carried[:] = [scalar.splat(lanes) for scalar in carried]
            for place in for_range(start, end, lanes, carried):
                yield job.at(row, place, lanes)
            carried[:] = _split(level, [*map(_of_lanes, level, _joined(level, carried))])
        for place in for_range(end if lanes > 1 else start, stop, 1, carried) if has_tail else ():
            yield job.at(row, place, 1)

    def one_pass(level: list[Reduction]) -> list[Scalar]:
        carried = _split(level, [each.combine.start(each.dtype).splat(row.lanes) for each in level])
        for at in sweep(level, carried):
            totals = zip(level, _joined(level, carried))
            added = [each.combine.apply(total, term_of(at, each)) for each, total in totals]
            at.report()
            carried[:] = _split(level, added)
        return _joined(level, carried)

    job.run(row, one_pass)
    for at in sweep([], []) if job.stores_rows else [row]:
        job.store(at, 0 if job.stores_rows else part)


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
    while vector.lanes > 1:
        half = vector.lanes // 2
        kind = builder.type(f"vector<{half}x{vector.dtype.builtin}>")
        masks = (builder.integers(range(first, first + half)) for first in (0, half))
        values = [builder.value("vector.shuffle", [vector.value] * 2, kind, mask=m) for m in masks]
        halves = [Scalar(value, vector.dtype, half) for value in values]
        vector = reduction.combine.apply(*(x.lane(0) if half == 1 else x for x in halves))
    return vector
