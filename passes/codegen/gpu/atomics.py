"""Accumulates on a GPU with atomics: on the target, or on a private table for each group."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import partial

from ...analysis.expression import Address
from ...analysis.poly import ceil_div, clamp, log2_up
from ...dialect.combine import Combine
from ...ir import Scalar, Tensor
from ...ir.control import Scalars, choose, for_range, repeat_until, when
from ...ir.dtypes import F32, I32, U32
from ..common.loops import UNROLL, even_share, share, strided
from ..common.updates import Updates, merge_tables
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE, Machine
from ..memory import Buffer
from ..space import Space

Add = Callable[[Scalar, Scalar], object]  # Combines a total with what an address holds.
Span = tuple[Scalar, Scalar]

_GOLDEN = 0x9E3779B1
_RUN = 8  # Single elements that a thread takes in a round.
WINDOW = 4096  # Slots of threadgroup memory: half of what Metal has.
TABLE_SIZE = 4 * WINDOW
_COPY_BITS = 5


def takes_atomics(machine: Machine, updates: Updates) -> bool:
    """Return whether the machine has an atomic for these updates, and their order is free."""
    is_extreme = updates.combine in (Combine.MAXIMUM, Combine.MINIMUM)
    if updates.dtype == F32:
        is_sum = updates.combine is Combine.ADD and machine.has_float_atomics
        return (is_sum or is_extreme) and not updates.op.deterministic
    is_word = updates.dtype.is_integer and updates.dtype.bits == 32
    return is_word and (is_extreme or updates.combine is Combine.ADD)


def atomic(host: Host, checking: Updates) -> None:
    updates = checking if checking.op.is_temporary else checking.after_check()
    space, address = updates.space(updates.destination), updates.destination.address
    count = space.count.on_host()
    tuning, per_group = host.machine.tuning, GROUP_SIZE * _per_round(updates)
    groups = clamp(ceil_div(count, per_group), 1, tuning.atomic_groups)
    each, many = even_share(count, groups), tuning.contended_updates
    is_narrow = updates.has_slices_below(tuning.wide_slice)
    may_contend = is_narrow and (space.count.static or many) >= many
    with host.kernel("atomic", groups, *space.extents) as kernel:
        is_sum = updates.combine is Combine.ADD
        buffer = kernel.write(updates.destination, as_floats=updates.dtype.is_float and is_sum)
        add: Add = partial(buffer.atomic, updates.combine)
        if updates.dtype.is_float and not is_sum:
            add = partial(_float_extreme, buffer, updates.combine)
        span = share(kernel, space.count, each)
        cache = _cached(kernel, updates, space, address, span, add)
        with cache if may_contend else nullcontext(add) as add_to, when(kernel.is_running()):
            _each_run(kernel, updates, space, address, span, add_to)


def table(host: Host, updates: Updates) -> None:
    """Accumulate in a table for each group, and then add up the tables in a second kernel.

    A larger target is cut into windows, and the groups of each window go through all the updates.
    """
    address, length = updates.place.address, clamp(updates.size.on_host(), 0, TABLE_SIZE)
    space, combine = updates.space(updates.place), updates.combine
    window_count = clamp(ceil_div(length, WINDOW), 1, TABLE_SIZE // WINDOW)
    window_length, count = ceil_div(length, window_count), space.count.on_host()
    most = host.machine.tuning.table_groups
    parts = ceil_div(clamp(ceil_div(count, WINDOW), 1, most), window_count)
    each = even_share(count, parts)
    tables = Tensor.empty([parts * length], updates.accumulator)
    # A small table is kept in as many copies as fit, so that neighbours do not contend.
    repeats = 1 << _COPY_BITS >> log2_up(ceil_div(window_length, WINDOW >> _COPY_BITS), _COPY_BITS)
    with host.kernel("table", parts * window_count, *space.extents) as kernel:
        size, width, copies = map(kernel.size, (length, window_length, repeats))
        part, window = divmod(kernel.group, kernel.size(window_count))
        own = copy(updates)  # A group's part of a 64-bit count fits in 32 bits.
        own.accumulator = U32 if updates.accumulator.bits > 32 else updates.accumulator
        room, identity = width * copies, own.identity()
        slots = _SharedTotals(kernel, own, room if isinstance(room, int) else WINDOW)
        for slot in strided(kernel, kernel.number(0), room):
            slots.clear(slot)
        kernel.barrier()

        def add(key: Scalar, total: Scalar) -> None:
            place = key if window_count == 1 else key - window * width
            with when(window_count == 1 or place < width):
                slots.add((kernel.thread & copies - 1) * width + place, total)

        _each_run(kernel, own, space, address, share(kernel, space.count, each, part), add)
        kernel.barrier()
        for key in strided(kernel, *share(kernel, length, window_length, window)):
            total = [identity]
            for number in for_range(kernel.number(0), copies, 1, total):
                total[0] = combine.apply(total[0], slots[number * width + key - window * width])
            kernel.write(tables)[part * size + key] = total[0].to(tables.dtype)
    merge_tables(host, updates, tables, parts, length)


def _float_extreme(buffer: Buffer, combine: Combine, where: Scalar, update: Scalar) -> None:
    """Take an atomic minimum or maximum of floats, with integer atomics on their bits.

    Those are ordered as signed integers if positive, and in reverse if negative.
    Each test uses the old value once: Metal's shader loads it anew for each use.
    """
    old, is_maximum = buffer[where], combine is Combine.MAXIMUM
    # Set a NaN's sign so that the integer atomic picks it. A NaN in the target always stays.
    winner = update.bits().like(I32.limits[1] if is_maximum else -1)
    bits = update.is_nan().select(winner, update.bits())
    is_negative = bits.seen_as(I32) < 0
    for applies, word, takes_larger in (
        (~is_negative, I32, is_maximum),
        (is_negative, U32, not is_maximum),
    ):
        new, held = bits.seen_as(word), old.bits().seen_as(word)
        with when(applies & (new > held if takes_larger else new < held) & ~old.is_nan()):
            buffer.atomic(Combine.MAXIMUM if takes_larger else Combine.MINIMUM, where, new)


@contextmanager
def _cached(
    kernel: Kernel, updates: Updates, space: Space, address: Address, span: Span, add: Add
) -> Iterator[Add]:
    """Total a sample of the destinations in threadgroup memory, so that hot ones cost little.

    If the sample holds no destination twice, none is hot, and the updates skip the look-up.
    """
    thread, (start, stop), identity = kernel.thread, span, updates.identity()
    keepers, places = kernel.shared(GROUP_SIZE), kernel.shared(GROUP_SIZE, kernel.word)
    totals, repeats = _SharedTotals(kernel, updates, GROUP_SIZE), kernel.shared(1)

    def slot_of(where: Scalar) -> Scalar:
        return where.to(U32) * _GOLDEN >> 33 - GROUP_SIZE.bit_length()

    def sample() -> Scalars:
        return [space.reader(kernel, start + thread).address(address)]

    def look_up(where: Scalar) -> Scalars:
        keeper = keepers[slot_of(where)]
        return keeper, places[keeper].eq(where)

    def add_nearby(where: Scalar, total: Scalar) -> None:
        nowhere = [thread.to(U32), thread.ne(thread)]
        keeper, is_kept = choose(is_hot, partial(look_up, where), nowhere)
        with when(is_kept):
            totals.add(keeper, total)
        with when(~is_kept):
            add(where, total)

    (own,) = choose(start + thread < stop, sample, [kernel.number(0)])
    keepers[thread], places[thread] = 0, own
    totals.clear(thread)
    with when(thread.eq(0)):
        repeats[0] = 0
    kernel.barrier()
    keepers.atomic(Combine.MAXIMUM, slot_of(own), thread.to(U32))
    kernel.barrier()
    keeper, is_kept = look_up(own)
    with when(is_kept & keeper.ne(thread.to(U32)) & (start + thread < stop)):
        repeats[0] = 1
    kernel.barrier()
    is_hot = repeats[0].ne(0)
    yield add_nearby
    kernel.barrier()
    with when(totals[thread].bits().ne(identity.bits())):
        add(own, totals[thread])


def _per_round(updates: Updates) -> int:
    return _RUN if updates.slice.count == 1 else UNROLL


def _comes_in_runs(kernel: Kernel, space: Space, address: Address, span: Span) -> Scalar:
    """Return whether three of the first five updates in a row go to one element, as if sorted."""
    start, stop = span

    def sample() -> Scalars:
        a, b, c, d, e = (space.reader(kernel, start + n).address(address) for n in range(5))
        return [a.eq(b) & b.eq(c) | c.eq(d) & d.eq(e)]

    return choose(start + 4 < stop, sample, [start.ne(start)])[0]


def _each_run(
    kernel: Kernel, updates: Updates, space: Space, address: Address, span: Span, add: Add
) -> None:
    """Call `add` once for each run of a thread's updates to one element, so skew costs little.

    Neighbouring threads take neighbouring updates, unless those come in runs: then one thread does.
    """
    identity, (start, stop), each = updates.identity(), span, _per_round(updates)
    own, gap = kernel.thread, kernel.number(GROUP_SIZE)
    if each == _RUN:
        has_runs = _comes_in_runs(kernel, space, address, span)
        own, gap = has_runs.select(own * each, own), has_runs.select(gap.like(1), gap)

    def flush(where: Scalar, total: Scalar, is_due: Scalar | bool) -> None:
        with when(total.bits().ne(identity.bits()) & is_due):
            add(where, total)

    pending = [kernel.number(0), identity]
    for first in for_range(start + own, stop, GROUP_SIZE * each, pending):
        loaded = []
        for step in range(each):
            place = first + gap * step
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
        pending[:] = where, total
    flush(pending[0], pending[1], True)


class _SharedTotals:
    """Totals in threadgroup memory, for any commutative combination of 32-bit numbers.

    Where no atomic combines them, threads swap them by `and` and `max`, since IREE lowers neither
    an exchange nor a compare-and-swap to SPIR-V. A slot then holds its total's bits xor the
    identity's, so that zero means empty.
    """

    def __init__(self, kernel: Kernel, updates: Updates, count: int) -> None:
        self._combine, self._identity = updates.combine, updates.identity()
        self._is_native = updates.accumulator.is_integer and self._combine is not Combine.MULTIPLY
        self._slots = kernel.shared(count)

    def clear(self, slot: Scalar) -> None:
        self._slots[slot] = self._encoded(self._identity)

    def __getitem__(self, slot: Scalar) -> Scalar:
        return self._decoded(self._slots[slot])

    def add(self, slot: Scalar, total: Scalar) -> None:
        if self._is_native:
            self._slots.atomic(self._combine, slot, total)
            return

        def step(held: Scalars) -> tuple[Scalar, Scalars]:
            # Take what is there, and offer the sum. If another thread was quicker, the slot
            # keeps one of the two, and the other is ours to add.
            taken = self._decoded(self._slots.atomic("and", slot, held[0].like(0)))
            offered = self._encoded(self._combine.apply(taken, self._decoded(held[0])))
            left = self._slots.atomic(Combine.MAXIMUM, slot, offered).min(offered)
            return left.eq(0), [left]

        repeat_until([self._encoded(total)], step)

    def _encoded(self, total: Scalar) -> Scalar:
        return total.bits() if self._is_native else total.bits() ^ self._identity.bits()

    def _decoded(self, bits: Scalar) -> Scalar:
        plain = bits if self._is_native else bits ^ self._identity.bits()
        return plain.bits_as(self._identity.dtype)
