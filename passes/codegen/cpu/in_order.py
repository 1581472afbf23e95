"""Accumulates on the CPU. Each core owns some destinations, and takes updates in eager's order."""

from ...analysis.expression import Address, varies_along
from ...analysis.poly import ONE, ceil_div, clamp
from ...ir import Tensor
from ...ir.control import for_range, when
from ..common.loops import CPU_GRAIN, along_row, cpu_tasks, share
from ..common.updates import Updates, merge_tables
from ..kernel import Host
from ..memory import Pack

CPU_TABLE_SIZE = 1 << 16
_LEAST_COLUMNS = 256  # The shortest part of a row that a core takes.
_LEAST_ROW = 16  # Shorter rows take longer to skip than to write, unless there are many cores.
_MANY_CORES = 4
_DETERMINISTIC_TABLES = 16  # Fixed, so that a sum rounds alike on every machine.
_GOLDEN = 0x9E3779B97F4A7C15


def in_order(host: Host, checking: Updates) -> None:
    updates = checking.after_check()
    old, space = updates.destination, updates.space(updates.destination)
    if space.inner not in updates.slice_dims and len(space.runs) == 1:
        space.runs.append((-1, ONE))  # Each update is a row, so that it can have an owner.
        space.inner, space.width = space.runs[-1]
    lanes, cores, width = space.lanes(host, old), host.machine.cores, space.width.static
    bands = 1
    if space.inner in updates.slice_dims and width is not None:
        bands = max(min(cores, width // _LEAST_COLUMNS), 1)
    is_worth_it = width is None or width >= _LEAST_ROW or cores >= _MANY_CORES
    owners = clamp(cpu_tasks(host, space.count.on_host()), 1, cores // bands if is_worth_it else 1)
    band_width = ceil_div(ceil_div(space.width.on_host(), bands), lanes) * lanes
    # Rows that differ in this part of the address have no element in common.
    fixed = tuple(pair for pair in old.address.lookups if space.inner not in varies_along(pair[0]))
    start_of_row = Address(steps=old.address.steps, lookups=fixed)
    with host.kernel("in_order", owners * bands, *space.extents) as kernel:
        owner, band = divmod(kernel.group, bands)
        with when(kernel.is_running()):
            for number in for_range(kernel.number(0), kernel.size(space.row_count)):
                row = space.row(kernel, number)
                row.hoist({space.inner})
                mixed = row.address(start_of_row) * _GOLDEN >> 32
                with when(owners == 1 or (mixed * kernel.size(owners) >> 32).eq(owner)):
                    for at in along_row(row, *share(kernel, space.width, band_width, band), lanes):
                        with when(at(updates.valid)[0] if updates.valid else True):
                            new = Pack.map(lambda x: x.to(updates.accumulator), at(updates.values))
                            result = Pack.map(updates.finish, at(old), new)
                            kernel.write(old).store(at.address(old.address), result, at.lanes)


def most_tables(host: Host, updates: Updates) -> int:
    """Return the most tables to use. A deterministic sum must not depend on the core count."""
    return host.machine.cores if updates.takes_any_order else _DETERMINISTIC_TABLES


def private_tables(host: Host, updates: Updates) -> None:
    """Accumulate into few destinations. Each core adds its share into a table of its own."""
    space, size = updates.space(updates.place), clamp(updates.size.on_host(), 0, CPU_TABLE_SIZE)
    tasks = clamp(space.count.on_host() // CPU_GRAIN, 1, most_tables(host, updates))
    each = ceil_div(space.count.on_host(), tasks)
    tables = Tensor.empty([tasks * size], updates.accumulator)
    with host.kernel("table", tasks, *space.extents) as kernel:
        table, slots, identity = kernel.write(tables), kernel.size(size), updates.identity()
        base = kernel.group * slots
        for slot in for_range(base, base + slots):
            table[slot] = identity
        for flat in for_range(*share(kernel, space.count, each)):
            reader = space.reader(kernel, flat)
            is_valid = reader(updates.valid)[0] if updates.valid else True
            reader.report()
            with when(is_valid):
                slot = base + reader.address(updates.place.address)
                value = reader(updates.values)[0].to(updates.accumulator)
                table[slot] = updates.combine.apply(table[slot], value)
    merge_tables(host, updates, tables, tasks, size)
