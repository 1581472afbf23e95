"""Sorts and selects on the CPU: by a heap, or for long rows by digits."""

from functools import partial

from ...analysis.poly import ceil_div
from ...dialect.combine import Combine
from ...dialect.order import key_type
from ...ir import Scalar, Size, Tensor
from ...ir.control import Scalars, choose, for_range, repeat_until, when
from ...ir.dtypes import U32, U64
from ...ir.scalar import constant
from ..common.loops import for_each, groups_for
from ..common.radix import DIGITS, RadixPass
from ..common.sorting import Entries, Level, Part, either, entry_types, precedes
from ..kernel import Host
from ..memory import flags_as_bits

_APART = 16  # Entries between the heaps of two tasks, which must not share a cache line.


def select(host: Host, level: Level) -> None:
    """Keep the first of each part of a row. A heap holds the best so far, the worst on top."""
    keep, units = level.kept.keep, level.rows.count * level.parts
    tasks, room = groups_for(host, units, level.span), 2 * keep + _APART
    heaps = [Tensor.empty([tasks * room], word) for word in entry_types(level.rows.dtype)]
    lanes = level.rows.along.lanes(host, most=16)
    is_contiguous = level.rows.stride == 1 and level.candidates is None
    with host.kernel("heap", tasks, *level.rows.extents) as kernel:
        heap = Entries([*map(kernel.write, heaps)], kernel.group * kernel.size(room))
        zero, count, least = kernel.number(0), kernel.number(keep), level.filler(0)
        # Below the heap lie entries that precede all others, so that no step needs a bound.
        for slot in for_range(zero, kernel.size(room)):
            heap[slot] = least
        with when(count > 0):
            for unit in for_each(kernel, units):
                part, worst = Part(level, kernel, unit), level.filler()
                for slot in for_range(zero, count):
                    heap[slot] = worst
                _offer_all(heap, part, worst, lanes if is_contiguous else 1)
                for number in for_range(zero, count):
                    part.keep(count - 1 - number, heap[zero])
                    _replace_top(heap, zero, least)


def _offer_all(heap: Entries, part: Part, filler: Scalars, lanes: int) -> None:
    zero = part.kernel.number(0)

    def offer(start: Scalar, stop: Scalar, worst: list[Scalar]) -> Scalars:
        for column in for_range(start, stop, 1, worst):
            entry = part.entry(column)
            enter = partial(_replace_top, heap, zero, entry)
            worst[:] = choose(precedes(entry, worst), enter, worst)
        return worst

    start, worst = part.start.min(part.stop), [*filler]
    end = start + (part.stop - start & -lanes) if lanes > 1 else start
    for column in for_range(start, end, lanes, worst) if lanes > 1 else ():
        # A vector's keys are offered only if one can enter the heap, which soon is rare.
        keys = part.level.order.key(part.row(column, lanes)).splat(lanes)
        limit = worst[0] if keys.dtype == U64 else (worst[0] >> 32).to(key_type(keys.dtype))
        is_promising = flags_as_bits([keys <= limit], lanes).ne(0)
        worst[:] = choose(is_promising, lambda: offer(column, column + lanes, [*worst]), worst)  # noqa: B023
    offer(end, part.stop, worst)


def _replace_top(heap: Entries, zero: Scalar, entry: Scalars) -> list[Scalar]:
    """Replace the top entry, restore the heap, and return the new top."""

    def sink(at: Scalars) -> tuple[Scalar, Scalars]:
        child = at[0] * 2 + 1
        left, right = heap[child], heap[child + 1]
        goes_right = precedes(left, right)
        later = either(goes_right, right, left)
        sinks = precedes(entry, later)
        heap[at[0]] = either(sinks, later, entry)
        return ~sinks, [child + goes_right.to(child.dtype)]

    repeat_until([zero], sink)
    return heap[zero]


def radix_pass(host: Host, step: RadixPass) -> None:
    """Count the digits of each part, and then move the keys."""
    tasks = groups_for(host, step.units, ceil_div(step.keys.length, step.parts))
    counts = Tensor.empty([step.units * DIGITS], U32)
    with host.kernel("count_digits", tasks, *step.keys.extents) as kernel:
        seen = kernel.write(counts)
        with when(step.runs(kernel)):
            for unit in for_each(kernel, step.units):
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
    _place(host, step, counts, tasks)


def _place(host: Host, step: RadixPass, counts: Tensor, tasks: Size) -> None:
    slots = Tensor.empty([tasks * DIGITS], U32)
    with host.kernel("place_digits", tasks, step.keys.extents[0]) as kernel:
        seen, free = kernel.read(counts), kernel.write(slots)
        base, parts, zero = kernel.group * DIGITS, kernel.size(step.parts), kernel.number(0)
        with when(step.runs(kernel)):
            for unit in for_each(kernel, step.units):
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
