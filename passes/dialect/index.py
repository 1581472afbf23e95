"""Index tensors, and the one place where an index becomes a coordinate."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ..ir.dtypes import I32, I64, U32, U64, DType
from ..ir.scalar import Scalar, Size
from ..ir.tensor import Tensor
from ..options import Bounds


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


TRUSTED = Rule(wraps=False, bounds=Bounds.UNCHECKED)


@dataclass(frozen=True)
class Index:
    tensor: Tensor
    rule: Rule

    def verified(self) -> Index:
        return replace(self, rule=replace(self.rule, verified=True))
