"""Accumulates into few elements on a GPU, by way of private tables."""

from copy import copy

from ...analysis.poly import ceil_div, clamp, log2_up
from ...ir.control import for_range, when
from ...ir.dtypes import U32
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..common.loops import even_share, share, strided
from ..common.merge import merge_tables
from ..common.updates import Updates
from ..kernel import Host
from .atomics import SharedTotals, each_run

WINDOW = 4096  # Slots of threadgroup memory: half of what Metal has.
TABLE_SIZE = 4 * WINDOW
_COPY_BITS = 5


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
    tables = Tensor.empty([parts * length], updates.accumulator)
    # A small table is kept in as many copies as fit, so that neighbours do not contend.
    repeats = 1 << _COPY_BITS >> log2_up(ceil_div(window_length, WINDOW >> _COPY_BITS), _COPY_BITS)
    with host.kernel("table", parts * window_count, *space.extents) as kernel:
        size, width, copies = map(kernel.size, (length, window_length, repeats))
        part, window = divmod(kernel.group, kernel.size(window_count))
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
