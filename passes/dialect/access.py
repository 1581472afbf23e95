"""The records that ops are made of: a plan with its indices, and a check on elements."""

from dataclasses import dataclass

from ..errors import Fault
from ..ir.scalar import Scalar, Size, product
from ..ir.tensor import Shape, Tensor
from ..plan import Plan
from .index import Index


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

    def verified(self) -> "Access":
        """Mark the indices as checked, for the later steps of an op that writes more than once."""
        return Access(self.plan, tuple(index.verified() for index in self.indices))

    def may_miss(self, shape: Shape) -> bool:
        """Return whether a call can go on with an index that points outside `shape`."""
        pairs = zip(self.indices, self.plan.lookups)
        return any(index.rule.may_miss(shape[dim]) for index, (dim, _) in pairs)

    def checks(self, op: str, shape: Shape, *, always: bool = False) -> tuple[Check | None, ...]:
        """Return the check of each index into a tensor of `shape`, or None where it needs none.

        Eager looks at an index only if it moves an element, unless the op says `always`.
        """

        def check(dim: int, index: Index) -> Check:
            size, moved = shape[dim], 1 if always else product(self.plan.shape)
            low = 0 - size if index.rule.wraps else 0
            return Check(index.tensor, low, size, Fault.bad_index(op, dim), size, moved)

        pairs = zip(self.plan.lookups, self.indices, strict=True)
        return tuple(check(dim, i) if i.rule.needs_check else None for (dim, _), i in pairs)
