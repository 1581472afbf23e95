"""Makes prefix sums on the CPU. Where there are few rows, a first kernel sums their parts."""

from ...analysis.poly import ceil_div, larger
from ...dialect.combine import Combine, accumulator_of
from ...dialect.ops import Scan
from ...ir import Scalar, Tensor
from ...ir.control import for_range
from ...ir.dtypes import F32, F64
from ...ir.scalar import constant
from ..common.loops import for_each, groups_for, share, split_row
from ..common.rows import Rows, address_of
from ..kernel import Host

_MAX_UNITS = 16  # Not the number of cores, so that every machine gives the same bits.
_LEAST_PART = 1 << 17


def scan(host: Host, op: Scan, result: Tensor) -> None:
    rows = Rows(host, op.values, op.dim)
    rounds = rows.dtype == F32 and op.combine in (Combine.ADD, Combine.MULTIPLY)
    # Eager works in float64. Plain `iree-compile` narrows that, so there a sum is compensated.
    wide = F64 if rounds and host.machine.has_our_driver else accumulator_of(rows.dtype)
    compensates = rounds and wide == F32 and op.combine is Combine.ADD
    parts, span = split_row(rows.length, ceil_div(_MAX_UNITS, larger(rows.count, 1)), _LEAST_PART)
    join, nothing = op.combine.apply, op.combine.identity(rows.dtype)
    units = rows.count * parts
    tasks = groups_for(host, units, ceil_div(rows.length, parts))

    def corrected(total: Scalar, lost: Scalar) -> Scalar:
        """Add back the rounding error, unless an infinite sum has made it NaN."""
        return lost.eq(lost).select(total + lost, total) if compensates else total

    def walk(name: str, sums: Tensor | None, written: Tensor) -> None:
        with host.kernel(name, tasks, *rows.extents) as kernel:
            buffer = kernel.write(written)
            for unit in for_each(kernel, units):
                number, part = divmod(unit, kernel.size(parts))
                row, so_far = rows.row(kernel, number), [constant(nothing, wide)]
                if sums:
                    source = kernel.read(sums)
                    for earlier in for_range(unit - part, unit, 1, so_far):
                        so_far[0] = join(so_far[0], source[earlier])
                first = address_of(kernel, number, kernel.number(0), rows.length, rows.stride)
                so_far.append(constant(0, wide))  # What rounding has lost.
                for column in for_range(*share(kernel, rows.length, span, part), 1, so_far):
                    (before, lost), term = so_far, row(column).to(wide)
                    total = join(before, term)
                    so_far[:] = total, lost + _error(before, term, total) if compensates else lost
                    if written is result:
                        rounded = corrected(*so_far).to(accumulator_of(rows.dtype))
                        buffer[first + column * kernel.size(rows.stride)] = rounded
                if written is not result:
                    buffer[unit] = corrected(*so_far)

    totals = Tensor.empty([units], wide) if parts != 1 else None
    if totals:
        with host.only_if(parts > 1):
            walk("sum_parts", None, totals)
    walk("scan", totals, result)


def _error(left: Scalar, right: Scalar, total: Scalar) -> Scalar:
    """Return the rounding error of `total = left + right`, by Knuth's two-sum."""
    added = total - left
    return (left - (total - added)) + (right - added)
