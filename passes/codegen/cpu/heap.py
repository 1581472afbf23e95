"""Selects, and sorts short rows, on the CPU. A heap holds the best so far, worst on top."""

from functools import partial

from ...dialect.order import key_type
from ...ir import Scalar, Tensor
from ...ir.control import Scalars, choose, for_range, repeat_until, when
from ...ir.dtypes import U64
from ..common.loops import for_each, groups_for
from ..common.sorted_rows import Entries, Level, Part, either, entry_types, precedes
from ..kernel import Host
from ..memory import flags_as_bits

_APART = 16  # Entries between the heaps of two tasks, which must not share a cache line.


def select(host: Host, level: Level) -> None:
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
            for unit in for_each(kernel, units, tasks):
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
