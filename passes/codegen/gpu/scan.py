"""Makes prefix sums on a GPU. A team of threads takes a row, or a part of a long one.

Where rows are cut, a first kernel sums each part.
"""

from functools import reduce
from itertools import accumulate

from ...analysis.poly import ceil_div, larger, log2_up, smaller
from ...dialect.combine import Combine, accumulator_of
from ...dialect.ops import Scan
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ...ir.dtypes import U32
from ..common.loops import split_row
from ..common.rows import Rows, address_of
from ..kernel import Host, Kernel
from ..machine import EACH, GROUP_BITS, GROUP_SIZE, PADDED_TILE, SIDE_BY_SIDE_BITS
from ..memory import padded
from .teams import Team


def scan(host: Host, op: Scan, result: Tensor) -> None:
    rows, groups = Rows(host, op.values, op.dim), host.machine.tuning.row_groups
    team_bits = log2_up(ceil_div(rows.length, EACH), GROUP_BITS)
    team_bits = smaller(team_bits, GROUP_BITS - log2_up(rows.stride, SIDE_BY_SIDE_BITS))
    teams = GROUP_SIZE >> team_bits
    most = smaller(ceil_div(groups * teams, larger(rows.count, 1)), groups)
    parts, span = split_row(rows.length, most, EACH << team_bits)
    grid, totals = ceil_div(rows.count * parts, teams), None
    if parts != 1:
        totals = Tensor.empty([rows.count * parts], accumulator_of(rows.dtype))
        with host.only_if(parts > 1), host.kernel("sum_parts", grid, *rows.extents) as kernel:
            team = _Scanners(kernel, rows, op.combine, team_bits, parts, span)
            with when(team.has_work):
                team.sum_part(totals)
    with host.kernel("scan", grid, *rows.extents) as kernel:
        team = _Scanners(kernel, rows, op.combine, team_bits, parts, span)
        with when(team.has_work):
            team.scan_part(totals, result)


class _Scanners(Team):
    def __init__(
        self, kernel: Kernel, rows: Rows, combine: Combine, bits: Size, parts: Size, span: Size
    ) -> None:
        self._rows, self._join, self._zero = rows, combine.apply, combine.start(rows.dtype)
        self._count, self._span = kernel.number(rows.count), kernel.number(span)
        super().__init__(kernel, bits, self._count * kernel.size(parts), rows.stride != 1)
        self.has_work = self.group_has_work & (kernel.number(rows.length) > 0)
        self._part, self._row = divmod(self.unit, self._count.max(1))
        self._start = self._part * self._span
        self._stop = (self._start + self._span).min(kernel.number(rows.length))

    def _columns(self, offset: Scalar) -> list[Scalar]:
        return [self._start + offset + self.member + self.size * n for n in range(EACH)]

    def _load(self, offset: Scalar) -> list[Scalar]:
        row, stop, zero = self._rows.row(self.kernel, self._row), self._stop, self._zero
        return [
            (column < stop).blend(row(column.min(stop - 1)).to(zero.dtype), zero)
            for column in self._columns(offset)
        ]

    def _across(self, value: Scalar) -> tuple[Scalar, Scalar]:
        """Return the sum over the team's earlier members, and over all."""
        sums = [value, self._zero]
        for bit, (other,) in self.butterfly(sums, 1):
            is_later = (self.kernel.thread >> bit & 1).ne(0)
            sums[1] = is_later.blend(self._join(other, sums[1]), sums[1])
            sums[0] = self._join(is_later.blend(other, sums[0]), is_later.blend(sums[0], other))
        return sums[1], sums[0]

    def sum_part(self, totals: Tensor) -> None:
        own = [self._zero]
        for offset in for_range(self.kernel.number(0), self._span, self.size * EACH, own):
            own[0] = reduce(self._join, self._load(offset), own[0])
        _, total = self._across(own[0])
        with when(self.is_real & self.member.eq(0)):
            self.kernel.write(totals)[self.unit] = total

    def scan_part(self, totals: Tensor | None, result: Tensor) -> None:
        kernel, rows, so_far = self.kernel, self._rows, [self._zero]
        if totals:
            source = kernel.read(totals)
            for part in for_range(self.member, self._part, self.size, so_far):
                so_far[0] = self._join(so_far[0], source[part * self._count + self._row])
            _, so_far[0] = self._across(so_far[0])
        # The team loads neighbouring elements together, but each member sums a run of them.
        tile, base = kernel.shared(PADDED_TILE, self._zero.dtype), self.number * self.size * EACH
        striped = [padded((base + self.member + self.size * n).to(U32)) for n in range(EACH)]
        blocked = [padded((base + self.member * EACH + n).to(U32)) for n in range(EACH)]
        for offset in for_range(kernel.number(0), self._span, self.size * EACH, so_far):
            for slot, value in zip(striped, self._load(offset)):
                tile[slot] = value
            kernel.barrier()
            sums = list(accumulate((tile[slot] for slot in blocked), self._join))
            before, total = self._across(sums[-1])
            for slot, own in zip(blocked, sums):
                tile[slot] = self._join(so_far[0], self._join(before, own))
            kernel.barrier()
            for slot, column in zip(striped, self._columns(offset)):
                with when(self.is_real & (column < self._stop)):
                    address = address_of(kernel, self._row, column, rows.length, rows.stride)
                    kernel.write(result)[address] = tile[slot]
            so_far[0] = self._join(so_far[0], total)
