"""Reducing segments on the CPU: each in order, with its totals in registers."""

from ...analysis.poly import ceil_div, larger, volume
from ...ir.control import Scalars, loop
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..common.loops import along_row, for_each, groups_for
from ..common.segments import Segments
from ..kernel import Host
from ..memory import Pack
from ..space import Reader

_MAX_LANES = 64  # Several cache lines of a row are then asked for at once.


def reduce_segments(host: Host, segments: Segments) -> Tensor:
    space, combine = segments.slice, segments.combine
    lanes = space.lanes(host, segments.destination)
    while 1 < lanes < _MAX_LANES and space.width.is_multiple_of(2 * lanes):
        lanes *= 2
    each = (ceil_div(segments.items, larger(segments.count, 1)) + 1) * host.size(space.count)
    tasks = groups_for(host, segments.count, each)
    with host.kernel("sum_segments", tasks, *segments.extents) as kernel:
        zero = kernel.number(0)

        def visit(segment: Scalar) -> None:
            span = segments.bounds(kernel, segment)

            def reduce(at: Reader) -> None:
                def add(item: Scalar, total: Scalars) -> Scalars:
                    (value,) = at.moved(segments.coordinates(kernel, item), at.lanes)(
                        segments.values
                    )
                    return [combine.apply(total[0], value.to(total[0].dtype))]

                total = loop(*span, 1, add, [segments.start(kernel).spread(at.lanes)])
                segments.store(at, segment, span, Pack(total))

            def visit_row(number: Scalar, _: Scalars) -> None:
                row = Reader(kernel, space, space.coordinates(kernel, number, rows=True))
                along_row(row, zero, kernel.number(space.width), lanes, reduce)

            loop(zero, kernel.size(volume(size for _, size in space.runs[:-1])), 1, visit_row)

        for_each(kernel, segments.count, tasks, visit)
    return kernel.result(segments.target)
