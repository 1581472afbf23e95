"""Sorts and selects in threadgroup memory, by a bitonic network or by ranking.

A tile holds several short rows, or a stretch of a long one. Runs as long as what is kept are
sorted. Then pairs of runs are merged, dropping the worse half of each, until one is left.
"""

from ...analysis.poly import ceil_div, larger, log2_up
from ...ir import Scalar
from ...ir.control import for_range, when
from ...ir.dtypes import U32
from ..common.sorting import Entries, Level, Part, earlier, either, entry_types, precedes
from ..kernel import Host, Kernel
from ..machine import EACH, GROUP_SIZE, TILE, TILE_BITS

_MOST_COMPARISONS = 1 << 25
_UNROLL = 8


def select(host: Host, level: Level) -> None:
    if _suits_ranking(level):
        return _by_ranking(host, level)
    keep, units = level.kept.keep, level.rows.count * level.parts
    run_bits = log2_up(keep, TILE_BITS)
    # To keep only the first, a slot takes the best of several elements as they are loaded.
    slots = ceil_div(level.span, EACH) if keep == 1 else level.span
    width_bits = larger(log2_up(slots, TILE_BITS), run_bits)
    name = "sort_tiles" if keep == level.rows.length else "select_tiles"
    with host.kernel(name, ceil_div(units, TILE >> width_bits), *level.rows.extents) as kernel:
        tile = _Tile(kernel, level, *(kernel.number(n).to(U32) for n in (run_bits, width_bits)))
        with when((tile.first_unit < kernel.size(units)) & (kernel.number(keep) > 0)):
            tile.select_first() if keep == 1 else tile.select_many()
            tile.store()


def _suits_ranking(level: Level) -> bool:
    count, length = level.rows.count, level.length
    if not isinstance(count, int) or not isinstance(length, int) or level.kept.keep == 1:
        return False
    return level.parts == 1 and length <= GROUP_SIZE and count * length**2 <= _MOST_COMPARISONS


def _by_ranking(host: Host, level: Level) -> None:
    """Sort a few short rows: each thread counts the entries that precede its own.

    That is quadratic, but has one barrier and a thread for each element, where a network has dozens
    of barriers and too few groups to fill a GPU.
    """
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


class _Tile:
    def __init__(self, kernel: Kernel, level: Level, run_bits: Scalar, width_bits: Scalar) -> None:
        self._kernel, self._level, self._thread = kernel, level, kernel.thread.to(U32)
        self._run_bits, self._width_bits = run_bits, width_bits
        self._run, self._width, self._height = 1 << run_bits, 1 << width_bits, TILE >> width_bits
        self._slots = Entries([kernel.shared(TILE, word) for word in entry_types(level.rows.dtype)])
        self.first_unit = kernel.group * self._height.to(kernel.word)
        self._last_unit = kernel.number(level.rows.count * level.parts) - 1

    def _part(self, own: Scalar) -> Part:
        unit = self.first_unit + own.to(self._kernel.word)
        return Part(self._level, self._kernel, unit.min(self._last_unit))

    def _interleaved(self, number: Scalar) -> tuple[Scalar, Scalar]:
        """Return the row and the column of the `number`-th element, where rows alternate."""
        return number & self._height - 1, number >> TILE_BITS - self._width_bits

    def _sites(self) -> list[tuple[Scalar, Scalar, Part]]:
        """Return the slots that this thread loads, chosen so that the loads coalesce."""
        sites = []
        for number in (self._thread + step * GROUP_SIZE for step in range(EACH)):
            own, column = number >> self._width_bits, number & self._width - 1
            if self._level.rows.stride != 1:
                own, column = self._interleaved(number)
            slot = own << self._width_bits | column
            sites.append((slot, column.to(self._kernel.word), self._part(own)))
        return sites

    def select_first(self) -> None:
        kernel, sites, filler = self._kernel, self._sites(), self._level.filler()
        best = filler * EACH
        words = [slice(n * len(filler), (n + 1) * len(filler)) for n in range(EACH)]
        span, width = kernel.size(self._level.span), self._width.to(kernel.word)
        for offset in for_range(kernel.number(0), span, width, best):
            loaded = [part.entry(part.start + offset + column) for _, column, part in sites]
            for own, new in zip(words, loaded):
                best[own] = earlier(best[own], new)
        for own, (slot, _, _) in zip(words, sites):
            self._slots[slot] = best[own]
        kernel.barrier()
        self._halve()

    def select_many(self) -> None:
        """Select in rounds. Each keeps the best run so far, and fills the other slots anew."""
        kernel, sites = self._kernel, self._sites()
        run, width = self._run.to(kernel.word), self._width.to(kernel.word)
        span = kernel.number(self._level.span)
        stop = (span > width).select(span - run, 1)
        for offset in for_range(kernel.number(0), stop, (width - run).max(1)):
            loaded = [part.entry(part.start + offset + column) for _, column, part in sites]
            for (slot, column, _), entry in zip(sites, loaded):
                with when(offset.eq(0) | (column >= run)):
                    self._slots[slot] = entry
            kernel.barrier()
            self._sort_runs()
            self._halve()

    def _sort_runs(self) -> None:
        for size_bit in for_range(self._thread.like(0), self._run_bits):
            for step in for_range(self._thread.like(0), size_bit + 1):
                bit = size_bit - step
                mask = step.eq(0).select((2 << bit) - 1, 1 << bit)  # Step 0 reverses a run.
                lows = [_spread(self._thread + n * GROUP_SIZE, bit) for n in range(EACH // 2)]
                self._exchange([(low, low ^ mask) for low in lows])
                self._kernel.barrier()

    def _halve(self) -> None:
        thread, slots = self._thread, self._slots

        def slot_of(live: Scalar, live_bits: Scalar) -> Scalar:
            return live >> live_bits << self._width_bits | live & (1 << live_bits) - 1

        for times in for_range(thread.like(1), self._width_bits - self._run_bits + 1):
            live_bits, count = self._width_bits - times, TILE >> times
            for live in for_range(thread, count, GROUP_SIZE):  # Keep the better of each pair.
                slot = slot_of(live, live_bits)
                slots[slot] = earlier(slots[slot], slots[slot ^ (1 << live_bits | self._run - 1)])
            self._kernel.barrier()
            for step in for_range(thread.like(0), self._run_bits):  # Restore the order.
                bit = self._run_bits - 1 - step
                for number in for_range(thread, count >> 1, GROUP_SIZE):
                    low = slot_of(_spread(number, bit), live_bits)
                    self._exchange([(low, low | 1 << bit)])
                self._kernel.barrier()

    def store(self) -> None:
        kernel, is_dense = self._kernel, self._level.rows.stride == 1
        keep = kernel.number(self._level.kept.keep).to(U32)
        for number in for_range(self._thread, self._height * keep, GROUP_SIZE):
            own, slot = divmod(number, keep) if is_dense else self._interleaved(number)
            is_real = self.first_unit + own.to(kernel.word) <= self._last_unit
            self._part(own).keep(slot, self._slots[own << self._width_bits | slot], is_real)

    def _exchange(self, pairs: list[tuple[Scalar, Scalar]]) -> None:
        loaded = [(self._slots[low], self._slots[high]) for low, high in pairs]
        for (low, high), (one, other) in zip(pairs, loaded):
            swaps = precedes(other, one)
            ordered = either(swaps, other, one), either(swaps, one, other)
            self._slots[low], self._slots[high] = ordered


def _spread(number: Scalar, bit: Scalar) -> Scalar:
    """Insert a zero at this bit, which gives the lower slot of the `number`-th pair."""
    return number + (number >> bit << bit)
