"""Accumulating single elements on a GPU: straight into the target, or by way of private tables."""

from collections.abc import Callable
from functools import partial

from ...emit.combine import Combine
from ...ir.control import Scalars, loop, when
from ...ir.dtypes import F32, INDEX
from ...ir.scalar import Scalar, Size, constant
from ...ir.tensor import Tensor
from ..expression import Address, Position, here, row_major
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE, Machine
from ..poly import Poly, ceil_div, clamp, polys, volume
from ..space import Space
from .loops import UNROLL, share, strided
from .updates import Updates

TABLE_SIZE = 4096  # Slots of threadgroup memory: half of what Metal has.
_MAX_ATOMIC_GROUPS, _MAX_TABLE_GROUPS = 2048, 528
_COLUMNS = 8  # Destinations that one group sums the tables for.


def has_native_atomic(machine: Machine, updates: Updates) -> bool:
    if updates.dtype == F32:
        return updates.combine is Combine.ADD and machine.has_float_atomics
    is_word = updates.dtype.is_integer and updates.dtype.bits == 32
    return is_word and updates.combine in (Combine.ADD, Combine.MAXIMUM, Combine.MINIMUM)


def atomic(host: Host, updates: Updates) -> Tensor:
    target, address = updates.destination.tensor, updates.destination.address
    space = _space(updates, address)
    groups, each = _shares(host, space, GROUP_SIZE * UNROLL, _MAX_ATOMIC_GROUPS)
    with host.kernel("atomic", groups, *space.extents(host), volume(polys(target.shape))) as kernel:
        buffer = kernel.write(target, as_floats=updates.dtype.is_float)
        with when(kernel.is_running()):
            _each_run(
                kernel, updates, space, address, each, partial(buffer.atomic, updates.combine)
            )
    return kernel.result(target)


def table(host: Host, updates: Updates) -> Tensor:
    """Each group accumulates in a table of its own; a second kernel adds up the tables."""
    shape = polys(updates.request.shape)
    address, length = row_major(updates.at, shape), clamp(host.size(volume(shape)), 0, TABLE_SIZE)
    space, combine = _space(updates, address), updates.combine
    groups, each = _shares(host, space, TABLE_SIZE, _MAX_TABLE_GROUPS)
    tables, repeats = host.scratch(groups * length, updates.accumulator), _copies(length)
    with host.kernel("table", groups, *space.extents(host)) as kernel:
        size, copies, identity = kernel.size(length), kernel.size(repeats), updates.identity(kernel)
        room = size * copies
        slots = kernel.shared(room if isinstance(room, int) else TABLE_SIZE, updates.accumulator)
        strided(kernel, kernel.number(0), room, lambda n, _: slots.__setitem__(n, identity))
        kernel.barrier()

        def add(key: Scalar, total: Scalar) -> None:
            slot = (kernel.lane & copies - 1) * size + key
            if total.dtype.is_float or combine is Combine.MULTIPLY:
                slots.combine_atomically(combine, slot, total, identity.bits())
            else:
                slots.atomic(combine, slot, total)

        _each_run(kernel, updates, space, address, each, add)
        kernel.barrier()

        def publish(key: Scalar, _: Scalars) -> None:
            def step(copy: Scalar, total: Scalars) -> Scalars:
                return [combine.apply(total[0], slots[copy * size + key])]

            (total,) = loop(kernel.number(0), copies, 1, step, [identity])
            kernel.write(tables)[kernel.group * size + key] = total

        strided(kernel, kernel.number(0), size, publish)
    return merge_tables(host, updates, kernel.result(tables), groups, length)


def _copies(size: Size) -> Size:
    """With very few destinations, neighbouring threads get different copies of each."""
    copies: Size = 1
    for more in (2, 4, 8, 16, 32):
        fits = size <= TABLE_SIZE // more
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


def _space(updates: Updates, address: Address) -> Space:
    roots = [updates.values, Position(INDEX, address), *filter(None, [updates.valid])]
    return Space(updates.shape, roots)


def _shares(host: Host, space: Space, least: int, most_groups: int) -> tuple[Size, Size]:
    count = host.size(space.count)
    groups = clamp(ceil_div(count, least), 1, most_groups)
    return groups, ceil_div(ceil_div(count, groups), GROUP_SIZE) * GROUP_SIZE


def _each_run(
    kernel: Kernel,
    updates: Updates,
    space: Space,
    address: Address,
    each: Size,
    add: Callable[[Scalar, Scalar], object],
) -> None:
    """A thread joins its successive updates to one element first, so that skew costs little."""
    identity, (start, stop) = updates.identity(kernel), share(kernel, space.count, each)

    def flush(where: Scalar, total: Scalar, is_due: Scalar | bool) -> None:
        with when(total.bits().ne(identity.bits()) & is_due):
            add(where, total)

    def tile(first: Scalar, pending: Scalars) -> Scalars:
        loaded = []
        for step in range(UNROLL):
            place = first + step * GROUP_SIZE
            reader, counts = space.reader(kernel, place.min(stop - 1)), place < stop
            if updates.valid:
                counts &= reader(updates.valid)[0]
            value = counts.blend(reader(updates.values)[0].to(updates.accumulator), identity)
            loaded.append((reader, reader.address(address), value))
        where, total = pending
        for reader, following, value in loaded:
            reader.report()
            flush(where, total, following.ne(where))
            total = updates.combine.apply(following.eq(where).blend(total, identity), value)
            where = following
        return where, total

    pending = [kernel.number(0), identity]
    where, total = loop(start + kernel.lane, stop, GROUP_SIZE * UNROLL, tile, pending)
    flush(where, total, True)
