"""Describes segments to the kernels: runs of items that are each combined into one slice."""

from dataclasses import replace
from typing import Protocol

from ...analysis.expression import Expression, Load, here
from ...analysis.poly import Poly, polys, volume
from ...dialect.combine import Combine
from ...dialect.ops import SegmentReduce
from ...dialect.order import bisect
from ...ir import Scalar, Size
from ...ir.dtypes import I64
from ..fusion import Fuser
from ..kernel import Host, Kernel
from ..memory import Pack
from ..space import Reader, Space
from .rows import Rows

_SHORT = 32  # Items in a segment, on average.
_LITTLE_WORK = 1 << 23  # Elements. From here on, two more launches are a small part of the time.


class Segments(Protocol):
    items: Size
    count: Size
    values: Expression
    combine: Combine
    slice: Space
    destination: Load
    extents: list[Poly]
    is_short: bool = False  # Its segments are not worth the launches that keep a long one parallel.

    def start(self) -> Scalar:
        """Return the identity that each total starts from."""
        return self.combine.start(self.destination.dtype)

    def bounds(self, kernel: Kernel, segment: Scalar) -> tuple[Scalar, Scalar]:
        """Return the segment's first item, and the one past its last."""

    def is_one_run(self, kernel: Kernel, first: Scalar, last: Scalar) -> Scalar:
        """Return whether these two items belong to the same segment."""

    def coordinates(self, kernel: Kernel, item: Scalar) -> dict[int, Size]:
        """Return the coordinates of the item's values."""

    def store(self, at: Reader, segment: Scalar, span: tuple[Scalar, Scalar], total: Pack) -> None:
        """Store a segment's total, for the elements of the slice that `at` points to."""


class Ranges(Segments):
    """The segments of a `tmi.segment_reduce`, which are given by their starts and ends."""

    def __init__(self, host: Host, op: SegmentReduce, into: Load) -> None:
        shape = polys(op.values.shape)
        self.items, self.count, self.combine = op.values.shape[0], op.starts.shape[0], op.combine
        self.values = Fuser(host).express(op.values, here(shape))
        self._starts, self._ends = Rows(host, op.starts, 0), Rows(host, op.ends, 0)
        self.destination = replace(into, dtype=op.values.dtype)
        self.slice = Space(shape, [self.values, self.destination], range(1, len(shape)))
        self.extents = [volume(shape), *self.slice.extents]
        self.extents += [*self._starts.extents, *self._ends.extents]
        width, items, count = (n.static for n in polys([self.slice.count, self.items, self.count]))
        if width and items and count:
            self.is_short = width > 1 and items <= min(_SHORT * count, _LITTLE_WORK // width)

    def _bound(self, kernel: Kernel, rows: Rows, segment: Scalar) -> Scalar:
        number = rows.row(kernel, segment)(segment).to(I64)
        return number.min(kernel.wide_size(self.items)).max(0).to(kernel.word)

    def bounds(self, kernel: Kernel, segment: Scalar) -> tuple[Scalar, Scalar]:
        start = self._bound(kernel, self._starts, segment)
        return start, self._bound(kernel, self._ends, segment).max(start)

    def is_one_run(self, kernel: Kernel, first: Scalar, last: Scalar) -> Scalar:
        count = kernel.number(self.count)
        after = bisect(count, lambda segment: self._bound(kernel, self._starts, segment) <= first)
        return (after > 0) & (last < self._bound(kernel, self._ends, after.max(1) - 1))

    def coordinates(self, kernel: Kernel, item: Scalar) -> dict[int, Size]:
        return {0: item}

    def store(self, at: Reader, segment: Scalar, span: tuple[Scalar, Scalar], total: Pack) -> None:
        address = at.moved({0: segment}, at.lanes).address(self.destination.address)
        rounded = Pack.map(lambda x: x.to(self.destination.dtype), total)
        at.kernel.write(self.destination, at.lanes).store(address, rounded, at.lanes)
