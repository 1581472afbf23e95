"""The records that ops are made of: indices with their rules, a plan with those, and a check."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..errors import Fault
from ..ir import DType, Scalar, Size, Tensor
from ..ir.dtypes import I32, I64, U32, U64
from ..ir.scalar import product
from ..ir.tensor import Shape
from ..options import Bounds
from ..plan import Direct, Plan


@dataclass(frozen=True)
class Rule:
    """Says what an op does with an index that is negative or too large."""

    wraps: bool  # Negative indices count from the end.
    bounds: Bounds
    verified: bool = False  # An earlier step of the same op has made the check.

    @property
    def needs_check(self) -> bool:
        return self.bounds is Bounds.ERROR and not self.verified

    def may_miss(self, size: Size) -> bool:
        """Return whether a call can go on with an index that has no element to point at."""
        is_dynamic = isinstance(size, Scalar)
        return self.bounds is Bounds.DROP or (self.bounds is Bounds.CLIP and is_dynamic)

    def coordinate(self, index: Scalar, size: Scalar, dtype: DType) -> tuple[Scalar, Scalar]:
        """Return the coordinate, in range unless unchecked, and whether the index was valid."""
        index, size = index.to(I64), size.to(I64)
        narrow, length = index.to(dtype), size.to(dtype)
        if self.wraps:
            index = (index < 0).select(index + size, index)
        # Seen as unsigned, what is still negative is larger than any size.
        valid = index.seen_as(U64) < size.seen_as(U64)
        if self.bounds is Bounds.UNCHECKED:
            return index.to(dtype), valid
        if self.bounds is Bounds.CLIP:
            return index.min(size - 1).max(0).to(dtype), size > 0
        if self.bounds is Bounds.ERROR and dtype in (U32, U64):
            # After a failed check any element will do, so the address need not wait for it.
            narrow = narrow.min(narrow + length) if self.wraps else narrow
            return narrow.min(length.max(1) - 1), valid
        return valid.select(index.to(dtype), 0), valid


def counter_for(count: Size) -> DType:
    """Return the narrower integer type that is sure to hold `count`."""
    return I32 if isinstance(count, int) and count < 2**31 else I64


# The rules for indices that a pattern has made itself.
TRUSTED = Rule(wraps=False, bounds=Bounds.UNCHECKED)
NEAREST = Rule(wraps=False, bounds=Bounds.CLIP)
CLAMPED = Rule(wraps=True, bounds=Bounds.CLIP)
OR_ZERO = Rule(wraps=False, bounds=Bounds.DROP)


@dataclass(frozen=True)
class Index:
    tensor: Tensor
    rule: Rule

    def verified(self) -> Index:
        return replace(self, rule=replace(self.rule, verified=True))


@dataclass(frozen=True)
class Check:
    """Every element of `tensor` must be in `range(low, high)`, or the call fails."""

    tensor: Tensor
    low: Size
    high: Size
    fault: Fault
    limit: Size  # The number that the message quotes.
    active: Size = 1  # Nothing is checked if this turns out to be 0.


@dataclass(frozen=True)
class Access:
    """A plan with its index tensors."""

    plan: Plan[Scalar]
    indices: tuple[Index, ...] = ()

    @property
    def lookups(self) -> list[tuple[int, tuple[Direct, ...], Index]]:
        """Each indexed dimension, with its index's axes and that index."""
        pairs = zip(self.plan.lookups, self.indices, strict=True)
        return [(dim, lookup.axes, index) for (dim, lookup), index in pairs]

    def verified(self) -> Access:
        """Mark the indices as checked, for the later steps of an op that writes more than once."""
        return Access(self.plan, tuple(index.verified() for index in self.indices))

    def may_miss(self, shape: Shape) -> bool:
        """Return whether a call can go on with an index that points outside `shape`."""
        return any(index.rule.may_miss(shape[dim]) for dim, _, index in self.lookups)

    def checks(self, op: str, shape: Shape, *, always: bool = False) -> tuple[Check | None, ...]:
        """Return the check of each index into a tensor of `shape`, or None where it needs none.

        Eager looks at an index only if it moves an element, unless the op says `always`.
        """

        def check(dim: int, index: Index) -> Check:
            size, moved = shape[dim], 1 if always else product(self.plan.shape)
            low = 0 - size if index.rule.wraps else 0
            return Check(index.tensor, low, size, Fault.bad_index(op, dim), size, moved)

        return tuple(check(dim, i) if i.rule.needs_check else None for dim, _, i in self.lookups)
