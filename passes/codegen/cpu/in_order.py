"""Accumulates on the CPU. Each core owns some destinations, and takes updates in eager's order."""

from ...analysis.expression import Address, Position, row_major, varies_along
from ...analysis.poly import ONE, ceil_div, clamp, polys, volume
from ...ir.control import Scalars, loop, when
from ...ir.dtypes import INDEX
from ...ir.scalar import Scalar
from ...ir.tensor import Tensor
from ..common.loops import CPU_GRAIN, along_row, cpu_tasks, share
from ..common.merge import merge_tables
from ..common.updates import Updates
from ..kernel import Host
from ..memory import Pack
from ..space import Reader, Space

CPU_TABLE_SIZE = 1 << 16
_LEAST_COLUMNS = 256  # The shortest part of a row that a core takes.
_LEAST_ROW = 16  # Shorter rows take longer to skip than to write, unless there are many cores.
_MANY_CORES = 4
_DETERMINISTIC_TABLES = 16  # Fixed, so that a sum rounds alike on every machine.
_GOLDEN = 0x9E3779B97F4A7C15


def in_order(host: Host, updates: Updates) -> Tensor:
    target, old = updates.destination.tensor, updates.destination.as_load()
    space = Space(updates.shape, [updates.values, old, *filter(None, [updates.valid])])
    if space.inner not in updates.slice_dims and len(space.runs) == 1:
        space.runs.append((-1, ONE))  # Each update is a row, so that it can have an owner.
        space.inner, space.width = space.runs[-1]
    lanes, cores, width = space.lanes(host, old), host.machine.cores, space.width.static
    bands = 1
    if space.inner in updates.slice_dims and width is not None:
        bands = max(min(cores, width // _LEAST_COLUMNS), 1)
    is_worth_it = width is None or width >= _LEAST_ROW or cores >= _MANY_CORES
    owners = clamp(cpu_tasks(host, host.size(space.count)), 1, cores // bands if is_worth_it else 1)
    band_width = ceil_div(ceil_div(host.size(space.width), bands), lanes) * lanes
    # Rows that differ in this part of the address have no element in common.
    fixed = tuple(pair for pair in old.address.lookups if space.inner not in varies_along(pair[0]))
    start_of_row = Address(steps=old.address.steps, lookups=fixed)
    with host.kernel("in_order", owners * bands, *space.extents(host)) as kernel:
        owner, band = kernel.divide(kernel.group, bands)

        def update(reader: Reader) -> None:
            with when(reader(updates.valid)[0] if updates.valid else True):
                new = Pack.map(lambda x: x.to(updates.accumulator), reader(updates.values))
                result = Pack.map(updates.finish, reader(old), new)
                kernel.write(target).store(reader.address(old.address), result, reader.lanes)

        def visit_row(number: Scalar, _: Scalars) -> None:
            row = Reader(kernel, space, space.coordinates(kernel, number, rows=True))
            row.hoist({space.inner})
            mixed = row.address(start_of_row) * _GOLDEN >> 32
            with when(owners == 1 or (mixed * kernel.size(owners) >> 32).eq(owner)):
                start = (band * kernel.size(band_width)).min(kernel.size(space.width))
                stop = (start + kernel.size(band_width)).min(kernel.size(space.width))
                along_row(row, start, stop, lanes, update)

        with when(kernel.is_running()):
            rows = volume(size for _, size in space.runs[:-1])
            loop(kernel.number(0), kernel.size(rows), 1, visit_row)
    return kernel.result(target)


def most_tables(host: Host, updates: Updates) -> int:
    """Return the most tables to use. A deterministic sum must not depend on the core count."""
    return host.machine.cores if updates.takes_any_order else _DETERMINISTIC_TABLES


def private_tables(host: Host, updates: Updates) -> Tensor:
    """Accumulate into few destinations. Each core adds its share into a table of its own."""
    shape = polys(updates.op.shape)
    place = Position(INDEX, row_major(updates.at, shape))
    size = clamp(host.size(volume(shape)), 0, CPU_TABLE_SIZE)
    space = Space(updates.shape, [updates.values, place, *filter(None, [updates.valid])])
    tasks = clamp(host.size(space.count) // CPU_GRAIN, 1, most_tables(host, updates))
    each = ceil_div(host.size(space.count), tasks)
    tables = host.scratch(tasks * size, updates.accumulator)
    with host.kernel("table", tasks, *space.extents(host)) as kernel:
        table, slots, identity = kernel.write(tables), kernel.size(size), updates.identity(kernel)
        base = kernel.group * slots
        loop(base, base + slots, 1, lambda slot, _: table.__setitem__(slot, identity))

        def add(flat: Scalar, _: Scalars) -> None:
            reader = space.reader(kernel, flat)
            is_valid = reader(updates.valid)[0] if updates.valid else True
            reader.report()
            with when(is_valid):
                slot, value = base + reader.address(place.address), reader(updates.values)[0]
                table[slot] = updates.combine.apply(table[slot], value.to(updates.accumulator))

        loop(*share(kernel, space.count, each), 1, add)
    return merge_tables(host, updates, kernel.result(tables), tasks, size)
