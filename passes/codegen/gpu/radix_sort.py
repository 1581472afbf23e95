"""A stable sort of 32-bit keys on a GPU. It gives the sorted keys and where each came from.

The caller makes sure that 32 bits can number the keys.
"""

from ...analysis.expression import Expression, here, row_major
from ...analysis.poly import Poly, Sizes, ceil_div, clamp, volume
from ...emit.combine import Combine
from ...ir.control import Scalars, loop, when
from ...ir.dtypes import U32
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..common.loops import GroupScan, even_share, share, strided, sum_range
from ..common.move import Destination, move
from ..kernel import Host
from ..machine import GROUP_SIZE
from ..space import Space

_FEW = 512  # So few keys that each can be held against all the others.
_DIGIT_BITS = 8  # As many digits as a group has threads.
_WORDS = GROUP_SIZE // 32
_LOADS = 16  # In flight at once. Vulkan's compilers do not see to that themselves.
_LEAST_SHARE = 512


def sort(host: Host, shape: Sizes, key: Expression, bits: int) -> tuple[Tensor, Tensor]:
    """Sorts `key` at each position of `shape`. The first kernel makes its checks."""
    count = host.size(volume(shape))
    keys, order = host.scratch(count, U32), None
    if isinstance(count, int) and count <= _FEW:
        whole = Destination(keys, row_major(here(shape), shape))
        return _by_rank(host, move(host, "keys", shape, key, whole), count)
    groups = clamp(ceil_div(count, _LEAST_SHARE), 1, host.machine.tuning.sort_groups)
    each = even_share(count, groups)
    for shift in range(0, max(bits, 1), _DIGIT_BITS):
        source = None if shift else (Space(shape, [key]), key)
        keys, counts = _count_digits(host, keys, source, shift, groups, each)
        keys, order = _place(host, keys, order, counts, shift, groups, each)
    assert order is not None
    return keys, order


def _by_rank(host: Host, keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    in_order, order = host.scratch(count, U32), host.scratch(count, U32)
    with host.kernel("rank", ceil_div(count, GROUP_SIZE), Poly.of(count)) as kernel:
        own, source = kernel.group * GROUP_SIZE + kernel.lane, kernel.read(keys.value, U32)
        with when(own < count):
            key = source[own]

            def precedes(other: Scalar) -> Scalar:
                theirs = source[other]
                return ((theirs < key) | theirs.eq(key) & (other < own)).counted(U32)

            rank = sum_range(kernel, count, precedes, key.like(0))
            kernel.write(in_order)[rank], kernel.write(order)[rank] = key, own
    return kernel.result(in_order), kernel.result(order)


def _digit(key: Scalar, shift: int) -> Scalar:
    return key >> shift & GROUP_SIZE - 1


def _count_digits(
    host: Host,
    keys: Tensor,
    source: tuple[Space, Expression] | None,
    shift: int,
    groups: Size,
    each: Size,
) -> tuple[Tensor, Tensor]:
    """With a `source`, this also makes the keys."""
    counts = host.scratch(groups * GROUP_SIZE, U32)
    extents = source[0].extents(host) if source else []
    with host.kernel("count_digits", groups, *extents) as kernel:
        seen = kernel.shared(GROUP_SIZE)
        seen[kernel.lane] = 0
        kernel.barrier()

        def count(place: Scalar, _: Scalars) -> None:
            if source:
                reader = source[0].reader(kernel, place)
                key = kernel.write(keys)[place] = reader(source[1])[0]
                reader.report()
            else:
                key = kernel.read(keys.value, U32)[place]
            seen.atomic(Combine.ADD, _digit(key, shift), key.like(1))

        strided(kernel, *share(kernel, keys.shape[0], each), count)
        kernel.barrier()
        kernel.write(counts)[kernel.group * GROUP_SIZE + kernel.lane] = seen[kernel.lane]
    return kernel.result(keys) if source else keys, kernel.result(counts)


def _place(
    host: Host,
    keys: Tensor,
    order: Tensor | None,
    counts: Tensor,
    shift: int,
    groups: Size,
    each: Size,
) -> tuple[Tensor, Tensor]:
    new_keys, new_order = host.scratch(keys.shape[0], U32), host.scratch(keys.shape[0], U32)
    with host.kernel("place_digits", groups) as kernel:
        lane, zero = kernel.lane, kernel.number(0)
        # Thread d looks after digit d: its next free slot, and a bit for each thread that has it.
        free, holders = kernel.shared(GROUP_SIZE), kernel.shared(GROUP_SIZE * _WORDS)

        def add_groups(first: Scalar, sums: Scalars) -> Scalars:
            (earlier, total), end = sums, kernel.size(groups)
            for group in (first + n for n in range(_LOADS)):
                count = kernel.read(counts.value, U32)[group.min(end - 1) * GROUP_SIZE + lane]
                earlier += (group < kernel.group).select(count, 0)
                total += (group < end).select(count, 0)
            return earlier, total

        earlier, total = loop(zero, kernel.size(groups), _LOADS, add_groups, [zero, zero])
        free[lane] = GroupScan(kernel)(total)[0] + earlier
        start, stop = share(kernel, keys.shape[0], each)
        word, bit = lane >> 5, lane.like(1) << (lane & 31)

        def holders_of(digit: Scalar, before_us: bool) -> Scalar:
            def term(number: Scalar) -> Scalar:
                bits = holders[number * GROUP_SIZE + digit]
                if before_us:
                    bits = (number < word).select(bits, number.eq(word).select(bits & bit - 1, 0))
                return bits.apply("math.ctpop")

            return sum_range(kernel, _WORDS, term, zero)

        def tile(first: Scalar, _: Scalars) -> None:
            place, is_inside = (first + lane).min(stop - 1), first + lane < stop
            key = kernel.read(keys.value, U32)[place]
            origin = kernel.read(order.value, U32)[place] if order else place
            digit = _digit(key, shift)
            for number in range(_WORDS):
                holders[lane + number * GROUP_SIZE] = 0
            kernel.barrier()
            with when(is_inside):
                holders.atomic(Combine.ADD, word * GROUP_SIZE + digit, bit)
            kernel.barrier()
            with when(is_inside):
                slot = free[digit] + holders_of(digit, True)
                kernel.write(new_keys)[slot], kernel.write(new_order)[slot] = key, origin
            taken = holders_of(lane, False)
            kernel.barrier()
            free[lane] += taken

        loop(start, stop, GROUP_SIZE, tile)
    return kernel.result(new_keys), kernel.result(new_order)
