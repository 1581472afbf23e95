"""Reduces rows on a GPU: a team of threads takes a row, or a part of a long one."""

from ...analysis.expression import Reduction, cost_of
from ...analysis.poly import ceil_div, log2_up, smaller
from ...ir import Scalar, Size
from ...ir.control import for_range, when
from ..common.loops import UNROLL
from ..common.reductions import ReductionJob, term_of
from ..kernel import Host
from ..machine import GROUP_BITS, GROUP_SIZE, SIDE_BY_SIDE_BITS
from .teams import Team

_MANY_THREADS = 1 << 19  # From here teams may shrink: a quarter as many still fill a GPU.
_MOST_PADDED = 1.2
_UNROLLED_COST = 200  # A longer term keeps enough loads in flight by itself.


def reduce_rows(host: Host, job: ReductionJob) -> None:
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
            team = Team(kernel, bits, units, is_interleaved)
            with when(team.group_has_work):
                _reduce(team, job, lanes, unroll)


def _fitted(vectors: int, bits: int, *, may_shrink: bool) -> tuple[int, int]:
    """Choose a team's bits and its unrolling, so that few of its steps fall past a short row."""

    def steps(bits: int) -> int:
        return -(-vectors >> bits)

    fewer = range(bits, max(bits - 3, -1), -1) if may_shrink else ()
    bits = next((b for b in fewer if steps(b) << b <= vectors * _MOST_PADDED), bits)
    if steps(bits) > 4 * UNROLL:
        return bits, UNROLL
    return bits, max(n for n in range(1, UNROLL + 2) if steps(bits) % n == 0)


def _reduce(team: Team, job: ReductionJob, lanes: int, most_unrolled: int) -> None:
    part, number = job.part_of(team.kernel, team.unit, job.count)
    row, (start, stop) = job.across.reader(team.kernel, number), job.bounds(team.kernel, part)
    start, step = start + team.member * lanes, team.size * lanes

    def one_pass(level: list[Reduction]) -> list[Scalar]:
        unroll = most_unrolled if cost_of(*level) < _UNROLLED_COST else 1
        totals = [reduction.combine.start(reduction.dtype) for reduction in level]
        for first in for_range(start, stop, step * unroll, totals):
            places = [first + step * n for n in range(unroll)]
            # A place past the end repeats the first, so that the loads need no branch.
            readers = [job.at(row, (place < stop).select(place, first), lanes) for place in places]
            terms = [[term_of(reader, reduction) for reduction in level] for reader in readers]
            for place, reader, own in zip(places, readers, terms):
                reader.report()
                for n, (reduction, total, term) in enumerate(zip(level, totals, own)):
                    totals[n] = (place < stop).blend(reduction.combine.apply(total, term), total)
        for _, others in team.butterfly(totals, len(totals)):
            totals[:] = [each.combine.apply(*pair) for each, *pair in zip(level, totals, others)]
        return totals

    job.run(row, one_pass)
    with when(team.is_real & (job.stores_rows or team.member.eq(0))):
        if job.stores_rows:
            for place in for_range(start, stop, step):
                job.store(job.at(row, place, lanes), 0, lanes)
        else:
            job.store(row, part)
