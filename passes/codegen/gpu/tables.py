"""Accumulating into few elements, by way of private tables."""

from ...analysis.expression import Position, here, row_major
from ...analysis.poly import Poly, ceil_div, clamp, polys, volume
from ...ir.control import Scalars, loop, when
from ...ir.dtypes import INDEX
from ...ir.scalar import Scalar, Size, constant
from ...ir.tensor import Tensor
from ..common.loops import even_share, share, strided
from ..common.updates import Updates
from ..kernel import Host
from ..machine import GROUP_SIZE
from ..space import Space
from .atomics import add_shared, each_run, update_space

_SLOTS = 4096  # Of threadgroup memory: half of what Metal has.
TABLE_SIZE = 4 * _SLOTS
_MAX_GROUPS = 528
_COLUMNS = 8  # Destinations that one group sums the tables for.


def table(host: Host, updates: Updates) -> Tensor:
    """Each group accumulates in a table of its own; a second kernel adds up the tables.

    A larger target is cut into windows, and the groups of each window go through all the updates.
    """
    shape = polys(updates.request.shape)
    address, length = row_major(updates.at, shape), clamp(host.size(volume(shape)), 0, TABLE_SIZE)
    space, combine = update_space(updates, address), updates.combine
    window_count = clamp(ceil_div(length, _SLOTS), 1, TABLE_SIZE // _SLOTS)
    window_length, count = ceil_div(length, window_count), host.size(space.count)
    parts = ceil_div(clamp(ceil_div(count, _SLOTS), 1, _MAX_GROUPS), window_count)
    each = even_share(count, parts)
    tables, repeats = host.scratch(parts * length, updates.accumulator), _copies(window_length)
    with host.kernel("table", parts * window_count, *space.extents(host)) as kernel:
        size, width, copies = map(kernel.size, (length, window_length, repeats))
        part, window = kernel.divide(kernel.group, kernel.size(window_count))
        room, identity = width * copies, updates.identity(kernel)
        slots = kernel.shared(room if isinstance(room, int) else _SLOTS, updates.accumulator)
        strided(kernel, kernel.number(0), room, lambda n, _: slots.__setitem__(n, identity))
        kernel.barrier()

        def add(key: Scalar, total: Scalar) -> None:
            place = key if window_count == 1 else key - window * width
            with when(window_count == 1 or place < width):
                add_shared(
                    kernel, updates, slots, (kernel.lane & copies - 1) * width + place, total
                )

        each_run(kernel, updates, space, address, share(kernel, space.count, each, part), add)
        kernel.barrier()

        def publish(key: Scalar, _: Scalars) -> None:
            def step(copy: Scalar, total: Scalars) -> Scalars:
                return [combine.apply(total[0], slots[copy * width + key - window * width])]

            (total,) = loop(kernel.number(0), copies, 1, step, [identity])
            kernel.write(tables)[part * size + key] = total

        strided(kernel, *share(kernel, length, window_length, window), publish)
    return merge_tables(host, updates, kernel.result(tables), parts, length)


def _copies(size: Size) -> Size:
    """With very few destinations, neighbouring threads get different copies of each."""
    copies: Size = 1
    for more in (2, 4, 8, 16, 32):
        fits = size <= _SLOTS // more
        if isinstance(fits, Scalar):
            copies = fits.select(constant(fits.builder, more, INDEX), copies)
        elif fits:
            copies = more
    return copies


def merge_tables(host: Host, updates: Updates, tables: Tensor, count: Size, length: Size) -> Tensor:
    target, combine, shape = updates.request.target, updates.combine, polys(updates.request.shape)
    place = Position(INDEX, updates.request.address(here(shape)))
    space, parts = Space(shape, [place]), GROUP_SIZE // _COLUMNS if host.machine.is_gpu else 1
    groups = ceil_div(length, _COLUMNS) if host.machine.is_gpu else 1
    with host.kernel("merge", groups, Poly.of(length), volume(polys(target.shape))) as kernel:
        size = kernel.size(length)
        identity, source = updates.identity(kernel), kernel.read(tables.value, tables.dtype)

        def summed(key: Scalar, first: Scalar) -> Scalar:
            def step(number: Scalar, total: Scalars) -> Scalars:
                return [combine.apply(total[0], source[number * size + key])]

            return loop(first, kernel.size(count), parts, step, [identity])[0]

        def store(key: Scalar, total: Scalar) -> None:
            with when(kernel.is_running() & total.bits().ne(identity.bits())):
                address = space.reader(kernel, key).address(place.address)
                buffer = kernel.write(target)
                buffer[address] = updates.finish(buffer[address], total)

        zero = kernel.number(0)
        if not host.machine.is_gpu:
            loop(zero, size, 1, lambda key, _: store(key, summed(key, zero)))
        else:
            part, column = kernel.divide(kernel.lane, _COLUMNS)
            key, sums = kernel.group * _COLUMNS + column, kernel.shared(GROUP_SIZE, tables.dtype)
            sums[kernel.lane] = summed(key.min(size - 1), part)
            kernel.barrier()
            with when(part.eq(0) & (key < size)):

                def add_part(lane: Scalar, total: Scalars) -> Scalars:
                    return [combine.apply(total[0], sums[lane])]

                store(key, loop(column, GROUP_SIZE, _COLUMNS, add_part, [identity])[0])
    return kernel.result(target)
