"""Compacts by a mask: packs and counts in parallel, scans the counts, and moves what is set."""

from ...analysis.expression import Expression, here
from ...analysis.poly import ONE, Poly, ceil_div, clamp, polys, volume
from ...dialect.ops import MAX_SHARES, WORD_BITS, Compact, Count
from ...ir import Scalar, Size, Tensor
from ...ir.control import choose, for_range, when
from ...ir.dtypes import I64, U32
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..machine import GROUP_SIZE
from ..memory import flags_as_bits
from ..space import Space
from .loops import UNROLL, GroupScan, cpu_tasks, even_share, share, strided


def _shares(host: Host, words: Size) -> tuple[Size, Size]:
    """Return the number of groups, and how many words of the mask each takes."""
    is_gpu = host.machine.is_gpu
    groups = ceil_div(words, GROUP_SIZE) if is_gpu else cpu_tasks(host, words * WORD_BITS)
    groups = clamp(groups, 1, MAX_SHARES)
    return groups, even_share(words, groups)


def count(host: Host, op: Count, total: Tensor, packed: Tensor, offsets: Tensor) -> None:
    shape, words = polys(op.mask.shape), op.words
    mask = Fuser(host).express(op.mask, here(shape))
    space, (groups, each) = Space(shape, [mask]), _shares(host, words)
    lanes = space.lanes(host, most=WORD_BITS)
    if len(space.runs) > 1 and not space.width.is_multiple_of(lanes):
        lanes = 1  # A vector would reach into the next row.
    counts = Tensor.empty([groups], I64)
    with host.kernel("count", groups, *space.extents) as kernel:
        found = [kernel.number(0)]
        for word in strided(kernel, *share(kernel, words, each), found):
            bits = _word_of_mask(kernel, space, mask, word * WORD_BITS, lanes)
            kernel.write(packed)[word] = bits
            found[0] += bits.apply("math.ctpop").to(kernel.word)
        in_group = GroupScan(kernel)(found[0])[1] if host.machine.is_gpu else found[0]
        with when(kernel.thread.eq(0)):
            kernel.write(counts)[kernel.group] = in_group
    _scan(host, counts, space.count, total, offsets)


def _word_of_mask(
    kernel: Kernel, space: Space, mask: Expression, first: Scalar, lanes: int
) -> Scalar:
    count, zero = kernel.size(space.count), kernel.number(0).to(U32)

    def read(lanes: int) -> list[Scalar]:
        bits = [zero]
        for offset in for_range(kernel.number(0), WORD_BITS, lanes, bits):
            place = first + offset
            flags = space.reader(kernel, place.min(count - lanes), lanes)(mask)
            bits[0] |= (place < count).select(flags_as_bits(flags, lanes) << offset.to(U32), 0)
        return bits

    if space.count.is_multiple_of(lanes):
        return read(lanes)[0]
    # Only the CPU comes here: it takes the last, partial word one element at a time.
    is_whole = first + WORD_BITS <= count
    whole = choose(is_whole, lambda: read(lanes), [zero])
    return choose(~is_whole, lambda: read(1), whole)[0]


def _scan(host: Host, counts: Tensor, extent: Poly, total: Tensor, offsets: Tensor) -> None:
    """Scan the groups' counts in one group. There are never more than MAX_SHARES."""
    each = MAX_SHARES // GROUP_SIZE if host.machine.is_gpu else MAX_SHARES
    with host.kernel("scan", 1, ONE, extent) as kernel:
        start = kernel.thread * each
        stop = (start + each).min(kernel.size(counts.shape[0]))
        source = kernel.read(counts)
        so_far = [whole := kernel.number(0)]
        if host.machine.is_gpu:
            for number in for_range(start, stop, 1, so_far):
                so_far[0] += source[number].to(kernel.word)
            so_far[0], whole = GroupScan(kernel)(so_far[0])
        for number in for_range(start, stop, 1, so_far):
            kernel.write(offsets)[number] = so_far[0]
            so_far[0] += source[number].to(kernel.word)
        with when(kernel.thread.eq(0)):
            kernel.write(total)[0] = whole if host.machine.is_gpu else so_far[0]


def compact(host: Host, op: Compact) -> None:
    shape, target, packed, offsets = polys(op.values.shape), op.target, op.packed, op.offsets
    values = Fuser(host).express(op.values, here(shape))
    space, (words,) = Space(shape, [values]), packed.shape
    groups, each = _shares(host, words)
    extents = [*space.extents, volume(polys(target.shape))]
    with host.kernel("compact", groups, *extents) as kernel:
        room, mask = kernel.size(target.shape[0]), kernel.read(packed)
        start, stop = share(kernel, words, each)
        filled = [kernel.read(offsets)[kernel.group].to(kernel.word)]
        if not host.machine.is_gpu:
            for word in for_range(start, stop, 1, filled):
                left = [mask[word].to(kernel.word)]
                end = filled[0] + left[0].apply("math.ctpop")
                for slot in for_range(filled[0], end.min(room), 1, left):
                    place = word * WORD_BITS + left[0].apply("math.cttz")
                    kernel.write(target)[slot] = space.reader(kernel, place)(values)[0]
                    left[0] &= left[0] - 1
                filled[0] = end
        else:
            # List the set places of a tile, then move them with adjacent threads adjacent.
            scan, listed = GroupScan(kernel), kernel.shared(GROUP_SIZE * WORD_BITS)
            for first in for_range(start, stop, GROUP_SIZE, filled):
                word = first + kernel.thread
                bits = (word < stop).select(mask[word.min(stop - 1)].to(U32), 0)
                slot, found = scan(bits.apply("math.ctpop").to(kernel.word))
                for bit in range(WORD_BITS):
                    is_set = (bits >> bit & 1).ne(0)
                    with when(is_set):
                        listed[slot] = kernel.thread * WORD_BITS + bit
                    slot += is_set.to(kernel.word)
                kernel.barrier()
                fitting = found.min(room - filled[0].min(room))
                for item in for_range(kernel.thread, fitting, GROUP_SIZE * UNROLL):
                    items = [item + step * GROUP_SIZE for step in range(UNROLL)]
                    within = (listed[n.min(fitting - 1)].to(kernel.word) for n in items)
                    places = [place + first * WORD_BITS for place in within]
                    loaded = [space.reader(kernel, place)(values)[0] for place in places]
                    for n, value in zip(items, loaded):
                        with when(n < fitting):
                            kernel.write(target)[filled[0] + n] = value
                filled[0] += found
