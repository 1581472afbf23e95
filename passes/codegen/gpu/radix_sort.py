"""The kernels of a pass of the radix sort on a GPU.

A group counts one part of a row, and a group moves one tile. Groups that run together then store
next to each other, which keeps the lines that are partly written in the cache.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ...analysis.poly import Poly, ceil_div
from ...dialect.combine import Combine
from ...dialect.order import key_type
from ...ir import Scalar, Size, Tensor
from ...ir.control import Scalars, choose, for_range, when
from ...ir.dtypes import U32, U64, unsigned
from ...ir.scalar import constant
from ..common.loops import GroupScan
from ..common.radix import DIGIT_BITS, DIGITS, MAX_PARTS, RadixPass
from ..kernel import Host, Kernel
from ..machine import EACH, GROUP_SIZE, PADDED_TILE, TILE, TILE_BITS
from ..memory import Buffer, padded

_FEW_PARTS = 32  # Up to here each group adds up the counts itself, which saves a kernel.
_HALF = DIGIT_BITS // 2


def radix_pass(host: Host, step: RadixPass) -> None:
    counts, before_tiles = _count(host, step)
    is_many, sums = step.parts > _FEW_PARTS, None
    if is_many is not False:
        with host.only_if(is_many):
            sums = _scan(host, step, counts)
    _place(host, step, counts, before_tiles, sums)


@contextmanager
def _kernel(host: Host, step: RadixPass, name: str, groups: Size, *more: Poly) -> Iterator[Kernel]:
    """Build a kernel that does nothing in a spare group, or in a pass that is not needed."""
    with host.kernel(name, groups, step.keys.extents[0], *more) as kernel:  # noqa: SIM117
        with when(step.runs(kernel, kernel.group < kernel.size(groups))):
            yield kernel


def _count(host: Host, step: RadixPass) -> tuple[Tensor, Tensor | None]:
    """Count the digits of each part and, if it has several tiles, those before each tile."""
    counts, before = Tensor.empty([step.units * DIGITS], U32), None
    tiles = ceil_div(step.keys.length, TILE)  # In a row.
    if step.span != TILE:
        before = Tensor.empty([step.keys.rows * tiles * DIGITS], U32)
    with _kernel(host, step, "count_digits", step.units, *step.keys.extents) as kernel:
        seen, thread = kernel.shared(DIGITS + 1), kernel.thread
        seen[thread] = 0
        with when(thread.eq(0)):
            seen[DIGITS] = 0
        kernel.barrier()
        row, start, stop = step.bounds(kernel, kernel.group)
        read = step.counting(kernel, row)
        differing = [constant(0, key_type(step.keys.dtype))]
        for first in for_range(start, stop, TILE, differing):
            places = [first + thread + n * GROUP_SIZE for n in range(EACH)]
            digits = read([place.min(stop - 1) for place in places], differing)
            if before:
                tile = (first - row * kernel.size(step.keys.length)) // TILE
                kernel.barrier()
                slot = (row * kernel.size(tiles) + tile) * DIGITS + thread
                kernel.write(before)[slot] = seen[thread]
                kernel.barrier()
            for place, digit in zip(places, digits):
                with when(place < stop):
                    seen.atomic(Combine.ADD, digit, digit.like(1))
        if step.measures:
            seen.atomic(Combine.MAXIMUM, DIGITS, step.digits_in(differing[0]))
        kernel.barrier()
        kernel.write(counts)[kernel.group * DIGITS + thread] = seen[thread]
        if step.measures:
            with when(thread.eq(0)):
                kernel.write(step.measures).atomic(Combine.MAXIMUM, 0, seen[DIGITS])
    return counts, before


def _scan(host: Host, step: RadixPass, counts: Tensor) -> Tensor:
    """Scan the parts' counts for each row and digit. The last entry is the row's total."""
    groups, each = step.keys.rows * DIGITS, MAX_PARTS // GROUP_SIZE
    sums = Tensor.empty([groups * (step.parts + 1)], U32)
    with _kernel(host, step, "scan_digits", groups) as kernel:
        (row, digit), parts = divmod(kernel.group, DIGITS), kernel.number(step.parts)
        own = [kernel.thread * each + n for n in range(each)]
        source = kernel.read(counts)
        loaded = [
            (part < parts).select(source[(row * parts + part.min(parts - 1)) * DIGITS + digit], 0)
            for part in own
        ]
        before, total = GroupScan(kernel, U32)(sum(loaded[1:], loaded[0]))
        result, base = kernel.write(sums), row * (parts + 1) * DIGITS + digit
        for part, count in zip(own, loaded):
            with when(part < parts):
                result[base + part * DIGITS] = before
            before += count
        with when(kernel.thread.eq(0)):
            result[base + parts * DIGITS] = total
    return sums


def _counts_before(
    kernel: Kernel, step: RadixPass, counts: Tensor, sums: Tensor | None, row: Scalar, part: Scalar
) -> Scalars:
    """Return how often this thread's digit occurs in the row's earlier parts, and in all."""
    parts, thread, zero = kernel.number(step.parts), kernel.thread, kernel.thread.to(U32).like(0)
    added = [zero, zero]
    for first in for_range(kernel.number(0), (parts <= _FEW_PARTS).select(parts, 0), EACH, added):
        for other in (first + n for n in range(EACH)):
            source = kernel.read(counts)
            count = source[(row * parts + other.min(parts - 1)) * DIGITS + thread]
            added[0] += (other < part).select(count, 0)
            added[1] += (other < parts).select(count, 0)
    if sums is None:
        return added
    source, base = kernel.read(sums), row * (parts + 1) * DIGITS + thread
    is_scanned = parts > _FEW_PARTS
    return choose(is_scanned, lambda: [source[base + n * DIGITS] for n in (part, parts)], added)


def _place(
    host: Host, step: RadixPass, counts: Tensor, earlier: Tensor | None, sums: Tensor | None
) -> None:
    tiles = ceil_div(step.keys.length, TILE)
    groups, dtype = step.keys.rows * tiles, step.keys.dtype
    with _kernel(host, step, "place_digits", groups) as kernel:
        tile, length = _Tile(kernel), kernel.number(step.keys.length)
        row, number = divmod(kernel.group, kernel.size(tiles))
        column = number * TILE
        count = (length - column).min(TILE).to(U32)
        places = [row * length + column + s.min(count - 1).to(kernel.word) for s in tile.striped]
        elements = [kernel.read(step.elements)[place] for place in places]
        positions = [step.position(kernel, row, place) for place in places]
        part = column // kernel.size(step.span)
        before, total = _counts_before(kernel, step, counts, sums, row, part)
        if earlier:
            before += kernel.read(earlier)[kernel.group * DIGITS + kernel.thread]
        tile.free[kernel.thread] = tile.scan(total)[0] + before
        digits = [
            (slot < count).select(step.digit(kernel, element), DIGITS - 1)
            for slot, element in zip(tile.striped, elements)
        ]
        halves = 1 if step.keys.bits - step.number * DIGIT_BITS <= _HALF else 2
        origins, slots = tile.rank(digits, halves)
        words = [
            tile.permute([(element.bits() >> shift).to(U32) for element in elements], origins)
            for shift in range(0, dtype.bits, 32)
        ]
        if step.result.positions:
            positions = tile.permute(positions, origins)
        store = step.storing(kernel, row)
        for slot, place, position, (low, *high) in zip(tile.striped, slots, positions, zip(*words)):
            whole = low.to(U64) | high[0].to(U64) << 32 if high else low
            with when(slot < count):
                store(place, whole.to(unsigned(dtype.bits)).bits_as(dtype), position)


class _Tile:
    """Sorts a tile by one digit in threadgroup memory, so that its stores come in runs."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._thread = kernel.thread.to(U32)
        self.scan = GroupScan(kernel, U32)
        self._words, self._spare = kernel.shared(PADDED_TILE), kernel.shared(PADDED_TILE)
        self.free = kernel.shared(DIGITS)  # The first slot in the row for each of its digits.
        self.striped = [self._thread + n * GROUP_SIZE for n in range(EACH)]
        self._blocked = [self._thread * EACH + n for n in range(EACH)]

    def rank(self, digits: Scalars, halves: int) -> tuple[Scalars, Scalars]:
        """Sort the tile. Return where each of this thread's slots came from, and where it goes."""
        kernel, words = self._kernel, self._words
        for slot, digit in zip(self.striped, digits):
            words[padded(slot)] = digit << TILE_BITS | slot
        kernel.barrier()
        for shift in for_range(self._thread.like(TILE_BITS), TILE_BITS + halves * _HALF, _HALF):
            self._split(shift)
        own = [words[padded(slot)] for slot in self.striped]
        digits = [word >> TILE_BITS for word in own]
        earlier = [words[padded(slot.max(1) - 1)] >> TILE_BITS for slot in self.striped]
        for slot, digit, before in zip(self.striped, digits, earlier):
            with when(slot.eq(0) | digit.ne(before)):
                self.free[digit] -= slot
        kernel.barrier()
        slots = [self.free[digit] + slot for slot, digit in zip(self.striped, digits)]
        return [word & TILE - 1 for word in own], slots

    def _split(self, shift: Scalar) -> None:
        """Sort the words stably by four bits.

        A thread counts its own in 4-bit fields. The scan takes two 16-bit counts to a word.
        """
        kernel, counters = self._kernel, self._spare
        words = [self._words[padded(slot)] for slot in self._blocked]
        low = high = self._thread.like(0)
        found = []
        for word in words:
            is_high, field = (word >> shift & 8).ne(0), word >> shift & 7
            one = 1 << field * 4
            found.append((is_high, field, is_high.select(high, low) >> field * 4 & 15))
            low, high = is_high.select(low, low + one), is_high.select(high + one, high)
        for n, slot in enumerate(self.striped):
            counters[padded(slot)] = low >> n * 4 & 15 | (high >> n * 4 & 15) << 16
        kernel.barrier()
        counts = [counters[padded(slot)] for slot in self._blocked]
        before, total = self.scan(sum(counts[1:], counts[0]))
        before += total << 16
        for slot, count in zip(self._blocked, counts):
            counters[padded(slot)] = before
            before += count
        kernel.barrier()
        for word, (is_high, digit, own) in zip(words, found):
            both = counters[padded(digit * GROUP_SIZE + self._thread)]
            self._words[padded(is_high.select(both >> 16, both & 0xFFFF) + own)] = word
        kernel.barrier()

    def permute(self, words: Scalars, origins: Scalars) -> list[Scalar]:
        """Reorder words through shared memory. Two arrays alternate, so one barrier is enough."""
        stage: Buffer = self._spare
        self._words, self._spare = self._spare, self._words
        for slot, word in zip(self.striped, words):
            stage[slot] = word
        self._kernel.barrier()
        return [stage[origin] for origin in origins]
