"""Builds a `tmi.sort` as a selection, a sort of short rows, or a radix sort.

The first two compare *entries*: keys that are paired with their positions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...analysis.poly import ceil_div, larger, smaller
from ...dialect.ops import Sort
from ...dialect.order import Order
from ...ir import DType, Scalar, Size, Tensor
from ...ir.control import Scalars, when
from ...ir.dtypes import U32, U64
from ...ir.scalar import constant
from ..kernel import Host, Kernel
from ..machine import MAX_32_BIT_ELEMENTS, TILE
from ..memory import Buffer
from .loops import branches, split_row
from .radix import Keys, Pass, radix_sort
from .rows import Rows, Sorted

_SECOND_LEVEL_PARTS = 32
_CPU_SHORT_ROW = 96  # Up to here, a heap sorts faster than digits do.
_GPU_PARTS, _CPU_PARTS = (TILE, 4 * TILE), (1 << 16,)  # A part's least length, level by level.
_NOWHERE = 2**32 - 1  # The position of an entry that only fills a slot. It sorts last.


def entry_types(dtype: DType) -> tuple[DType, ...]:
    """Return the types of an entry's words. It is a key and a position, packed if they fit."""
    return (U64, U32) if dtype.bits == 64 else (U64,)


def precedes(one: Scalars, other: Scalars) -> Scalar:
    is_less = one[0] < other[0]
    return is_less if len(one) == 1 else is_less | one[0].eq(other[0]) & (one[1] < other[1])


def either(condition: Scalar, one: Scalars, other: Scalars) -> list[Scalar]:
    return [condition.select(a, b) for a, b in zip(one, other, strict=True)]


def earlier(one: Scalars, other: Scalars) -> list[Scalar]:
    return either(precedes(other, one), other, one)


@dataclass(frozen=True)
class Entries:
    """An array of entries, with a buffer for each word."""

    buffers: Sequence[Buffer]
    start: Size = 0  # Of this array in the buffers.

    def __getitem__(self, slot: Scalar) -> list[Scalar]:
        return [buffer[self.start + slot] for buffer in self.buffers]

    def __setitem__(self, slot: Scalar, entry: Scalars) -> None:
        for buffer, word in zip(self.buffers, entry, strict=True):
            buffer[self.start + slot] = word


@dataclass(frozen=True)
class Level:
    """One step of a selection. It cuts each row into parts, and keeps the first of each part.

    Above the first level, a row is the `candidates`: the positions that the level below kept.
    """

    rows: Rows
    order: Order
    candidates: Tensor | None
    length: Size
    parts: Size
    span: Size  # The length of a part.
    kept: Sorted

    def filler(self, bits: int = -1) -> list[Scalar]:
        return [constant(bits, dtype) for dtype in entry_types(self.rows.dtype)]


class Part:
    """The part of a row that the `unit`-th unit of work of a level takes."""

    def __init__(self, level: Level, kernel: Kernel, unit: Scalar) -> None:
        self.part, self.number = divmod(unit, kernel.size(level.rows.count))  # The row's number.
        self.start = self.part * kernel.size(level.span)
        self.stop = (self.start + kernel.size(level.span)).min(kernel.size(level.length))
        self.level, self.kernel, self.row = level, kernel, level.rows.row(kernel, self.number)

    def entry(self, column: Scalar) -> list[Scalar]:
        """Load the entry at a column. Past the end of the part, return one that sorts last."""
        level, kernel = self.level, self.kernel
        is_real, position = column < self.stop, column.min(self.stop - 1)
        if level.candidates:
            place = self.number * kernel.size(level.length) + position
            position = kernel.read(level.candidates)[place]
            is_real &= position.ne(_NOWHERE)
            position = is_real.select(position, 0)
        key = level.order.key(self.row(position))
        is_wide = key.dtype == U64
        words = [key, position.to(U32)] if is_wide else [key.to(U64) << 32 | position.to(U64)]
        return either(is_real, words, level.filler())

    def keep(self, slot: Scalar, entry: Scalars, allowed: Scalar | bool = True) -> None:
        level, kernel, position = self.level, self.kernel, entry[-1].to(U32)
        row = self.number * kernel.size(level.parts) + self.part
        with when(allowed):
            level.kept.store(kernel, row, slot, lambda: self.row(position), position)


Select = Callable[[Host, Level], None]  # It sorts short rows, and selects from long ones.


def sort(host: Host, op: Sort, wanted: list[Tensor | None], select: Select, radix: Pass) -> None:
    rows = Rows(host, op.keys, op.dim)
    host.require_below(rows.length, MAX_32_BIT_ELEMENTS, "keys in a row")
    result = Sorted(wanted[0], wanted[1], op.keep, rows.stride)
    is_short = rows.length <= (TILE if host.machine.is_gpu else _CPU_SHORT_ROW)
    whole = Level(rows, op.order, None, rows.length, 1, rows.length, result)
    if is_short is not True and isinstance(op.keep, int):
        # On the CPU, sorting beats a heap that holds much of a row.
        gains = host.machine.is_gpu or isinstance(rows.length, Scalar) or op.keep * 4 <= rows.length
        if gains and op.keep <= TILE // 2:
            return _select_in_levels(host, whole, select)
    dtype, sizes = rows.dtype, (rows.count, rows.length)
    may_share = dtype.is_integer and dtype.bits > 16
    keys = Keys(*sizes, dtype, op.order, dtype.bits, rows.read, rows.extents, may_share)
    for holds in branches(host, is_short):
        if holds:
            select(host, whole)
        else:
            radix_sort(host, keys, result, radix)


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
