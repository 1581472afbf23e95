"""Accumulates into few elements on a GPU, by way of private tables."""

from copy import copy

from ...analysis.poly import ceil_div, clamp
from ...ir.control import for_range, when
from ...ir.dtypes import INDEX, U32
from ...ir.scalar import Scalar, Size, constant
from ...ir.tensor import Tensor
from ..common.loops import even_share, share, strided
from ..common.merge import merge_tables
from ..common.updates import Updates
from ..kernel import Host
from .atomics import each_run
from .shared_totals import SharedTotals

WINDOW = 4096  # Slots of threadgroup memory: half of what Metal has.
TABLE_SIZE = 4 * WINDOW


def table(host: Host, updates: Updates) -> None:
    """Accumulate in a table for each group, and then add up the tables in a second kernel.

    A larger target is cut into windows, and the groups of each window go through all the updates.
    """
    address, length = updates.place.address, clamp(updates.size.on_host(), 0, TABLE_SIZE)
    space, combine = updates.space(updates.place), updates.combine
    window_count = clamp(ceil_div(length, WINDOW), 1, TABLE_SIZE // WINDOW)
    window_length, count = ceil_div(length, window_count), space.count.on_host()
    most = host.machine.tuning.table_groups
    parts = ceil_div(clamp(ceil_div(count, WINDOW), 1, most), window_count)
    each = even_share(count, parts)
    tables, repeats = Tensor.empty([parts * length], updates.accumulator), _copies(window_length)
    with host.kernel("table", parts * window_count, *space.extents) as kernel:
        size, width, copies = map(kernel.size, (length, window_length, repeats))
        part, window = kernel.divide(kernel.group, kernel.size(window_count))
        own = copy(updates)  # A group's part of a 64-bit count fits in 32 bits.
        own.accumulator = U32 if updates.accumulator.bits > 32 else updates.accumulator
        room, identity = width * copies, own.identity()
        slots = SharedTotals(kernel, own, room if isinstance(room, int) else WINDOW)
        for slot in strided(kernel, kernel.number(0), room):
            slots.clear(slot)
        kernel.barrier()

        def add(key: Scalar, total: Scalar) -> None:
            place = key if window_count == 1 else key - window * width
            with when(window_count == 1 or place < width):
                slots.add((kernel.thread & copies - 1) * width + place, total)

        each_run(kernel, own, space, address, share(kernel, space.count, each, part), add)
        kernel.barrier()
        for key in strided(kernel, *share(kernel, length, window_length, window)):
            total = [identity]
            for number in for_range(kernel.number(0), copies, 1, total):
                total[0] = combine.apply(total[0], slots[number * width + key - window * width])
            kernel.write(tables)[part * size + key] = total[0].to(tables.dtype)
    merge_tables(host, updates, tables, parts, length)


def _copies(size: Size) -> Size:
    """Return how many copies of a small table to keep, so that neighbours do not contend."""
    copies: Size = 1
    for more in (2, 4, 8, 16, 32):
        fits = size <= WINDOW // more
        if isinstance(fits, Scalar):
            copies = fits.select(constant(more, INDEX), copies)
        elif fits:
            copies = more
    return copies
