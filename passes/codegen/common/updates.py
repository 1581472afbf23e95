"""The parts of a scatter that all machines share: its updates, and the merging of tables."""

from dataclasses import replace

from ...analysis.expression import Load, Number, Position, Valid, here, row_major, varies_along
from ...analysis.poly import Poly, ceil_div, polys, volume
from ...analysis.views import address_in
from ...dialect.access import Index
from ...dialect.combine import Combine, accumulator_of
from ...dialect.ops import Scatter
from ...ir import Scalar, Size, Tensor
from ...ir.control import for_range, when
from ...ir.dtypes import BOOL, INDEX
from ...ir.scalar import constant, known_number
from ...options import Bounds
from ...plan import Along
from ..fusion import Fuser
from ..kernel import Host
from ..machine import GROUP_SIZE
from ..space import Space
from .check import verify

_COLUMNS = 8  # Destinations that one group of a GPU sums the tables for.


class Updates:
    """A scatter, with its operands fused. With `checking`, reading an index also checks it."""

    def __init__(self, host: Host, op: Scatter, is_aligned: bool, *, checking: bool) -> None:
        access, fuser, sizes = op.access, Fuser(host), polys(op.shape)
        if not checking:  # Nothing is written after a failed check, so no index needs a clamp.
            access = replace(access, indices=tuple(map(_unchecked, access.indices)))
        self.host, self.op, self.combine, self.dtype = host, op, op.combine, op.target.dtype
        is_plain = op.combine is Combine.REPLACE
        self.accumulator = self.dtype if is_plain else accumulator_of(self.dtype)
        self.shape = shape = polys(access.plan.shape)
        checks = op.checks() if checking else ()
        at, coordinates = fuser.locate(access, op.shape, here(shape), checks)
        unsure = [
            coordinate
            for coordinate, (dim, _, index) in zip(coordinates, access.lookups)
            if index.rule.needs_check or index.rule.may_miss(op.shape[dim])
        ]
        self.valid = Valid(BOOL, tuple(unsure)) if unsure else None  # False skips an update.
        self.values = fuser.express(op.values, here(shape))
        self.destination = Load(self.dtype, address_in(op, at), op.target.value, is_aligned)
        # The number of each update's element in the written view, and how many that has.
        self.place, self.size = Position(INDEX, row_major(at, sizes)), volume(sizes)

        # Along the dimensions of a slice, updates go to different elements by the same indices.
        followed = [axis.dim if isinstance(axis, Along) else None for axis in access.plan.axes]
        self.slice_dims = {*range(len(shape))} & {*followed} - varies_along(*coordinates)
        self.batch_dims = {*range(len(shape))} - self.slice_dims
        self.slice = Space(shape, [self.values, self.destination], self.slice_dims)
        self.batch = Space(shape, [self.values, self.destination], self.batch_dims)
        # The number of each update's slice of the target, and how many there are.
        keyed = [dim for dim, along in enumerate(followed) if along not in self.slice_dims]
        self.key = row_major([at[dim] for dim in keyed], [sizes[dim] for dim in keyed])
        self.key_count = volume(sizes[dim] for dim in keyed)

    def unchecked(self) -> "Updates":
        """Return these updates with no checks, for a kernel that runs after the check."""
        return Updates(self.host, self.op, self.destination.is_aligned, checking=False)

    def after_check(self) -> "Updates":
        """Check the indices in a kernel of their own, and return the updates to write then."""
        verify(self.host, self.op.checks())
        return self.unchecked()

    def space(self, to: Position) -> Space:
        """Return the space of all updates, for a kernel that adds them at these addresses."""
        return Space(self.shape, [self.values, to, *filter(None, [self.valid])])

    @property
    def takes_any_order(self) -> bool:
        is_exact = self.dtype.is_integer or self.combine in (Combine.MAXIMUM, Combine.MINIMUM)
        return not self.op.deterministic or (is_exact and self.combine is not Combine.REPLACE)

    def has_slices_below(self, width: int) -> bool:
        return self.slice.count.static is not None and self.slice.count.static < width

    @property
    def is_count(self) -> bool:
        """Whether each update adds one to an integer."""
        given = isinstance(self.values, Number) and self.values.value
        number = given if isinstance(given, int | float) else known_number(given)
        return self.combine is Combine.ADD and self.dtype.is_integer and number == 1

    def identity(self) -> Scalar:
        """Return what totals start from. A float sum's is -0.0, which changes no float."""
        is_float_sum = self.combine is Combine.ADD and self.dtype.is_float
        number = -0.0 if is_float_sum else self.combine.identity(self.dtype)
        return constant(number, self.accumulator)

    def finish(self, old: Scalar, total: Scalar) -> Scalar:
        """Combine an element of the target with its accumulated updates."""
        return self.combine.apply(old.to(self.accumulator), total).to(self.dtype)


def merge_tables(host: Host, updates: Updates, tables: Tensor, count: Size, length: Size) -> None:
    """Build the kernel that adds `count` private tables, each of this length, to the target."""
    target, combine, shape = updates.op.target, updates.combine, polys(updates.op.shape)
    place = Position(INDEX, address_in(updates.op, here(shape)))
    space, parts = Space(shape, [place]), GROUP_SIZE // _COLUMNS if host.machine.is_gpu else 1
    groups = ceil_div(length, _COLUMNS) if host.machine.is_gpu else 1
    with host.kernel("merge", groups, Poly.of(length), volume(polys(target.shape))) as kernel:
        size = kernel.size(length)
        identity, source = updates.identity(), kernel.read(tables)

        def summed(key: Scalar, first: Scalar) -> Scalar:
            total = [identity]
            for number in for_range(first, kernel.size(count), parts, total):
                total[0] = combine.apply(total[0], source[number * size + key])
            return total[0]

        def store(key: Scalar, total: Scalar) -> None:
            with when(kernel.is_running() & total.bits().ne(identity.bits())):
                address = space.reader(kernel, key).address(place.address)
                buffer = kernel.write(target)
                buffer[address] = updates.finish(buffer[address], total)

        if not host.machine.is_gpu:
            for key in for_range(kernel.number(0), size):
                store(key, summed(key, kernel.number(0)))
        else:
            part, column = divmod(kernel.thread, _COLUMNS)
            key, sums = kernel.group * _COLUMNS + column, kernel.shared(GROUP_SIZE, tables.dtype)
            sums[kernel.thread] = summed(key.min(size - 1), part)
            kernel.barrier()
            with when(part.eq(0) & (key < size)):
                total = [identity]
                for thread in for_range(column, GROUP_SIZE, _COLUMNS, total):
                    total[0] = combine.apply(total[0], sums[thread])
                store(key, total[0])


def _unchecked(index: Index) -> Index:
    rule = replace(index.rule, bounds=Bounds.UNCHECKED)
    return replace(index, rule=rule) if index.rule.bounds is Bounds.ERROR else index
