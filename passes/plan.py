"""Defines what an indexing means, with no use of MLIR or torch.

A plan has a *shape*, that of what a read gives or a write takes, and one *axis* for each dimension
of the indexed tensor, which says how to get that coordinate from a position in the shape.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from .errors import Declined, IndexMessage

MAX_RANK = 32

Dynamic = TypeVar("Dynamic")  # Whatever stands for a size that only a call will tell.
Shape = Sequence[int | Dynamic]


class Fit(Enum):
    """Says how a tensor's size relates to that of the plan's dimension that it follows."""

    EQUAL = auto()
    STRETCH = auto()  # Equal, or 1 and broadcast: only a call will tell.
    PREFIX = auto()  # At least as long; the rest is not visited.


@dataclass(frozen=True)
class Along:
    """The coordinate is the position's, along dimension `dim` of the plan."""

    dim: int
    fit: Fit = Fit.EQUAL


@dataclass(frozen=True)
class Zero:
    """The dimension has size 1 and is broadcast."""


Direct = Along | Zero


@dataclass(frozen=True)
class Lookup:
    """The coordinate is read from the next index tensor, which has these axes."""

    axes: tuple[Direct, ...]


Axis = Direct | Lookup


@dataclass(frozen=True)
class Plan(Generic[Dynamic]):
    shape: tuple[int | Dynamic, ...]
    axes: tuple[Axis, ...]

    @property
    def lookups(self) -> list[tuple[int, Lookup]]:
        """The indexed dimensions, in the order of the index tensors."""
        return [(dim, axis) for dim, axis in enumerate(self.axes) if isinstance(axis, Lookup)]

    @property
    def index_dims(self) -> set[int]:
        """The dimensions of the shape along which some index varies."""
        return {a.dim for _, lookup in self.lookups for a in lookup.axes if isinstance(a, Along)}

    @property
    def slice_rank(self) -> int:
        """How many trailing dimensions each index moves whole, as one slice."""
        rank = 0
        for axis, dim in zip(reversed(self.axes), reversed(range(len(self.shape)))):
            if axis != Along(dim) or dim in self.index_dims:
                break
            rank += 1
        return rank


class Relation(Enum):
    EQUAL = auto()
    BROADCASTS_TO = auto()
    AT_MOST = auto()

    def holds(self, left: int, right: int) -> bool:
        if self is Relation.AT_MOST:
            return left <= right
        return left == right or (self is Relation.BROADCASTS_TO and left == 1)


class RunTime(Protocol[Dynamic]):
    """The callbacks that a planner uses when a size is dynamic."""

    def stretch(self, left: Dynamic, right: Dynamic) -> Dynamic:
        """Return `right` if `left` turns out to be 1, and otherwise `left`."""

    def require_sizes(
        self, left: int | Dynamic, relation: Relation, right: int | Dynamic, message: str
    ) -> None:
        """Fail the call unless the relation holds."""


def show(shape: Sequence[object]) -> str:
    return "[" + ", ".join(str(size) if isinstance(size, int) else "?" for size in shape) + "]"


def wrap_dim(dim: int, rank: int) -> int:
    rank = max(rank, 1)
    if not -rank <= dim < rank:
        raise Declined(f"dimension {dim} is not in the range [{-rank}, {rank - 1}]")
    return dim % rank


def reduced_shape(shape: Shape[Dynamic], dims: Sequence[int], keepdim: bool) -> Shape[Dynamic]:
    """Remove `dims` from a shape, or with `keepdim` give them the size 1."""
    return [1 if dim in dims else n for dim, n in enumerate(shape) if keepdim or dim not in dims]


