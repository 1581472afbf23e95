"""The parts that all sorting kernels share: their results, and keys paired with positions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...dialect.order import Order
from ...ir import DType, Scalar, Size, Tensor
from ...ir.control import Scalars, when
from ...ir.dtypes import U32, U64
from ...ir.scalar import constant
from ..kernel import Kernel
from ..memory import Buffer
from .rows import Rows, address_of

NOWHERE = 2**32 - 1  # The position of an entry that only fills a slot. It sorts last.


@dataclass(frozen=True)
class Sorted:
    """The outputs for the first `keep` of each row. An output that nothing reads is None."""

    elements: Tensor | None
    positions: Tensor | None
    keep: Size
    stride: Size = 1

    def store(
        self, kernel: Kernel, row: Scalar, slot: Scalar, element: Callable[[], Scalar], at: Scalar
    ) -> None:
        """Store an element, and the position `at` that it had, in a slot of a row."""
        address = address_of(kernel, row, slot, self.keep, self.stride)
        if self.elements:
            kernel.write(self.elements)[address] = element()
        if self.positions:
            kernel.write(self.positions)[address] = at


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
            is_real &= position.ne(NOWHERE)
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
