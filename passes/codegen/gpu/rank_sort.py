"""Sorts a few short rows: each thread counts the entries that precede its own.

That is quadratic, but has one barrier and a thread for each element, where a network has dozens
of barriers and too few groups to fill a GPU.
"""

from ...analysis.poly import ceil_div
from ...ir.control import for_range, when
from ...ir.dtypes import U32
from ..common.sorted_rows import Entries, Level, Part, entry_types, precedes
from ..kernel import Host
from ..machine import GROUP_SIZE

_MOST_COMPARISONS = 1 << 25
_UNROLL = 8


def suits(level: Level) -> bool:
    count, length = level.rows.count, level.length
    if not isinstance(count, int) or not isinstance(length, int) or level.kept.keep == 1:
        return False
    return level.parts == 1 and length <= GROUP_SIZE and count * length**2 <= _MOST_COMPARISONS


def select(host: Host, level: Level) -> None:
    assert isinstance(level.length, int)
    width = 1 << (level.length - 1).bit_length()
    groups, unroll = ceil_div(level.rows.count, GROUP_SIZE // width), min(width, _UNROLL)
    with host.kernel("rank", groups, *level.rows.extents) as kernel:
        count = kernel.number(level.rows.count)
        row, column = divmod(kernel.group * GROUP_SIZE + kernel.thread, width)
        part = Part(level, kernel, row.min(count - 1))
        slots = Entries([kernel.shared(GROUP_SIZE, word) for word in entry_types(level.rows.dtype)])
        slots[kernel.thread] = own = part.entry(column)
        kernel.barrier()
        one = kernel.number(1).to(U32)
        with when((row < count) & (column < level.length)):
            rank = [one.like(0)]
            for first in for_range(kernel.number(0), level.length, unroll, rank):
                for other in [slots[kernel.thread - column + first + n] for n in range(unroll)]:
                    rank[0] += precedes(other, own).select(one, 0)
            part.keep(rank[0], own, rank[0] < kernel.number(level.kept.keep).to(U32))
