"""Builds a `tmi.sort` as a selection, a sort of short rows, or a radix sort."""

from collections.abc import Callable
from dataclasses import replace

from ...analysis.poly import ceil_div, larger, smaller
from ...dialect.ops import Sort
from ...ir import Scalar, Size, Tensor
from ...ir.dtypes import U32
from ..kernel import Host
from ..machine import MAX_32_BIT_ELEMENTS, TILE
from .loops import branches, split_row
from .radix import Keys, Pass, radix_sort
from .rows import Rows
from .sorted_rows import Level, Sorted

Select = Callable[[Host, Level], None]  # It sorts short rows, and selects from long ones.

_SECOND_LEVEL_PARTS = 32
_CPU_SHORT_ROW = 96  # Up to here, a heap sorts faster than digits do.
_GPU_PARTS, _CPU_PARTS = (TILE, 4 * TILE), (1 << 16,)  # A part's least length, level by level.


def sort(host: Host, op: Sort, wanted: list[Tensor | None], select: Select, radix: Pass) -> None:
    rows = Rows(host, op.keys, op.dim)
    host.require_below(rows.length, MAX_32_BIT_ELEMENTS, "keys in a row")
    result = Sorted(wanted[0], wanted[1], op.keep, rows.stride)
    is_short = rows.length <= (TILE if host.machine.is_gpu else _CPU_SHORT_ROW)
    whole = Level(rows, op.order, None, rows.length, 1, rows.length, result)
    if is_short is not True and isinstance(op.keep, int) and _is_few(host, op.keep, rows.length):
        return _select_in_levels(host, whole, select)
    dtype, sizes = rows.dtype, (rows.count, rows.length)
    may_share = dtype.is_integer and dtype.bits > 16
    keys = Keys(*sizes, dtype, op.order, dtype.bits, rows.read, rows.extents, may_share)
    for holds in branches(host, is_short):
        if holds:
            select(host, whole)
        else:
            radix_sort(host, keys, result, radix)


def _is_few(host: Host, keep: int, length: Size) -> bool:
    """Return whether selecting beats sorting. On the CPU, a heap of much of a row does not."""
    is_small_part = host.machine.is_gpu or isinstance(length, Scalar) or keep * 4 <= length
    return is_small_part and keep <= TILE // 2


def _select_in_levels(host: Host, whole: Level, select: Select) -> None:
    """Cut few long rows into parts, and then select among the parts' best."""
    machine, rows, keep, level = host.machine, whole.rows, whole.kept.keep, whole
    units = machine.tuning.row_groups if machine.is_gpu else machine.cores
    limits = [ceil_div(units, larger(rows.count, 1)), _SECOND_LEVEL_PARTS]
    for most, least in zip(limits, _GPU_PARTS if machine.is_gpu else _CPU_PARTS):
        parts, span = split_row(level.length, most, least)
        if parts == 1:
            break
        kept = Sorted(None, Tensor.empty([rows.count * parts * keep], U32), keep)
        split = replace(level, parts=parts, span=smaller(span, level.length), kept=kept)
        select(host, split)
        level = replace(level, candidates=kept.positions, length=parts * keep)
    select(host, replace(level, span=level.length))
