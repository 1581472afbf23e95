"""Builds a `tmi.sort` as a selection, a sort of short rows, or a radix sort."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType

from ...analysis.poly import ceil_div, larger, smaller
from ...dialect.ops import Sort
from ...ir import Scalar, Size, Tensor
from ...ir.dtypes import U32
from ..kernel import Host
from ..machine import MAX_32_BIT_ELEMENTS, TILE
from .loops import branches, require_below, split_row
from .radix import Keys, radix_sort
from .rows import Rows
from .sorted_rows import Level, Sorted

_SECOND_LEVEL_PARTS = 32


@dataclass(frozen=True)
class SortKernels:
    """A machine's kernels for sorting, and the lengths that choose among them."""

    select: Callable[[Host, Level], None]  # It sorts short rows, and selects from long ones.
    radix: ModuleType
    short_row: int
    least_parts: tuple[int, ...]  # The shortest part of a row, for each level of a selection.


def sort(host: Host, op: Sort, wanted: list[Tensor | None], kernels: SortKernels) -> None:
    rows = Rows(host, op.keys, op.dim)
    require_below(host, rows.length, MAX_32_BIT_ELEMENTS, "keys in a row")
    result = Sorted(wanted[0], wanted[1], op.keep, rows.stride)
    is_short = rows.length <= kernels.short_row
    whole = Level(rows, op.order, None, rows.length, 1, rows.length, result)
    if is_short is True:
        return kernels.select(host, whole)
    if isinstance(op.keep, int) and _is_few(host, op.keep, rows.length):
        return _select(host, whole, kernels)
    dtype, sizes = rows.dtype, (rows.count, rows.length)
    may_share = dtype.is_integer and dtype.bits > 16
    keys = Keys(*sizes, dtype, op.order, dtype.bits, rows.read, rows.extents, may_share)
    for holds in branches(host, is_short):
        if holds:
            kernels.select(host, whole)
        else:
            radix_sort(host, keys, result, kernels.radix)


def _is_few(host: Host, keep: int, length: Size) -> bool:
    """Return whether selecting beats sorting. On the CPU, a heap of much of a row does not."""
    is_small_part = host.machine.is_gpu or isinstance(length, Scalar) or keep * 4 <= length
    return is_small_part and keep <= TILE // 2


def _select(host: Host, whole: Level, kernels: SortKernels) -> None:
    """Select in levels: cut few long rows into parts, and then select among the parts' best."""
    machine, rows, keep, level = host.machine, whole.rows, whole.kept.keep, whole
    units = machine.tuning.row_groups if machine.is_gpu else machine.cores
    limits = [ceil_div(units, larger(rows.count, 1)), _SECOND_LEVEL_PARTS]
    for most, least in zip(limits, kernels.least_parts):
        parts, span = split_row(level.length, most, least)
        if parts == 1:
            break
        kept = Sorted(None, Tensor.empty([rows.count * parts * keep], U32), keep)
        split = replace(level, parts=parts, span=smaller(span, level.length), kept=kept)
        kernels.select(host, split)
        level = replace(level, candidates=kept.positions, length=parts * keep)
    kernels.select(host, replace(level, span=level.length))
