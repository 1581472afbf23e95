"""The kernel that adds private tables to the target."""

from ...analysis.expression import Position, here
from ...analysis.poly import Poly, ceil_div, polys, volume
from ...analysis.views import address_in
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ...ir.dtypes import INDEX
from ..kernel import Host
from ..machine import GROUP_SIZE
from ..space import Space
from .updates import Updates

_COLUMNS = 8  # Destinations that one group of a GPU sums the tables for.


def merge_tables(host: Host, updates: Updates, tables: Tensor, count: Size, length: Size) -> None:
    target, combine, shape = updates.op.target, updates.combine, polys(updates.op.shape)
    place = Position(INDEX, address_in(updates.op, here(shape)))
    space, parts = Space(shape, [place]), GROUP_SIZE // _COLUMNS if host.machine.is_gpu else 1
    groups = ceil_div(length, _COLUMNS) if host.machine.is_gpu else 1
    with host.kernel("merge", groups, Poly.of(length), volume(polys(target.shape))) as kernel:
        size = kernel.size(length)
        identity, source = updates.identity(), kernel.read(tables)

        def summed(key: Scalar, first: Scalar) -> Scalar:
            total = [identity]
            for number in for_range(first, kernel.size(count), parts, total):
                total[0] = combine.apply(total[0], source[number * size + key])
            return total[0]

        def store(key: Scalar, total: Scalar) -> None:
            with when(kernel.is_running() & total.bits().ne(identity.bits())):
                address = space.reader(kernel, key).address(place.address)
                buffer = kernel.write(target)
                buffer[address] = updates.finish(buffer[address], total)

        if not host.machine.is_gpu:
            for key in for_range(kernel.number(0), size):
                store(key, summed(key, kernel.number(0)))
        else:
            part, column = divmod(kernel.thread, _COLUMNS)
            key, sums = kernel.group * _COLUMNS + column, kernel.shared(GROUP_SIZE, tables.dtype)
            sums[kernel.thread] = summed(key.min(size - 1), part)
            kernel.barrier()
            with when(part.eq(0) & (key < size)):
                total = [identity]
                for thread in for_range(column, GROUP_SIZE, _COLUMNS, total):
                    total[0] = combine.apply(total[0], sums[thread])
                store(key, total[0])
