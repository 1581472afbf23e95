"""Chooses the kernels of a `tmi.sort`: a selection, a sort of short rows, or a radix sort."""

from dataclasses import replace

from ..analysis.poly import ceil_div, larger, smaller
from ..dialect.ops import Sort
from ..ir.dtypes import U32
from ..ir.scalar import Scalar, Size
from .common.loops import cut, require_below
from .common.radix import Keys, radix_sort
from .common.rows import Rows
from .common.sorted_rows import Level, Sorted
from .cpu import heap
from .cpu import radix_sort as cpu_radix
from .gpu import bitonic, rank_sort
from .gpu import radix_sort as gpu_radix
from .gpu.tiles import TILE
from .kernel import Host
from .machine import MAX_32_BIT_ELEMENTS

MAX_SELECTED = TILE // 2  # To keep more of a long row, the whole row is sorted.
_SECOND_LEVEL_PARTS = 32


def sort(host: Host, op: Sort, wanted: list[bool]) -> Sorted:
    rows = Rows(host, op.keys, op.dim)
    require_below(host, rows.length, MAX_32_BIT_ELEMENTS, "keys in a row")
    elements, positions = (t if is_read else None for t, is_read in zip(op.results(), wanted))
    result = Sorted(elements, positions, op.keep, rows.stride)
    is_short = rows.length <= (TILE if host.machine.is_gpu else heap.SHORT_ROW)
    whole = Level(rows, op.order, None, rows.length, 1, rows.length, result)
    if is_short is True:
        return _run(host, whole)
    if isinstance(op.keep, int) and op.keep <= MAX_SELECTED and _is_few(host, op.keep, rows.length):
        return _select(host, whole)
    dtype = rows.dtype
    may_share = dtype.is_integer and dtype.bits > 16
    keys = Keys(
        rows.count, rows.length, dtype, op.order, dtype.bits, rows.read, rows.extents, may_share
    )
    if isinstance(is_short, Scalar):
        with host.only_if(is_short):
            result = _run(host, whole)
    with host.only_if(~is_short if isinstance(is_short, Scalar) else True):
        return radix_sort(host, keys, result, gpu_radix if host.machine.is_gpu else cpu_radix)


def _is_few(host: Host, keep: int, length: Size) -> bool:
    """On the CPU, a heap of much of a row is slower than sorting the row."""
    return host.machine.is_gpu or isinstance(length, Scalar) or keep * 4 <= length


def _run(host: Host, level: Level) -> Sorted:
    if not host.machine.is_gpu:
        return heap.select(host, level)
    return (rank_sort.select if rank_sort.suits(level) else bitonic.select)(host, level)


def _select(host: Host, whole: Level) -> Sorted:
    """Few long rows are cut into parts, whose candidates a further level chooses among."""
    machine, rows, keep, level = host.machine, whole.rows, whole.kept.keep, whole
    units = machine.tuning.row_groups if machine.is_gpu else machine.cores
    limits = [ceil_div(units, larger(rows.count, 1)), *[_SECOND_LEVEL_PARTS] * machine.is_gpu]
    for most, least in zip(limits, (TILE, 4 * TILE)):
        parts, span = cut(level.length, most, least if machine.is_gpu else heap.LEAST_PART)
        if parts == 1:
            break
        kept = Sorted(None, host.scratch(rows.count * parts * keep, U32), keep)
        candidates = _run(
            host, replace(level, parts=parts, span=smaller(span, level.length), kept=kept)
        )
        level = replace(level, candidates=candidates.positions, length=parts * keep)
    return _run(host, replace(level, span=level.length))
