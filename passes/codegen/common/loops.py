"""Loops that divide positions among threads."""

from collections.abc import Iterator

from ...analysis.poly import Poly, ceil_div, clamp, larger, smaller
from ...ir import DType, Scalar, Size
from ...ir.control import for_range, when
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..space import Reader

UNROLL = 4  # Loads that a GPU thread has in flight.
CPU_GRAIN = 1 << 15  # Elements that make it worth waking another core.
_TASKS_PER_CORE = 4
_RUN = 16  # Threads whose values one thread sums, in a scan.


def cpu_tasks(host: Host, count: Size) -> Size:
    return clamp(count // CPU_GRAIN, 1, host.machine.cores * _TASKS_PER_CORE)


def groups_for(host: Host, count: Size, cost: Size = 1) -> Size:
    """Return the groups that `for_each` needs. On the CPU, an item counts as `cost` elements."""
    if host.machine.is_gpu:
        return ceil_div(count, GROUP_SIZE)
    return larger(smaller(cpu_tasks(host, count * cost), count), 1)


def for_each(kernel: Kernel, count: Size) -> Iterator[Scalar]:
    """Loop over this thread's share of `count` items. On a GPU that is one item at most."""
    if kernel.machine.is_gpu:
        item = kernel.group * GROUP_SIZE + kernel.thread
        with when(item < kernel.size(count)):
            yield item
    else:
        total, tasks = kernel.number(count), kernel.size(kernel.groups)
        start, stop = (total * number // tasks for number in (kernel.group, kernel.group + 1))
        yield from for_range(start, stop)


def branches(host: Host, condition: Scalar | bool) -> Iterator[bool]:
    """Yield each value that the condition can have. Kernels built meanwhile run only for that."""
    if isinstance(condition, bool):
        yield condition
        return
    for holds in (True, False):
        with host.only_if(condition if holds else ~condition):
            yield holds


def split_row(length: Size, most_parts: Size, step: Size) -> tuple[Size, Size]:
    """Return the number of parts of a row, and their length, which is a multiple of `step`."""
    if isinstance(length, int) and isinstance(step, int) and length <= step:
        return 1, step
    span = larger(ceil_div(ceil_div(length, most_parts), step), 1) * step
    return 1 if most_parts == 1 else larger(ceil_div(length, span), 1), span


def even_share(count: Size, groups: Size) -> Size:
    """Return the items for each group, rounded up so that its threads have equally many."""
    return ceil_div(ceil_div(count, groups), GROUP_SIZE) * GROUP_SIZE


def share(
    kernel: Kernel, count: Size | Poly, each: Size, number: Scalar | None = None
) -> tuple[Scalar, Scalar]:
    """Return the range of this group, or of the `number`-th, when each takes `each` items."""
    start = ((number or kernel.group) * kernel.size(each)).min(kernel.size(count))
    return start, (start + kernel.size(each)).min(kernel.size(count))


def strided(
    kernel: Kernel, start: Scalar, stop: Size, carried: list[Scalar] | None = None
) -> Iterator[Scalar]:
    """Loop over a range, whose items the threads of a group take in turn."""
    step = GROUP_SIZE if kernel.machine.is_gpu else 1
    return for_range(start + kernel.thread, stop, step, carried)


def along_row(row: Reader, start: Scalar, stop: Scalar, lanes: int) -> Iterator[Reader]:
    """Loop over part of a row on the CPU: in vectors, and then the remainder one by one."""
    end = start + ((stop - start) & -lanes) if lanes > 1 else start
    for column in for_range(start, end, lanes) if lanes > 1 else ():
        yield row.moved({row.space.inner: column}, lanes)
    if lanes == 1 or not row.space.width.is_multiple_of(lanes):
        for column in for_range(end, stop):
            yield row.moved({row.space.inner: column}, 1)


class GroupScan:
    """Makes prefix sums across a group. It uses threadgroup memory, since SIMD widths differ."""

    def __init__(self, kernel: Kernel, dtype: DType | None = None) -> None:
        self._kernel = kernel
        self._values = kernel.shared(GROUP_SIZE, dtype or kernel.word)
        self._runs = kernel.shared(GROUP_SIZE // _RUN, dtype or kernel.word)

    def __call__(self, value: Scalar) -> tuple[Scalar, Scalar]:
        """Return the sum over the earlier threads, and the sum over all."""
        kernel, zero, within = self._kernel, value.like(0), [value.like(0)]
        run, place = divmod(kernel.thread, _RUN)
        self._values[kernel.thread] = value
        kernel.barrier()
        for n in for_range(kernel.number(0), _RUN, 1, within):
            within[0] += (n < place).select(self._values[run * _RUN + n], 0)
        with when(place.eq(_RUN - 1)):
            self._runs[run] = within[0] + value
        kernel.barrier()
        sums = [*within, zero]
        for n in for_range(kernel.number(0), GROUP_SIZE // _RUN, 1, sums):
            total = self._runs[n]
            sums[:] = sums[0] + (n < run).select(total, 0), sums[1] + total
        return sums[0], sums[1]
