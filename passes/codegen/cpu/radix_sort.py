"""The two kernels of a pass of the radix sort on the CPU."""

from ...analysis.poly import ceil_div
from ...dialect.combine import Combine
from ...dialect.order import key_type
from ...ir import Size, Tensor
from ...ir.control import for_range, when
from ...ir.dtypes import U32
from ...ir.scalar import constant
from ..common.loops import for_each, groups_for
from ..common.radix import DIGITS, RadixPass
from ..kernel import Host


def run(host: Host, step: RadixPass) -> None:
    tasks = groups_for(host, step.units, ceil_div(step.keys.length, step.parts))
    _place(host, step, _count(host, step, tasks), tasks)


def _count(host: Host, step: RadixPass, tasks: Size) -> Tensor:
    counts = Tensor.empty([step.units * DIGITS], U32)
    with host.kernel("count_digits", tasks, *step.keys.extents) as kernel:
        seen = kernel.write(counts)
        with when(step.runs(kernel)):
            for unit in for_each(kernel, step.units, tasks):
                (row, start, stop), base = step.bounds(kernel, unit), unit * DIGITS
                for slot in for_range(base, base + DIGITS):
                    seen[slot] = 0
                read = step.counting(kernel, row)
                differing = [constant(0, key_type(step.keys.dtype))]
                for place in for_range(start, stop, 1, differing):
                    seen[base + read([place], differing)[0].to(kernel.word)] += 1
                if step.measures:
                    digits = step.digits_in(differing[0])
                    kernel.write(step.measures).atomic(Combine.MAXIMUM, 0, digits)
    return counts


def _place(host: Host, step: RadixPass, counts: Tensor, tasks: Size) -> None:
    slots = Tensor.empty([tasks * DIGITS], U32)
    with host.kernel("place_digits", tasks, step.keys.extents[0]) as kernel:
        seen, free = kernel.read(counts), kernel.write(slots)
        base, parts, zero = kernel.group * DIGITS, kernel.size(step.parts), kernel.number(0)
        with when(step.runs(kernel)):
            for unit in for_each(kernel, step.units, tasks):
                row, start, stop = step.bounds(kernel, unit)
                store, before = step.storing(kernel, row), [zero.to(U32)]
                for digit in for_range(zero, DIGITS, 1, before):
                    first, sums = row * parts, before * 2  # Over the earlier parts, and over all.
                    for other in for_range(first, first + parts, 1, sums):
                        count = seen[other * DIGITS + digit]
                        sums[:] = sums[0] + (other < unit).select(count, 0), sums[1] + count
                    free[base + digit], before[0] = sums
                for place in for_range(start, stop):
                    element = kernel.read(step.elements)[place]
                    bucket = base + step.digit(kernel, element).to(kernel.word)
                    slot = free[bucket]
                    free[bucket] = slot + 1
                    store(slot, element, step.position(kernel, row, place))
