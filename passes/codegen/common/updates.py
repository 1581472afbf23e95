"""Describes a scatter to the kernels: its addresses, its values and its accumulator."""

from dataclasses import dataclass, replace
from functools import cached_property

from ...analysis.expression import Address, Expression, Number, Valid, here, row_major, varies_along
from ...analysis.poly import Poly, Sizes, polys, volume
from ...analysis.views import address_in
from ...dialect.access import Index
from ...dialect.combine import Combine, accumulator_of
from ...dialect.ops import Scatter
from ...ir.dtypes import U32, DType
from ...ir.scalar import Scalar, known_number
from ...options import Bounds
from ...plan import Along
from ..fusion import Fuser
from ..kernel import Host, Kernel
from .move import Destination


@dataclass(frozen=True)
class Updates:
    op: Scatter
    shape: Sizes
    values: Expression
    at: list[Address]  # The coordinates that each update goes to, in the written view.
    valid: Expression | None  # False for an update that is to be left out.
    is_aligned: bool
    in_32_bits: bool = False  # The totals of a 64-bit count, for a part of the updates.

    @classmethod
    def of(cls, host: Host, op: Scatter, is_aligned: bool, *, checking: bool) -> "Updates":
        """Fuse a scatter's operands. With `checking`, reading an index also checks it."""
        access, fuser = op.access, Fuser(host)
        if not checking:  # Nothing is written after a failed check, so no index needs a clamp.
            access = replace(access, indices=tuple(map(_unchecked, access.indices)))
        shape, checks = polys(access.plan.shape), op.checks() if checking else ()
        at, coordinates = fuser.locate(access, op.shape, here(shape), checks)
        unsure = [
            coordinate
            for coordinate, index, (dim, _) in zip(coordinates, access.indices, access.plan.lookups)
            if index.rule.needs_check or index.rule.may_miss(op.shape[dim])
        ]
        values = fuser.express(op.values, here(shape))
        return cls(op, shape, values, at, Valid.of(unsure) if unsure else None, is_aligned)

    def unchecked(self, host: Host) -> "Updates":
        """Return these updates with no checks, for a kernel that runs after the check."""
        return Updates.of(host, self.op, self.is_aligned, checking=False)

    @property
    def takes_any_order(self) -> bool:
        is_exact = self.dtype.is_integer or self.combine in (Combine.MAXIMUM, Combine.MINIMUM)
        return not self.op.deterministic or (is_exact and self.combine is not Combine.REPLACE)

    def has_short_slices(self, host: Host) -> bool:
        width = self.count_over(self.slice_dims).static
        return width is not None and width < host.machine.tuning.wide_slice

    @property
    def is_count(self) -> bool:
        """Whether each update adds one to an integer."""
        given = isinstance(self.values, Number) and self.values.value
        number = given if isinstance(given, int | float) else known_number(given)
        return self.combine is Combine.ADD and self.dtype.is_integer and number == 1

    @property
    def combine(self) -> Combine:
        return self.op.combine

    @property
    def dtype(self) -> DType:
        return self.op.target.dtype

    @property
    def accumulator(self) -> DType:
        if self.in_32_bits:
            return U32
        return self.dtype if self.combine is Combine.REPLACE else accumulator_of(self.dtype)

    @cached_property
    def destination(self) -> Destination:
        return Destination(self.op.target, address_in(self.op, self.at), self.is_aligned)

    @cached_property
    def slice_dims(self) -> set[int]:
        """The dimensions along which updates go to different elements by the same indices."""
        followed = {axis.dim for axis in self.op.access.plan.axes if isinstance(axis, Along)}
        return followed - varies_along(*(c for address in self.at for c, _ in address.lookups))

    @property
    def batch_dims(self) -> set[int]:
        return set(range(len(self.shape))) - self.slice_dims

    def count_over(self, dims: set[int]) -> Poly:
        return volume(self.shape[dim] for dim in dims)

    def key(self) -> tuple[Address, Poly]:
        """Return the number of each update's slice of the target, and how many there are."""
        axes, sizes = self.op.access.plan.axes, polys(self.op.shape)
        sliced = [isinstance(axis, Along) and axis.dim in self.slice_dims for axis in axes]
        dims = [dim for dim, is_sliced in enumerate(sliced) if not is_sliced]
        shape = [sizes[dim] for dim in dims]
        return row_major([self.at[dim] for dim in dims], shape), volume(shape)

    def identity(self, kernel: Kernel) -> Scalar:
        return self.combine.start(U32 if self.in_32_bits else self.dtype)

    def finish(self, old: Scalar, total: Scalar) -> Scalar:
        """Combine an element of the target with its accumulated updates."""
        return self.combine.apply(old.to(self.accumulator), total).to(self.dtype)


def _unchecked(index: Index) -> Index:
    rule = replace(index.rule, bounds=Bounds.UNCHECKED)
    return replace(index, rule=rule) if index.rule.bounds is Bounds.ERROR else index
