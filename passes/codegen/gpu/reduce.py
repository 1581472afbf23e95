"""Reduces rows on a GPU: a team of threads takes a row, or a part of a long one."""

from functools import partial

from ...analysis.expression import Reduction, cost_of
from ...analysis.poly import ceil_div, log2_up, smaller
from ...ir.control import for_range, when
from ...ir.scalar import Scalar, Size
from ...ir.tensor import Tensor
from ..common.loops import UNROLL
from ..common.reductions import ReductionJob, identity_of, term_of
from ..kernel import Host, Kernel
from ..machine import GROUP_BITS, GROUP_SIZE, SIDE_BY_SIDE_BITS
from .butterfly import butterfly

_MANY_THREADS = 1 << 19  # From here teams may shrink: a quarter as many still fill a GPU.
_MOST_PADDED = 1.2
_UNROLLED_COST = 200  # A longer term keeps enough loads in flight by itself.


def reduce_rows(host: Host, job: ReductionJob) -> Tensor:
    is_interleaved, stored = job.rows_are_interleaved, job.stored
    lanes = 1 if is_interleaved else job.along.lanes(host, stored if job.stores_rows else None)
    most_bits: Size = GROUP_BITS
    if is_interleaved:
        most_bits -= log2_up(job.across.width.on_host(), SIDE_BY_SIDE_BITS)
    length = job.length if job.parts == 1 else job.span
    each = UNROLL * max(lanes, 4 // job.along.widest())  # At least 16 bytes for a thread.
    bits = smaller(log2_up(ceil_div(length, each), GROUP_BITS), most_bits)
    unroll = UNROLL
    if isinstance(length, int) and isinstance(bits, int):
        is_many = not isinstance(job.count, int) or job.count << bits >= _MANY_THREADS
        bits, unroll = _fitted(-(-length // lanes), bits, may_shrink=is_many)
    groups = ceil_div(job.count * job.parts, GROUP_SIZE >> bits)
    with host.kernel("reduce", groups, *job.extents) as kernel:
        for _ in kernel.each_width():
            units = kernel.number(job.count) * kernel.size(job.parts)
            with when(kernel.group * (GROUP_SIZE >> kernel.size(bits)) < units):
                _Team(kernel, job, lanes, kernel.size(bits), units).run(unroll)
    return kernel.result(job.destination.tensor)


def _fitted(vectors: int, bits: int, *, may_shrink: bool) -> tuple[int, int]:
    """Choose a team's bits and its unrolling, so that few of its steps fall past a short row."""

    def steps(bits: int) -> int:
        return -(-vectors >> bits)

    fewer = range(bits, max(bits - 3, -1), -1) if may_shrink else ()
    bits = next((b for b in fewer if steps(b) << b <= vectors * _MOST_PADDED), bits)
    if steps(bits) > 4 * UNROLL:
        return bits, UNROLL
    return bits, max(n for n in range(1, UNROLL + 2) if steps(bits) % n == 0)


class _Team:
    """The `2**bits` threads that reduce one row. They are adjacent, unless rows are interleaved."""

    def __init__(
        self, kernel: Kernel, job: ReductionJob, lanes: int, bits: Size, units: Scalar
    ) -> None:
        self._kernel, self._job, self._lanes = kernel, job, lanes
        self._low = GROUP_BITS - bits if job.rows_are_interleaved else 0
        self._high, self._step = self._low + bits, (1 << bits) * lanes
        thread, teams = kernel.thread, GROUP_SIZE >> bits
        self._member = thread >> self._low & (1 << bits) - 1
        first = kernel.group * teams
        unit = first + (thread & teams - 1 if job.rows_are_interleaved else thread >> bits)
        self._is_real, number = unit < units, unit.min(units - 1)  # All must reach the barriers.
        self._part, number = job.part_of(kernel, number, job.count)
        self._row = job.across.reader(kernel, number)
        start, self._stop = job.bounds(kernel, self._part)
        self._first = start + self._member * lanes

    def run(self, unroll: int) -> None:
        job, row, lanes = self._job, self._row, self._lanes
        job.run(row, partial(self._one_pass, unroll))
        with when(self._is_real & (job.stores_rows or self._member.eq(0))):
            if job.stores_rows:
                for place in for_range(self._first, self._stop, self._step):
                    job.store(job.at(row, place, lanes), 0, lanes)
            else:
                job.store(row, self._part)

    def _one_pass(self, unroll: int, level: list[Reduction]) -> list[Scalar]:
        kernel, stop = self._kernel, self._stop
        unroll = unroll if cost_of(*level) < _UNROLLED_COST else 1
        totals = [identity_of(kernel, reduction) for reduction in level]
        for first in for_range(self._first, stop, self._step * unroll, totals):
            places = [first + self._step * n for n in range(unroll)]
            # A place past the end repeats the first, so that the loads need no branch.
            inside = ((place < stop).select(place, first) for place in places)
            readers = [self._job.at(self._row, place, self._lanes) for place in inside]
            terms = [[term_of(reader, reduction) for reduction in level] for reader in readers]
            for place, reader, own in zip(places, readers, terms):
                reader.report()
                for n, (reduction, term) in enumerate(zip(level, own)):
                    total = totals[n]
                    totals[n] = (place < stop).blend(reduction.combine.apply(total, term), total)
        for _, others in butterfly(kernel, self._low, self._high, totals, len(totals)):
            totals[:] = [each.combine.apply(*pair) for each, *pair in zip(level, totals, others)]
        return totals
