"""The two kernels of a pass of the radix sort on the CPU."""

from ...analysis.poly import ceil_div, larger
from ...dialect.order import key_type
from ...ir.control import Scalars, loop, when
from ...ir.dtypes import U32
from ...ir.scalar import Scalar, Size, constant
from ...ir.tensor import Tensor
from ..common.loops import for_each, groups_for, split_row
from ..common.radix import DIGITS, Keys, RadixPass
from ..kernel import Host

_LEAST_PART = 1 << 15


def parts_of(host: Host, keys: Keys) -> tuple[Size, Size]:
    return split_row(keys.length, ceil_div(host.machine.cores, larger(keys.rows, 1)), _LEAST_PART)


def run(host: Host, step: RadixPass) -> RadixPass:
    tasks = groups_for(host, step.units, ceil_div(step.keys.length, step.parts))
    return _place(host, *_count(host, step, tasks), tasks)


def _count(host: Host, step: RadixPass, tasks: Size) -> tuple[RadixPass, Tensor]:
    counts = host.scratch(step.units * DIGITS, U32)
    with host.kernel("count_digits", tasks, *step.keys.extents) as kernel:
        seen = kernel.write(counts)

        def visit(unit: Scalar) -> None:
            (row, start, stop), base = step.bounds(kernel, unit), unit * DIGITS
            loop(base, base + DIGITS, 1, lambda slot, _: seen.__setitem__(slot, 0))
            read = step.counting(kernel, row)

            def count(place: Scalar, differing: Scalars) -> Scalars:
                (digit,), bits = read([place], differing[0])
                seen[base + digit.to(kernel.word)] += 1
                return [bits]

            none = constant(kernel.builder, 0, key_type(step.keys.dtype))
            (differing,) = loop(start, stop, 1, count, [none])
            if step.measures:
                step.note_digits(kernel, step.digits_in(differing))

        with when((kernel.number(step.keys.length) > 0) & step.runs(kernel)):
            for_each(kernel, step.units, tasks, visit)
    return step.counted(kernel), kernel.result(counts)


def _place(host: Host, step: RadixPass, counts: Tensor, tasks: Size) -> RadixPass:
    spare, slots = step.spare(), host.scratch(tasks * DIGITS, U32)
    with host.kernel("place_digits", tasks, step.keys.extents[0]) as kernel:
        seen, free = kernel.read(counts.value, U32), kernel.write(slots)
        base, parts, zero = kernel.group * DIGITS, kernel.size(step.parts), kernel.number(0)

        def visit(unit: Scalar) -> None:
            row, start, stop = step.bounds(kernel, unit)
            store = step.storing(kernel, row, spare)

            def find_slot(digit: Scalar, before: Scalars) -> Scalars:
                def add(other: Scalar, sums: Scalars) -> Scalars:
                    count = seen[other * DIGITS + digit]
                    return sums[0] + (other < unit).select(count, 0), sums[1] + count

                first = row * parts
                free[base + digit], after = loop(first, first + parts, 1, add, [*before] * 2)
                return [after]

            def move(place: Scalar, _: Scalars) -> None:
                element = step.element(kernel, place)
                bucket = base + step.digit(kernel, element).to(kernel.word)
                slot = free[bucket]
                free[bucket] = slot + 1
                store(slot, element, step.position(kernel, row, place))

            loop(zero, DIGITS, 1, find_slot, [zero.to(U32)])
            loop(start, stop, 1, move)

        with when((kernel.number(step.keys.length) > 0) & step.runs(kernel)):
            for_each(kernel, step.units, tasks, visit)
    return step.placed(kernel, spare)
