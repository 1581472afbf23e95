"""The parts of a row reduction that the CPU and the GPUs share.

For each row it makes one pass for each level of reductions, since a sum may need the row's maximum.
Then it stores one element, or, as softmax does, a whole row.
"""

from collections.abc import Callable, Sequence
from functools import reduce

from ...analysis.expression import Expression, Reduction, loads, nodes
from ...analysis.poly import Sizes, ceil_div, volume
from ...dialect.combine import accumulator_of
from ...ir import Scalar, Size
from ..kernel import Kernel
from ..memory import Pack
from ..space import Reader, Space
from .loops import share
from .move import Store

_SPAN_STEP = 64  # A part's length is a multiple of this, and so of every vector's.


class ReductionJob:
    def __init__(self, shape: Sizes, rows: Sequence[int], store: Store, parts: Size) -> None:
        """Describe the job. With `parts`, the destination has a leading dimension for them."""
        self.values, self.stored, self.parts = store.values, store.destination, parts
        self.rows, roots = set(rows), [self.stored, self.values]
        self.across = Space(shape, roots, set(range(len(shape))) - self.rows)
        self.along = Space(shape, roots, self.rows)
        self.count, self.length = self.across.count.on_host(), self.along.count.on_host()
        self.span = ceil_div(ceil_div(self.length, parts), _SPAN_STEP) * _SPAN_STEP
        self.stores_rows = self.stored.address.step(self.along.inner) != 0
        self.extents = [volume(shape), *self.along.extents]
        self.levels = _levels(self.values)

    @property
    def rows_are_interleaved(self) -> bool:
        """Whether neighbouring rows, and not a row's own elements, are neighbours in memory."""
        terms = [reduction.term for reduction in self.levels[0]]
        moving = [load for load in loads(*terms) if load.address.step(self.along.inner) != 0]
        is_along = any(map(self.along.is_contiguous, moving))
        return any(map(self.across.is_contiguous, moving)) and not is_along

    def part_of(self, kernel: Kernel, unit: Scalar, each: Size) -> tuple[Size, Scalar]:
        """Return the part that a unit of work is in, and its number among that part's `each`."""
        return (0, unit) if self.parts == 1 else divmod(unit, kernel.size(each))

    def bounds(self, kernel: Kernel, part: Size) -> tuple[Scalar, Scalar]:
        if self.parts == 1:
            return kernel.number(0), kernel.number(self.length)
        assert isinstance(part, Scalar)
        return share(kernel, self.length, self.span, part)

    def at(self, row: Reader, place: Scalar, lanes: int) -> Reader:
        """Return a reader at a place in the row, with vectors along it unless `row` has its own."""
        at = self.along.coordinates(row.kernel, place)
        return row.moved(at, row.lanes) if row.lanes > 1 else row.moved(at, lanes, self.along)

    def run(self, row: Reader, one_pass: Callable[[list[Reduction]], list[Scalar]]) -> None:
        """Compute the totals level by level with `one_pass`, and make them known to `row`."""
        row.hoist(self.rows)
        for level in self.levels:
            for reduction, total in zip(level, one_pass(level)):
                row.known[reduction] = Pack([total.to(reduction.dtype)])

    def store(self, reader: Reader, part: Size, lanes: int = 1) -> None:
        kernel, pack = reader.kernel, reader(self.values)
        reader.report()
        address = reader.address(self.stored.address) + part * kernel.size(self.count)
        kernel.write(self.stored, lanes).store(address, pack, reader.lanes)


def term_of(reader: Reader, reduction: Reduction) -> Scalar:
    """Return the reader's term. On a GPU, the terms of its lanes are combined first."""
    pack, wide = reader(reduction.term), accumulator_of(reduction.dtype)
    lanes = range(reader.lanes if reader.kernel.machine.is_gpu else 1)
    return reduce(reduction.combine.apply, [pack[lane % len(pack)].to(wide) for lane in lanes])


def reductions_in(root: Expression) -> list[Reduction]:
    return [node for node in nodes(root) if isinstance(node, Reduction)]


def _levels(root: Expression) -> list[list[Reduction]]:
    """Group the reductions into levels, each of which needs only earlier levels' totals."""
    waiting, levels = reductions_in(root), []
    while waiting:
        levels.append([each for each in waiting if {*waiting}.isdisjoint(reductions_in(each.term))])
        waiting = [reduction for reduction in waiting if reduction not in levels[-1]]
    return levels