class Planner(Generic[Dynamic]):
    """Makes plans. What static sizes rule out is declined; the rest is left to `run_time`."""

    def __init__(self, run_time: RunTime[Dynamic]) -> None:
        self._run_time = run_time

    def advanced(
        self, shape: Shape[Dynamic], index_shapes: Sequence[Shape[Dynamic] | None]
    ) -> Plan[Dynamic]:
        """Plan `x[i, :, j]`, where None stands for a slice."""
        if len(index_shapes) > len(shape):
            raise Declined(f"too many indices ({len(index_shapes)}) for shape {show(shape)}")
        indexed = {dim: index for dim, index in enumerate(index_shapes) if index is not None}
        if not indexed:
            raise Declined(f"at least one index must be a tensor, for shape {show(shape)}")
        batch = self.broadcast(list(indexed.values()), "indexing tensors", IndexMessage)
        # The batch takes the place of adjacent indices; split by a slice, it goes to the front.
        adjacent = max(indexed) - min(indexed) + 1 == len(indexed)
        start = min(indexed) if adjacent else 0
        sliced = [dim for dim in range(len(shape)) if dim not in indexed]
        axes: dict[int, Axis] = {
            dim: Along(place if place < start else place + len(batch))
            for place, dim in enumerate(sliced)
        }
        for dim, index in indexed.items():
            axes[dim] = Lookup(self.trailing_axes(index, batch, start))
        sizes = [shape[dim] for dim in sliced]
        result = (*sizes[:start], *batch, *sizes[start:])
        if len(result) > MAX_RANK:
            raise Declined(f"the indexed shape has rank {len(result)}; the limit is {MAX_RANK}")
        return Plan(result, tuple(axes[dim] for dim in range(len(shape))))

    def pointwise(
        self, shape: Shape[Dynamic], dim: int, index_shape: Shape[Dynamic]
    ) -> Plan[Dynamic]:
        """Plan one index for each element, as `gather` and `scatter` have."""
        dim = wrap_dim(dim, len(shape))
        axes: list[Axis] = [*self.prefix(shape, index_shape, "the input", apart_from=dim)]
        axes[dim] = Lookup(tuple(Along(d) for d in range(len(shape))))
        return Plan(tuple(index_shape), tuple(axes))

    def prefix(
        self,
        shape: Shape[Dynamic],
        index_shape: Shape[Dynamic],
        name: str,
        apart_from: int | None = None,
    ) -> tuple[Direct, ...]:
        """Return the axes of a tensor of which only the corner under the index is visited."""
        message = f"an index of shape {show(index_shape)} does not fit {name}, {show(shape)}"
        if len(shape) != len(index_shape):
            raise Declined(message)
        for dim, (size, count) in enumerate(zip(shape, index_shape)):
            if dim != apart_from:
                self.require(count, Relation.AT_MOST, size, message)
        return tuple(
            Along(dim, Fit.EQUAL if size == count else Fit.PREFIX)
            for dim, (size, count) in enumerate(zip(shape, index_shape))
        )

    def fit(self, shape: Shape[Dynamic], indexed: Shape[Dynamic], name: str) -> tuple[Direct, ...]:
        """Return the axes that broadcast `shape` to `indexed`. Spare leading ones are dropped."""
        message = (
            f"{name} of shape {show(shape)} cannot be broadcast"
            f" to the indexed shape {show(indexed)}"
        )
        spare = max(len(shape) - len(indexed), 0)
        for size in shape[:spare]:
            self.require(size, Relation.EQUAL, 1, message)
        for size, full in zip(reversed(shape), reversed(indexed)):
            self.require(size, Relation.BROADCASTS_TO, full, message)
        return (*[Zero()] * spare, *self.trailing_axes(shape[spare:], indexed))

    def broadcast(
        self, shapes: Sequence[Shape[Dynamic]], name: str, kind: type[str] = str
    ) -> tuple[int | Dynamic, ...]:
        listed = ", ".join(map(show, shapes))
        message = kind(f"{name} of shapes {listed} cannot be broadcast together")
        result: list[int | Dynamic] = []
        for place in range(-max(map(len, shapes)), 0):
            sizes = [shape[place] for shape in shapes if len(shape) >= -place]
            joint = functools.reduce(self._joint, sizes)
            for size in sizes:
                self.require(size, Relation.BROADCASTS_TO, joint, message)
            result.append(joint)
        return tuple(result)

    def same(self, shape: Shape[Dynamic], expected: Shape[Dynamic], message: str) -> None:
        if len(shape) != len(expected):
            raise Declined(message)
        for size, wanted in zip(shape, expected):
            self.require(size, Relation.EQUAL, wanted, message)

    def require(
        self, left: int | Dynamic, relation: Relation, right: int | Dynamic, message: str
    ) -> None:
        if isinstance(left, int) and isinstance(right, int):
            if not relation.holds(left, right):
                raise Declined(message)
        elif left is not right and (left, relation) != (1, Relation.BROADCASTS_TO):
            self._run_time.require_sizes(left, relation, right, message)

    def trailing_axes(
        self, shape: Shape[Dynamic], full: Shape[Dynamic], start: int = 0
    ) -> tuple[Direct, ...]:
        """Return the axes of a shape that broadcasts to `full`, which is at `start` in the plan."""
        axes: list[Direct] = []
        for dim, size in enumerate(shape, len(full) - len(shape)):
            if size == full[dim]:
                axes.append(Along(start + dim))
            elif size == 1:
                axes.append(Zero())
            else:
                # A static size is equal, but IREE's scatter must not learn that from a type.
                fit = Fit.PREFIX if isinstance(size, int) else Fit.STRETCH
                axes.append(Along(start + dim, fit))
        return tuple(axes)

    def _joint(self, left: int | Dynamic, right: int | Dynamic) -> int | Dynamic:
        if isinstance(left, int):
            return right if left == 1 else left
        if isinstance(right, int):
            return left if right == 1 else right
        return left if left is right else self._run_time.stretch(left, right)
